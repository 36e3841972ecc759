"""What unprepared talk has and reading lacks: an uneven tempo, and sounds such as "uh" and "mm"."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage, signal

from mast_input.simulation.noises import gain, unit
from mast_input.simulation.speech import RATE

_HOP, _SLACK = 192, 100  # A frame may move by a low voice's half period, to line up with the last.
_WINDOW = np.hanning(2 * _HOP + 1)[:-1].astype(np.float32)


def stretched(sound: np.ndarray, factor: float) -> np.ndarray:
    """`factor` times as long at the same pitch, by waveform-similarity overlap-add."""
    count, size = round(len(sound) * factor), len(_WINDOW)
    padded, result = np.pad(sound, (_SLACK, 3 * size)), np.zeros(count + size, np.float32)
    sequel = _SLACK
    for start in range(0, count, _HOP):
        first = int(start / factor)
        choices = padded[first : first + size + 2 * _SLACK]
        first += int(np.correlate(choices, padded[sequel : sequel + size]).argmax())
        result[start : start + size] += padded[first : first + size] * _WINDOW
        sequel = first + _HOP
    return result[:count]


def _filler(rng: np.random.Generator, phrase: np.ndarray) -> np.ndarray:
    """The phrase's loudest syllable, drawn out, and perhaps behind closed lips."""
    reach = int(rng.uniform(0.07, 0.2) * RATE)
    middle = int(ndimage.uniform_filter1d(np.abs(phrase), 2 * reach).argmax())
    sound = stretched(phrase[max(middle - reach, 0) : middle + reach], rng.uniform(1.3, 3))
    if rng.random() < 0.35:
        lips = signal.butter(2, rng.uniform(300, 900), fs=RATE, output="sos")
        sound = signal.sosfilt(lips, sound)
    return unit(sound * np.hanning(len(sound)) ** 0.4) * gain(rng.uniform(-7, 0))


def hesitant(phrases: Iterator[np.ndarray], rng: np.random.Generator) -> Iterator[np.ndarray]:
    for phrase in phrases:
        if rng.random() < 0.25:
            yield _filler(rng, phrase)
        yield stretched(phrase, rng.uniform(0.65, 1.5)) if rng.random() < 0.4 else phrase
