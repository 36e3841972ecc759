"""The note detector's front end: a spectrum that is fine in pitch, and one fine in time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mast_input.annotations.pitches import to_hertz, to_midi
from mast_jax.features.music import semitone_filters
from mast_jax.features.spectrogram import frame, hann, mel_decibels, mel_filters

if TYPE_CHECKING:
    from jaxtyping import Float

RATE, HOP, MARGIN = 16_000, 512, 1024
BINS = 3  # In a semitone.
PITCHES = np.arange(24 * BINS, 119 * BINS) / BINS  # Of the long window's bins, as MIDI numbers.
STEPS, MELS = 4, 40  # The short windows in a frame, and the bands of each.
FEATURES = len(PITCHES) + STEPS * MELS
_LONG, _SHORT, _FLOOR_DB = 1280, 384, -100.0
_MEL_FILTERS = mel_filters(RATE, 512, MELS, 60.0, 7800.0)
_MEL_PITCHES = to_midi(np.fft.rfftfreq(512, 1 / RATE) @ _MEL_FILTERS / _MEL_FILTERS.sum(0))


def note_features(padded: Float[Array, "batch samples"]) -> Float[Array, "batch frames features"]:
    """Decibels, from whole hops with a `MARGIN` on each side. Frame t covers hop t."""
    count = (padded.shape[1] - 2 * MARGIN) // HOP

    def decibels(window: int, steps: int, filters: np.ndarray) -> Array:
        start = MARGIN + (HOP // steps - window) // 2
        frames = frame(padded[:, start:], window, HOP // steps, count * steps)
        found = mel_decibels(frames, hann(window), filters, _FLOOR_DB)
        return found.reshape(padded.shape[0], count, -1)

    fine = semitone_filters(RATE, 4096, to_hertz(PITCHES), 12 * BINS)
    fine /= fine.sum(0) * 100  # A sine is then about as loud in both spectra.
    return jnp.concatenate([decibels(_LONG, 1, fine), decibels(_SHORT, STEPS, _MEL_FILTERS)], -1)


def spectra(features: Array) -> tuple[Array, Array]:
    """(batch, frames, `PITCHES`), and (batch, frames × `STEPS`, `MELS`)."""
    fine, quick = jnp.split(features, [len(PITCHES)], -1)
    return fine, quick.reshape(features.shape[0], -1, MELS)


def augmented(features: Array, key: Array, semitones: Array, colour_db: float) -> Array:
    """Each example is transposed by its `semitones`, and heard through another microphone."""
    knots = np.linspace(24, 120, 10)
    bumps, tilt = jnp.split(jax.random.normal(key, (len(features), len(knots) + 1)), [-1], 1)
    curves = colour_db * (bumps + tilt * np.linspace(-2, 2, len(knots), dtype=np.float32)[None])

    def changed(x: Array, pitches: np.ndarray) -> Array:
        rows = np.arange(len(pitches), dtype=np.float32)
        places = jnp.interp(pitches[None] - semitones[:, None], pitches, rows)
        weights = jnp.maximum(1 - jnp.abs(places[:, None] - rows[None, :, None]), 0)
        colour = jax.vmap(lambda curve: jnp.interp(pitches, knots, curve))(curves)
        return (x @ weights + colour[:, None]).reshape(*features.shape[:2], -1)

    fine, quick = spectra(features)
    return jnp.concatenate([changed(fine, PITCHES), changed(quick, _MEL_PITCHES)], -1)
