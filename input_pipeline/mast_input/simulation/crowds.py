"""A whole class that talks at once, which is too many people to place one by one."""

from collections.abc import Sequence

import numpy as np

from mast_input.simulation import noises
from mast_input.simulation.noises import gain, unit
from mast_input.simulation.rooms import reverberate
from mast_input.simulation.speech import RATE, Speaker, talk

_LOOP = 7  # The fewest seconds of each voice, after which it repeats.


def _loop(rng: np.random.Generator, speaker: Speaker) -> np.ndarray:
    """In a crowd people raise their voices, so the pace leans high."""
    phrases, parts = talk(speaker, rng, np.exp(rng.uniform(-0.1, 0.25))), list[np.ndarray]()
    while sum(map(len, parts)) < _LOOP * RATE:
        parts += [next(phrases), np.zeros(int(rng.exponential(0.3) * RATE), np.float32)]
    return np.concatenate(parts)


class Crowd:
    """Any number of talkers from a few voices, in a few parts of a room."""

    def __init__(
        self, rng: np.random.Generator, cast: Sequence[Speaker], responses: Sequence[np.ndarray]
    ) -> None:
        self._rng, self._responses = rng, responses
        if rng.random() < 0.04:  # Fine-tuning rehearses on such talkers.
            self._loops = [noises.babble(rng, _LOOP * RATE, RATE) for _ in range(8)]
        else:
            self._loops = [_loop(rng, speaker) for speaker in cast]

    def sound(self, seconds: float, size: int) -> np.ndarray:
        """(samples, microphones) at unit level, with the room's decay after the `seconds`."""
        rng, count = self._rng, max(int(seconds * RATE), 1)
        parts, spread = np.zeros((len(self._responses), count), np.float32), rng.uniform(1, 6)
        for index in range(size):
            loop = self._loops[index % len(self._loops)]
            voice = np.resize(np.roll(loop, rng.integers(len(loop))), count)
            parts[rng.integers(len(parts))] += voice * gain(np.clip(rng.normal(), -2, 1.3) * spread)
        pairs = zip(parts, self._responses, strict=True)
        return unit(np.sum([reverberate(part, unit(x)) for part, x in pairs], 0))
