"""Changing a sound through its short-time spectra."""

import numpy as np
from scipy import fft

_HOP = 256
_WINDOW = np.sin(np.pi * (np.arange(2 * _HOP, dtype=np.float32) + 0.5) / (2 * _HOP))
_RIPPLES = 30  # At 16 kHz, cosines this slow follow formants, and no harmonics under 500 Hz apart.


def frequencies(rate: int) -> np.ndarray:
    return fft.rfftfreq(2 * _HOP, 1 / rate)


def analyse(sound: np.ndarray) -> np.ndarray:
    """(frames, frequencies)."""
    hops = np.pad(sound, (_HOP, _HOP + -len(sound) % _HOP)).reshape(-1, _HOP)
    return fft.rfft(np.hstack([hops[:-1], hops[1:]]) * _WINDOW)


def synthesise(cells: np.ndarray, count: int) -> np.ndarray:
    frames = fft.irfft(cells) * _WINDOW
    return (frames[:-1, _HOP:] + frames[1:, :_HOP]).ravel()[:count].astype(np.float32)


def _cosines(stretch: float) -> np.ndarray:
    places = np.minimum((np.arange(_HOP + 1) + 0.5) / (_HOP + 1) / stretch, 1)
    return np.cos(np.pi * np.outer(np.arange(1, _RIPPLES), places)).astype(np.float32)


def move_formants(sound: np.ndarray, factor: float, colour: np.ndarray | float = 1.0) -> np.ndarray:
    """Multiplies the formants' frequencies by `factor`, and leaves the pitch.

    `colour` is a gain for each of the `frequencies`.
    """
    cells, plain = analyse(sound), _cosines(1)
    sizes = np.abs(cells)
    cepstra = np.log(sizes + 1e-3 * sizes.max() + 1e-9) @ plain.T * (2 / (_HOP + 1))
    return synthesise(cells * colour * np.exp(cepstra @ (_cosines(factor) - plain)), len(sound))
