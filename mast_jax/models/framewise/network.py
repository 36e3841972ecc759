"""The whole framewise model: feature sets side by side, then a classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from mast_jax.features import prosody
from mast_jax.features.spectrogram import frame, hann, mel_decibels, mel_filters
from mast_jax.models.encoders import mast, pase, whisper
from mast_jax.models.framewise.classifier import Classifier
from mast_jax.models.framewise.settings import FEATURES

if TYPE_CHECKING:
    from jaxtyping import Float

RATE = 16_000
FLOOR_DB = -100.0  # Of the log-mels, which digital silence lies on.
_QUIETEST_DB = -60.0  # From the mean, where levels are relative.
_PASE_MARGIN = 2 * RATE  # Lets its recurrent layer settle.


def _pooled(x: Array, count: int, size: int) -> Array:
    return x[:, : count * size].reshape(x.shape[0], count, size, x.shape[-1]).mean(2)


class Features(nn.Module):
    """Frame t of every set is centred on sample hop·t + hop/2."""

    features: tuple[str, ...] = ("mel", "prosody")
    hop: int = 160
    mel_window: int = 8000
    mels: int = 40
    mel_steps: int = 1
    max_frequency: float = 8000.0
    whisper_width: int = 384
    whisper_layers: int = 4
    whisper_mels: int = 80
    mast_settings: str = ""
    dtype: str = "float32"

    def setup(self) -> None:
        self.pase = pase.PASE(self.dtype)
        self.whisper = whisper.WhisperEncoder(
            self.whisper_width, self.whisper_layers, self.whisper_mels, self.dtype
        )
        self.mast = mast.MastEncoder(self.mast_settings, self.dtype)

    @property
    def widths(self) -> dict[str, int]:
        own = mast.geometry(self.mast_settings).width if "mast" in self.features else 0
        sizes = pase.WIDTH, self.mels * self.mel_steps, 3, self.whisper_width, own
        return {k: size for k, size in zip(FEATURES, sizes, strict=True) if k in self.features}

    @property
    def margin(self) -> int:
        """The samples on each side that the frames of a stretch depend on, in whole hops."""
        settling = _PASE_MARGIN if "pase" in self.features else 0
        around = mast.geometry(self.mast_settings).margin if "mast" in self.features else 0
        reach = max(self.mel_window // 2, prosody.WINDOW // 2 + self.hop, settling, around)
        return -(-reach // self.hop) * self.hop

    def _frames(self, padded: Array, length: int, hop: int, count: int, first: int = 0) -> Array:
        start = self.margin + first * hop + hop // 2 - length // 2
        return frame(padded[:, start:], length, hop, count)

    def _mel(self, padded: Array, count: int) -> Array:
        size, steps = self.mel_window, self.mel_steps
        filters = mel_filters(RATE, size, self.mels, 0.0, self.max_frequency)
        frames = self._frames(padded, size, self.hop // steps, count * steps)
        decibels = mel_decibels(frames, hann(size), filters, FLOOR_DB)
        return decibels.reshape(padded.shape[0], count, steps * self.mels)

    def _whisper(self, padded: Array, count: int) -> Array:
        """Encodes 30 s at a time, and interpolates its 20 ms frames to the centres of ours."""
        batch, windows = padded.shape[0], -(-count * self.hop // whisper.WINDOW)
        size = windows * whisper.WINDOW
        sound = jnp.pad(padded[:, self.margin :], ((0, 0), (0, whisper.WINDOW)))[:, :size]
        x = self.whisper(sound.reshape(batch * windows, whisper.WINDOW))
        following = jnp.concatenate([x[:, 1:], x[:, -1:]], 1)
        fine = jnp.stack([x + share * (following - x) for share in (0.25, 0.75)], 2)
        return _pooled(fine.reshape(batch, size // 160, x.shape[-1]), count, self.hop // 160)

    def _mast(self, padded: Array, count: int) -> Array:
        start, each = self.margin - mast.geometry(self.mast_settings).margin, self.hop // mast.HOP
        return _pooled(self.mast(padded[:, start:], count * each), count, each)

    def encode(self, waveform: Array, train: bool = False) -> Array:
        """PASE+'s features, from a waveform of whole hops that is scaled to a peak of 1."""
        x = self.pase(waveform, train)
        return _pooled(x, waveform.shape[1] // self.hop, self.hop // pase.HOP)

    def __call__(
        self, padded: Float[Array, "batch samples"], peak: Float[Array, " batch"]
    ) -> Float[Array, "batch frames features"]:
        """Takes whole hops with a `margin` on each side. `peak` is the whole recording's."""
        edge = self.margin // self.hop
        count = padded.shape[1] // self.hop - 2 * edge
        found = [jnp.zeros((padded.shape[0], count, 0))]
        if "pase" in self.features:
            whole = padded[:, : (count + 2 * edge) * self.hop]
            found.append(self.encode(whole / jnp.maximum(peak, 1e-5)[:, None])[:, edge:-edge])
        if "mel" in self.features:
            found.append(self._mel(padded, count))
        if "prosody" in self.features:
            frames = self._frames(padded, prosody.WINDOW, self.hop, count + 2, -1)
            found.append(prosody.prosody(frames))
        if "whisper" in self.features:
            found.append(self._whisper(padded, count))
        if "mast" in self.features:
            found.append(self._mast(padded, count))
        return jnp.concatenate(found, -1)


def is_heard(decibels: Array) -> Array:
    """The cells that are not digital silence."""
    return decibels > FLOOR_DB + 0.01


def _relative(centred: Array, heard: Array) -> Array:
    """Takes away each window's level: the mean of its cells that are `heard`."""
    total, count = (
        x.sum((1, 2), jnp.float32, keepdims=True) for x in (jnp.where(heard, centred, 0), heard)
    )
    relative = jnp.maximum(centred - total / jnp.maximum(count, 1), _QUIETEST_DB)
    return jnp.where(heard, relative, _QUIETEST_DB)


class FrameClassifier(nn.Module):
    frontend: Features
    head: Classifier
    relative_level: bool = False

    def setup(self) -> None:
        width = sum(self.frontend.widths.values())
        self.offset = self.variable("constants", "offset", jnp.zeros, width)
        self.spread = self.variable("constants", "spread", jnp.ones, width)

    def encode(self, waveform: Array, train: bool) -> Array:
        return self.frontend.encode(waveform, train)

    def classify(
        self,
        features: Float[Array, "batch frames features"],
        train: bool = False,
        state: Array | None = None,
        padding_mask: Array | None = None,
    ) -> dict[str, Array]:
        centred = features - self.offset.value[None, None]
        if self.relative_level:
            centred = _relative(centred, is_heard(features))
        return self.head(centred / self.spread.value[None, None], train, state, padding_mask)

    def __call__(self, waveform: Float[Array, "batch samples"]) -> dict[str, Array]:
        """A whole recording at once: one frame for each whole hop, and at least one."""
        margin, context = self.frontend.margin, self.head.context
        short = max(self.frontend.hop - waveform.shape[1], 0)
        padded = jnp.pad(waveform, ((0, 0), (margin, margin)), mode="reflect")
        features = self.frontend(jnp.pad(padded, ((0, 0), (0, short))), jnp.abs(waveform).max(1))
        outputs = self.classify(jnp.pad(features, ((0, 0), (context, context), (0, 0)), "edge"))
        outputs.pop("state", None)
        return outputs | {"embedding": outputs["timeline"].mean(1)}
