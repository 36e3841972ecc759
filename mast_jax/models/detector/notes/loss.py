"""The note detector's targets and loss."""

import jax
import jax.numpy as jnp
from jax import Array

from mast_jax.models.detector.notes.network import ROWS, Cells

_ONSET_WEIGHT, _DELAY_WEIGHT = 4.0, 3.0


def _near(distance: Array) -> Array:
    """The two nearest cells answer for a place, so that none has to guess where a border lies."""
    return (2.5 - 2 * jnp.abs(distance)).clip(0, 1)


def _cross_entropy(logits: Array, targets: Array) -> Array:
    """Written out, as importing optax would slow the start of every prediction."""
    return jax.nn.softplus(logits) - logits * targets.clip(max=1)


def note_loss(cells: Cells, events: Array, padding_mask: Array) -> Array:
    """Each example's loss, summed over its cells.

    Events are rows of start and end, in shares of the example, then class and pitch. Class −1 is
    padding, and a note that starts at 0 began earlier.
    """
    frames = cells.onset.shape[1]
    start, end, kind, pitch = jnp.unstack(events[..., None], axis=2)
    centres = jnp.arange(frames, dtype=jnp.float32)[None, None] + 0.5
    delay, detune = start * frames - centres, pitch - ROWS[None, None]
    rows, begins = jnp.where(kind >= 0, _near(detune), 0), jnp.where(start > 0, _near(delay), 0)
    covered = (0.5 - delay).clip(0, 1) - (0.5 + centres - end * frames).clip(0, 1)

    def grid(in_time: Array, in_pitch: Array) -> Array:
        return jnp.einsum("bet,ber->btr", in_time, in_pitch)

    onset, sounding = grid(begins, rows), grid(covered, rows)
    # An offset's error is weighted by its cell's target, and so needs no division by it.
    late = jnp.abs(cells.delay * onset - grid(begins * delay, rows))
    sharp = jnp.abs(cells.detune * sounding - grid(covered, rows * detune))
    each = _ONSET_WEIGHT * _cross_entropy(cells.onset, onset)
    each += _cross_entropy(cells.sounding, sounding)
    return jnp.where(padding_mask[..., None], each + _DELAY_WEIGHT * late + sharp, 0).sum((1, 2))
