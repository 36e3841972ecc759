"""What loudspeakers, calls and phones do to a sound."""

import numpy as np
from scipy import ndimage, signal

from mast_input.simulation import spectra
from mast_input.simulation.noises import gain, microphone


def amplified(rng: np.random.Generator, response: np.ndarray, rate: int) -> np.ndarray:
    """A room's `response` with an echo: a far wall, a loudspeaker, or a call that feeds back."""
    delay, level = int(rng.uniform(0.04, 0.55) * rate), rng.uniform(-20, -4)
    echo = response
    if rng.random() < 0.5:
        colour = microphone(rng, rate, 4)
        echo = signal.oaconvolve(response, colour[:, None] / np.linalg.norm(colour), axes=0)
    repeats = int(rng.choice([1, 1, 2, 3]))
    whole = np.pad(response, ((0, repeats * delay + len(echo) - len(response)), (0, 0)))
    for turn in range(1, repeats + 1):
        whole[turn * delay : turn * delay + len(echo)] += echo * gain(level * turn)
    return whole


def automatic_gain(rng: np.random.Generator, sound: np.ndarray, rate: int) -> np.ndarray:
    """Turns the quiet stretches up slowly, and the loud ones down at once."""
    size = rate // 50
    power = np.pad(sound, (0, -len(sound) % size)).reshape(-1, size).var(1)
    level, fall = 10 * np.log10(power + 1e-14), np.arange(len(power)) * rng.uniform(0.05, 0.6)
    held = np.maximum.accumulate(level + fall) - fall
    boost = (np.percentile(held, 90) - held) * rng.uniform(0.4, 1)
    boost = ndimage.uniform_filter1d(np.minimum(boost, rng.uniform(8, 30)), 3)
    gains = np.interp(np.arange(len(sound)) / size - 0.5, np.arange(len(boost)), 10 ** (boost / 20))
    return (sound * gains.astype(np.float32)).clip(-1, 1)


def suppress_noise(rng: np.random.Generator, sound: np.ndarray) -> np.ndarray:
    """Spectral subtraction of each frequency's floor, with the warble that it leaves."""
    cells = spectra.analyse(sound)
    smoother = np.array([[0.5, 0], [1, -0.5]], np.float32)
    power = signal.lfilter(*smoother, np.abs(cells) ** 2, axis=0)
    noise = np.quantile(power[::5], 0.15, axis=0) * np.float32(rng.uniform(1.5, 4))
    kept = np.maximum(1 - noise / (power + 1e-20), gain(rng.uniform(-25, -8)))
    return spectra.synthesise(cells * kept, len(sound))


def phone(rng: np.random.Generator, sound: np.ndarray, rate: int, odds: float) -> np.ndarray:
    """Noise suppression and automatic gain, each with these `odds`."""
    sound = suppress_noise(rng, sound) if rng.random() < odds else sound
    return automatic_gain(rng, sound, rate) if rng.random() < odds else sound
