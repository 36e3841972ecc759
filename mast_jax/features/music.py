"""The detector's front ends: MFCCs, log-mels, or semitones folded by octave."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mast_jax.features.spectrogram import frame, mel_decibels, mel_filters

if TYPE_CHECKING:
    from jaxtyping import Float

OCTAVES, _LOWEST = 6, 440 * 2 ** (-33 / 12)  # From C2.
_EMPHASIS = 0.97


def semitone_filters(rate: int, fft_size: int, centres: np.ndarray, in_octave: int) -> np.ndarray:
    """Triangles that reach the next of an octave's steps, or the next bin, as (bins, centres)."""
    widths = np.maximum(centres * (2 ** (1 / in_octave) - 1), rate / fft_size)
    bins = np.fft.rfftfreq(fft_size, 1 / rate)[:, None]
    return np.maximum(1 - np.abs(bins - centres) / widths, 0).astype(np.float32)


def _difference(x: Array) -> Array:
    """Eq. 4. It loses a frame at each end."""
    return (x[:, 2:] - x[:, :-2]) / 2


@dataclasses.dataclass(frozen=True)
class MusicFeatures:
    """Frame t is centred on sample hop·t + hop/2, and is an image's column of rows by planes."""

    kind: str = "mfcc"
    stereo: bool = False
    sample_rate: int = 44_100
    window: int = 1764
    hop: int = 882
    bands: int = 40
    coefficients: int = 20
    energy: bool = False
    floor_db: float = -100.0

    @property
    def rows(self) -> int:
        return 3 * (self.coefficients + self.energy) if self.kind == "mfcc" else self.bands

    @property
    def planes(self) -> int:
        return (1 + self.stereo) * (OCTAVES if self.kind == "octaves" else 1)

    @property
    def margin(self) -> int:
        return (self.window // 2 // self.hop + 3) * self.hop

    def filters(self) -> np.ndarray:
        size = 1 << (self.window - 1).bit_length()
        if self.kind != "octaves":
            return mel_filters(
                self.sample_rate, size, self.bands, 0.0, self.sample_rate / 2, htk=True
            )
        steps = np.arange(self.bands)[:, None] / self.bands + np.arange(OCTAVES)
        return semitone_filters(self.sample_rate, size, _LOWEST * 2 ** steps.ravel(), self.bands)

    def _cepstra(self, frames: Array, decibels: Array) -> Array:
        cells, orders = np.arange(self.bands)[:, None] + 0.5, np.arange(self.coefficients)
        cosines = np.cos(np.pi * cells * orders / self.bands) * np.sqrt(
            (2 - (orders == 0)) / self.bands
        )
        static = jnp.matmul(decibels, cosines.astype(np.float32), precision=lax.Precision.HIGHEST)
        if self.energy:  # Eq. 3
            energy = 10 * jnp.log10((frames**2).sum(-1, keepdims=True) + 1e-10)
            static = jnp.concatenate([static, energy], -1)
        first = _difference(static)
        return jnp.concatenate([static[:, 2:-2], first[:, 1:-1], _difference(first)], -1)

    def __call__(self, padded: Array) -> Float[Array, "batch frames features"]:
        """Takes whole hops with a `margin` on each side, and a last axis of 2 if it is stereo."""
        batch, count = padded.shape[0], (padded.shape[1] - 2 * self.margin) // self.hop
        signal = lax.collapse(padded.swapaxes(1, 2), 0, 2) if self.stereo else padded
        start = self.margin + self.hop // 2 - 2 * self.hop - self.window // 2
        emphasis = _EMPHASIS if self.kind == "mfcc" else 0  # Eq. 1
        signal = signal[:, start:] - emphasis * signal[:, start - 1 : -1]
        frames = frame(signal, self.window, self.hop, count + 4)
        taper = np.hamming(self.window + 1)[:-1].astype(np.float32)
        decibels = mel_decibels(frames, taper, self.filters(), self.floor_db)
        x = self._cepstra(frames, decibels) if self.kind == "mfcc" else decibels[:, 2:-2]
        x = jnp.moveaxis(x.reshape(batch, 1 + self.stereo, count, x.shape[-1]), 1, -1)
        return x.reshape(batch, count, self.rows * self.planes)
