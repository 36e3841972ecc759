"""A source-filter vocoder: voices as spectral envelopes over time, to be sung at any pitch."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from mast_input.annotations.pitches import to_hertz, to_midi
from mast_input.simulation.speech import RATE

HOP, _SIZE = 128, 512
FRAMES = RATE // HOP  # A second's.
HERTZ = (np.geomspace(700, 700 + RATE / 2, 96) - 700).astype(np.float32)  # An envelope's points.
SILENT = -90.0
_BINS = fft.rfftfreq(_SIZE, 1 / RATE)
_SHORTEST_PERIOD, _LONGEST_PERIOD = RATE // 500, RATE // 65


class Voice(NamedTuple):
    """Frame t is centred on sample t·HOP. The envelopes are (frames, `HERTZ`), in dB."""

    harmonics: np.ndarray
    noise: np.ndarray
    pitch: np.ndarray  # As a MIDI number.


@functools.cache
def _to_bins() -> np.ndarray:
    return np.array([np.interp(_BINS, HERTZ, row) for row in np.eye(len(HERTZ))], np.float32)


def _frames(sound: np.ndarray, size: int) -> np.ndarray:
    taper = np.hanning(size + 1)[:-1].astype(np.float32)
    return sliding_window_view(np.pad(sound, size // 2), size)[:-1:HOP] * taper


def analyse(sound: np.ndarray) -> Voice:
    """The autocorrelation gives the pitch, and the spectrum is smoothed over one harmonic."""
    power = np.abs(fft.rfft(_frames(sound.astype(np.float32), _SIZE), 2 * _SIZE)) ** 2 + 1e-9
    lags = np.arange(_SHORTEST_PERIOD, _LONGEST_PERIOD)
    taper = fft.irfft(np.abs(fft.rfft(np.hanning(_SIZE), 2 * _SIZE)) ** 2)
    correlation = fft.irfft(power**0.75)
    strength = correlation[:, lags] / correlation[:, :1] * (taper[0] / taper[lags]) ** 0.6
    voicing = ndimage.median_filter((strength.max(1) - 0.25) / 0.2, 3).clip(0, 1)
    hertz = ndimage.median_filter(RATE / lags[strength.argmax(1)], 7)
    if len(voiced := np.flatnonzero(voicing > 0.7)):
        hertz = np.interp(np.arange(len(hertz)), voiced, hertz[voiced])
    # Each point is the mean of a band as wide as the pitch, and none lies under the fundamental.
    width = hertz[:, None] * 2 * _SIZE / RATE
    centres = np.maximum(HERTZ * 2 * _SIZE / RATE, width)
    total = power.cumsum(1, np.float64)
    low, high = ((centres + x * width).round().astype(int).clip(0, _SIZE) for x in (-0.5, 0.5))
    bands = np.take_along_axis(total, high, 1) - np.take_along_axis(total, low, 1)
    level = 10 * np.log10(bands / np.maximum(high - low, 1) / _SIZE + 1e-9)
    harmonic = voicing[:, None] * (1 - 0.4 * (HERTZ / HERTZ[-1]) ** 2)
    parts = (level + 10 * np.log10(share + 1e-4) for share in (harmonic, 1 - harmonic))
    harmonics, noise = (part.astype(np.float16) for part in parts)
    return Voice(harmonics, noise, to_midi(hertz))


def _pulses(hertz: np.ndarray) -> np.ndarray:
    """Every harmonic under the Nyquist frequency, with the power of unit noise."""
    half = (np.pi * ((np.cumsum(hertz / RATE) + 0.5) % 1 - 0.5) + 1e-7).astype(np.float32)
    count = (0.49 * RATE // hertz).astype(np.float32)
    return (np.sin((2 * count + 1) * half) / np.sin(half) - 1) / np.sqrt(2 * count)


def synthesise(rng: np.random.Generator, voice: Voice) -> np.ndarray:
    """With a roughness and a breathiness of its own, as no two voices are equally clean."""
    count = len(voice.pitch)
    places, knots = np.arange(count * HOP) / HOP, np.arange(count)
    jitter = rng.normal(0, np.exp(rng.uniform(-3.7, -1.7)), count)
    shimmer = rng.normal(0, rng.uniform(0.1, 1.0), (count, 1))
    pulses = _pulses(np.interp(places, knots, to_hertz(voice.pitch + jitter)))
    breath = rng.uniform(-36, -14) + rng.uniform(2, 8) * np.log2(np.maximum(HERTZ, 300) / 1000)
    harmonics = voice.harmonics + shimmer
    noise = np.maximum(voice.noise, harmonics + np.minimum(breath, 3))
    spectrum = np.zeros((count, len(_BINS)), np.complex64)
    for source, level in (pulses, harmonics), (rng.standard_normal(len(pulses), np.float32), noise):
        frames = np.pad(_frames(source, 2 * HOP), ((0, 0), (HOP, HOP)))
        spectrum += fft.rfft(frames) * np.exp(level.astype(np.float32) @ _to_bins() / 8.686)
    pieces = fft.irfft(spectrum) * np.hanning(_SIZE).astype(np.float32) ** 0.3
    sound = np.zeros((count + 3, HOP), np.float32)
    for index, piece in enumerate(np.split(pieces, 4, 1)):
        sound[index : index + count] += piece
    return sound.ravel()[2 * HOP :][: count * HOP]
