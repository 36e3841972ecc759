"""From a waveform to a grid of moments by semitones.

Every semitone's cell reads the spectrum at its own harmonics, with the same weights, so what is
learnt at one pitch holds at all. A trunk over time alone finds the edges, and tells song from talk.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mast_jax.features import notes as frontend
from mast_jax.models import layers
from mast_jax.models.detector.darknet import SpatialPyramidPool
from mast_jax.models.layers import LayerNorm, Linear, TimeConv, fan_in_init
from mast_jax.models.ops.cpu import stored

if TYPE_CHECKING:
    from jaxtyping import Float

ROWS = np.arange(33, 97, dtype=np.float32)  # A1 to C7.
_RANGE_DB = 80.0
# Each multiple of a row's frequency, with the bins that are read on either side of it.
_HARMONICS = {1: 2, 2: 2, 3: 2, 4: 2, 5: 2, 6: 1, 7: 1, 8: 1, 0.5: 1, 1.5: 1, 2.5: 1, 2 / 3: 0}
# The neighbours that each layer of cells reads, as (frames, semitones) away.
_BEFORE_TRUNK = ((-1, 0), (1, 0), (0, -1), (0, 1)), ((0, -12), (0, 12), (0, -19), (-2, 0))
_AFTER_TRUNK = ((-3, 0), (2, 0), (3, -1), (3, 1)), ((-1, 0), (1, 0), (5, 0), (-6, 0))


class Cells(NamedTuple):
    """Each is (batch, frames, rows). A note's box lasts from its onset while it sounds."""

    onset: Array  # The logit that a note begins within a cell of here,
    sounding: Array  # and that one sounds.
    delay: Array  # Frames from the cell's centre to the onset.
    detune: Array  # Semitones from the row to the pitch.


def _stacked(fine: Array) -> Float[Array, "batch frames rows taps"]:
    """Each row's harmonics, and two numbers that say how high the row is."""
    offsets = np.concatenate(
        [
            round(12 * frontend.BINS * np.log2(multiple)) + np.arange(-reach, reach + 1)
            for multiple, reach in _HARMONICS.items()
        ]
    )
    bins = ((ROWS - frontend.PITCHES[0]) * frontend.BINS).round().astype(int)[:, None] + offsets
    height = np.stack([(ROWS - ROWS.mean()) / 32, 2 ** ((45 - ROWS) / 12)], 1)
    fine = jnp.pad(fine, ((0, 0), (0, 0), (0, 1)), constant_values=-1)
    taps = fine[..., np.where((bins >= 0) & (bins < len(frontend.PITCHES)), bins, -1)]
    return jnp.concatenate([taps, jnp.broadcast_to(height, (*taps.shape[:3], 2))], -1)


def _shifted(x: Array, frames: int, rows: int) -> Array:
    edges = (0, 0, 0), (-frames, frames, 0), (-rows, rows, 0), (0, 0, 0)
    return lax.pad(x, jnp.zeros((), x.dtype), edges)


class CellBlock(nn.Module):
    """A convolution with a few scattered taps, which read one `quarter` of the channels."""

    neighbours: Sequence[tuple[int, int]]
    quarter: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shared = jnp.array_split(x, 4, -1)[self.quarter]
        taps = layers.side_by_side([x, *(_shifted(shared, *place) for place in self.neighbours)])
        return stored(x + nn.relu(Linear(x.shape[-1], fan_in_init, name="mix")(taps)))


def _over_time(x: Array, width: int, name: str, dilation: int = 1) -> Array:
    padded = jnp.pad(x, ((0, 0), (dilation, dilation), (0, 0)))
    return nn.relu(TimeConv(width, 3, dilation=dilation, name=name)(padded))


class Trunk(nn.Module):
    width: int

    @nn.compact
    def __call__(self, quick: Array, cells: Array) -> Float[Array, "batch frames width"]:
        steps = _over_time(quick, self.width // 2, "steps").reshape(*cells.shape[:2], -1)
        x = layers.side_by_side([steps, cells.max(2)])
        x = Linear(self.width, fan_in_init, name="enter")(x)
        for i, dilation in enumerate((1, 2, 4, 1, 8, 2)):
            if i == 3:
                pools = SpatialPyramidPool()(LayerNorm(name="spp_norm")(x)[:, None])[:, 0]
                x += nn.relu(Linear(self.width, fan_in_init, name="spp")(pools))
            x += _over_time(LayerNorm(name=f"norm{i}")(x), self.width, f"block{i}", dilation)
        return LayerNorm(name="norm")(x)


class NoteDetector(nn.Module):
    width: int = 160
    cell_width: int = 32
    dtype: str = "float32"

    @nn.compact
    def detect(
        self, features: Float[Array, "batch frames features"], padding_mask: Array
    ) -> tuple[Cells, Array]:
        """The cells, and an embedding for each frame. Levels count from the window's loudest."""
        heard = jnp.where(padding_mask[..., None], features, -jnp.inf)
        # Under this, a window's loudest sound is not raised further.
        loudest = jnp.maximum(heard.max((1, 2), keepdims=True), -45)
        levels = jnp.maximum(heard - loudest, -_RANGE_DB) / _RANGE_DB * 3 + 2
        with layers.computing_in(self.dtype) as dtype:
            fine, quick = frontend.spectra(levels)
            stem = Linear(self.cell_width, fan_in_init, name="stem")
            x = stored(nn.relu(stem(_stacked(fine).astype(dtype))))
            for i, neighbours in enumerate(_BEFORE_TRUNK):
                x = CellBlock(neighbours, i, name=f"lower{i}")(x)
            trunk = Trunk(self.width, name="trunk")(quick.astype(dtype), x)
            x = stored(x + Linear(self.cell_width, name="lateral")(trunk)[:, :, None])
            for i, neighbours in enumerate(_AFTER_TRUNK):
                x = CellBlock(neighbours, 2 + i, name=f"upper{i}")(x)
        x, trunk = x.astype(jnp.float32), trunk.astype(jnp.float32)
        raw = Linear(4, name="head")(x) + Linear(4, name="head_trunk")(trunk)[:, :, None]
        return Cells(*jnp.unstack(raw, axis=-1)), trunk

    def classify(self, features: Array, padding_mask: Array) -> dict[str, Array]:
        """`cells` has the fields of `Cells` on its last axis, with probabilities for logits."""
        (onset, sounding, *offsets), timeline = self.detect(features, padding_mask)
        cells = jnp.stack([jax.nn.sigmoid(onset), jax.nn.sigmoid(sounding), *offsets], -1)
        return {"cells": cells, "timeline": timeline, "embedding": timeline.mean(1)}

    def __call__(self, waveform: Array) -> dict[str, Array]:
        padded = jnp.pad(waveform, ((0, 0), (frontend.MARGIN,) * 2), mode="reflect")
        features = frontend.note_features(padded)
        return self.classify(features, jnp.ones(features.shape[:2], bool))
