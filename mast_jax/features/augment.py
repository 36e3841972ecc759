"""Training-time augmentation. A clip's draws depend on its row in the global batch alone."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

if TYPE_CHECKING:
    from jaxtyping import Float

_QUANTILES = 4096


def mix(x: Array, share: Float[Array, " batch"]) -> Array:
    """Blends each row with the one before it. Across devices that moves a single row."""
    share = lax.expand_dims(share, range(1, x.ndim))
    return share * x + (1 - share) * jnp.roll(x, 1, axis=0)


def _symmetric(key: Array, shape: tuple[int, ...], limit: float) -> Array:
    return jax.random.uniform(key, shape, minval=-limit, maxval=limit)


def _interpolation(positions: Float[Array, "batch outputs"], size: int) -> Array:
    """Matrices (batch, outputs, size) that read an axis at fractional positions."""
    cells = jnp.arange(size, dtype=jnp.float32)[None, None]
    return jnp.maximum(1 - jnp.abs(jnp.clip(positions, 0, size - 1)[..., None] - cells), 0)


def _stripes(key: Array, batch: int, size: int, count: int, widest: int) -> Array:
    """A (batch, size) mask that is true under `count` random stripes."""
    width, place = jax.random.uniform(key, (2, batch, count, 1))
    width = jnp.floor(width * (min(widest, size // 2) + 1))
    start = jnp.floor(place * (size - width + 1))
    cells = jnp.arange(size, dtype=jnp.float32)[None, None]
    return ((cells >= start) & (cells < start + width)).any(1)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The `augment` section of a config. Zero turns a step off."""

    gain_db: float = 0.0
    mixup: float = 0.0
    mix_waveforms: bool = False
    shift: float = 0.0
    stretch: float = 0.0
    frequency_shift: float = 0.0
    tilt_db: float = 0.0
    echo: float = 0.0
    time_masks: int = 0
    time_mask_frames: int = 0
    frequency_masks: int = 0
    frequency_mask_mels: int = 0

    def shares(self, key: Array, batch: int) -> Array:
        """How much of itself each clip keeps under mixup: the larger side of a symmetric Beta.

        It is read from a table of quantiles, as a rejection sampler would loop on the device.
        """
        from scipy.special import betaincinv

        levels = 0.5 + (np.arange(_QUANTILES) + 0.5) / (2 * _QUANTILES)
        table = jnp.asarray(betaincinv(self.mixup, self.mixup, levels), jnp.float32)
        return table[jax.random.bits(key, (batch,)) % _QUANTILES]

    def gain(self, key: Array, waveform: Float[Array, "batch samples"]) -> Array:
        return waveform * 10 ** (_symmetric(key, (len(waveform), 1), self.gain_db) / 20)

    def warp(self, key: Array, decibels: Float[Array, "batch frames mels"], floor: float) -> Array:
        """Shifts and stretches time, wrapping round; shifts and tilts the bands."""
        batch, frames, mels = decibels.shape
        keys = jax.random.split(key, 4)
        if self.shift or self.stretch:
            start = jnp.round(_symmetric(keys[0], (batch, 1), self.shift * frames))
            rate = jnp.exp(_symmetric(keys[1], (batch, 1), self.stretch))
            times = jnp.round(start + rate * jnp.arange(frames, dtype=jnp.float32)[None])
            decibels = jax.vmap(lambda x, rows: x[rows])(decibels, times.astype(int) % frames)
        bands = jnp.arange(mels, dtype=jnp.float32)[None]
        if self.frequency_shift:
            moved = _interpolation(
                bands + _symmetric(keys[2], (batch, 1), self.frequency_shift), mels
            )
            decibels = jnp.matmul(decibels, moved.mT, precision=lax.Precision.HIGHEST)
        if self.tilt_db:
            knots = _symmetric(keys[3], (batch, 1, 4), self.tilt_db)
            curve = (_interpolation(bands * 3 / max(mels - 1, 1), 4) * knots).sum(-1)[:, None]
            # Silence stays silent under a filter.
            decibels = jnp.where(
                decibels > floor + 0.01, jnp.maximum(decibels + curve, floor), floor
            )
        return decibels

    def echoed(self, key: Array, decibels: Float[Array, "batch frames mels"], rate: float) -> Array:
        """Gives a share of the clips an echo, in a random phase. A second has `rate` frames."""
        keys, batch = jax.random.split(key), len(decibels)
        chance, delay, level = jax.random.uniform(keys[0], (3, batch, 1))
        lag = jnp.round(rate * (0.12 + 0.45 * delay)).astype(int)
        rows = jnp.arange(decibels.shape[1])[None] - lag
        earlier = jax.vmap(lambda x, own: x[own])(decibels, jnp.maximum(rows, 0))
        ratio = 10 ** ((earlier - decibels + (12 * level - 18)[..., None]) / 20)
        ratio = jnp.where(((chance < self.echo) & (rows >= 0))[..., None], ratio, 0)
        phase = _symmetric(keys[1], decibels.shape, 1.4)
        return decibels + 10 * jnp.log10(1 + ratio * (phase + ratio))

    def mask(self, key: Array, features: Float[Array, "batch frames mels channels"]) -> Array:
        """SpecAugment's stripes. None hides more than half of its axis."""
        batch, frames, mels, _ = features.shape
        time_key, band_key = jax.random.split(key)
        times = _stripes(time_key, batch, frames, self.time_masks, self.time_mask_frames)
        bands = _stripes(band_key, batch, mels, self.frequency_masks, self.frequency_mask_mels)
        return jnp.where(times[:, :, None, None] | bands[:, None, :, None], 0, features)
