"""A folder of speech, as speakers and their phrases."""

import collections
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mast_input import audio
from mast_input.errors import InputError
from mast_input.simulation.corpus import listed, sounds_in
from mast_input.simulation.spectra import move_formants

RATE = 16_000
INTONATION = 0.07  # The usual one, for `talk`.
_FRAME = RATE // 50
_COLUMNS = {"speaker": ("speaker", "speakerid", "clientid")}
_LONGEST_FILE = 300  # Seconds that are read of each file.


class Speaker(NamedTuple):
    name: str
    corpus: str  # Speakers of one corpus share a microphone, so a scene draws on one alone.
    files: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"{self.corpus}/{self.name}".removeprefix("./")


def find_speakers(root: str) -> list[Speaker]:
    """A table's `speaker` column decides; else the first subfolder; else a name's first word."""
    rows, found = listed(root, _COLUMNS), collections.defaultdict(list)
    for path in sounds_in(root):
        first, inside, _ = os.path.relpath(path, root).partition(os.sep)
        guess = {"table": ".", "speaker": first if inside else re.split(r"[-_ .]", first)[0]}
        row = rows.get(os.path.normpath(path), guess)
        found[row["table"], row["speaker"]].append(path)
    return [Speaker(name, corpus, tuple(own)) for (corpus, name), own in sorted(found.items())]


def runs(active: np.ndarray, closing: int = 0) -> np.ndarray:
    """(start, end) of each true stretch, after closing gaps shorter than `closing`."""
    edges = np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2)
    if not len(edges):
        return edges
    apart = edges[1:, 0] - edges[:-1, 1] >= closing
    return np.stack([edges[np.r_[True, apart], 0], edges[np.r_[apart, True], 1]], 1)


@functools.lru_cache(maxsize=2500)
def phrases(path: str) -> tuple[np.ndarray, ...]:
    """A file's stretches of speech without the pauses between them, at unit level."""
    waveform = audio.decode(path, RATE, end=_LONGEST_FILE)
    frames = waveform[: len(waveform) // _FRAME * _FRAME].reshape(-1, _FRAME)
    if len(frames) < 10:
        return ()
    power = frames.var(1) + 1e-12
    floor, peak = np.percentile(power, (5, 98))
    active = power > min(max(floor * 20, peak / 1000), peak / 30)
    fade, found = np.linspace(0, 1, _FRAME, dtype=np.float32), []
    for start, end in runs(active, 12):
        # Clicks and breaths are short, or far below the voice.
        if end - start >= 10 and np.median(power[start:end]) > max(peak / 300, 1e-9):
            phrase = frames[max(start - 2, 0) : end + 3].ravel() / np.sqrt(power[active].mean())
            phrase[:_FRAME] *= fade
            phrase[-_FRAME:] *= fade[::-1]
            found.append(phrase.astype(np.float16))
    return tuple(found)


def talk(
    speaker: Speaker, rng: np.random.Generator, pace: float = 0.0, intonation: float = 0.0
) -> Iterator[np.ndarray]:
    """A speaker's phrases without end. Pace and pitch vary, so that none returns unchanged.

    Played at another `pace`, a speaker passes for someone else. `intonation` is the deviation of a
    phrase's log pitch, which moves without the formants, as one person's does.
    """
    pace = pace or np.exp(rng.uniform(-0.13, 0.13))
    while True:
        spoke = False
        for index in rng.permutation(len(speaker.files)):
            rate = round(RATE * pace * np.exp(rng.uniform(-0.03, 0.03)), -2)
            for phrase in phrases(speaker.files[index]):
                spoke = True
                higher = np.exp(rng.normal(0, intonation)) if intonation else 1
                sound = audio.resample(phrase.astype(np.float32), round(rate * higher, -2), RATE)
                yield move_formants(sound, 1 / higher) if intonation else sound
        if not spoke:
            raise InputError(f"{speaker.files[0]}: no speech is found in this speaker's files")
