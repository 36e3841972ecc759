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
from mast_input.simulation import spectra
from mast_input.simulation.corpus import listed, sounds_in
from mast_input.simulation.noises import curve, gain

RATE = 16_000
_FRAME = RATE // 50
_COLUMNS = {"speaker": ("speaker", "speakerid", "clientid")}
_LONGEST_FILE = 300  # Seconds that are read of each file.
_LONGEST_PIECE, _FILES_AT_ONCE = 5 * RATE // 2, 20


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


def _pace(rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(-0.13, 0.13)))


def _silent(speaker: Speaker) -> InputError:
    return InputError(f"{speaker.files[0]}: no speech is found in this speaker's files")


def talk(speaker: Speaker, rng: np.random.Generator, pace: float = 0.0) -> Iterator[np.ndarray]:
    """A speaker's phrases without end. Pace and pitch vary, so that none returns unchanged.

    Played at another `pace`, a speaker passes for someone else.
    """
    pace = pace or _pace(rng)
    while True:
        spoke = False
        for index in rng.permutation(len(speaker.files)):
            rate = round(RATE * pace * np.exp(rng.uniform(-0.03, 0.03)), -2)
            for phrase in phrases(speaker.files[index]):
                spoke = True
                yield audio.resample(phrase.astype(np.float32), rate, RATE)
        if not spoke:
            raise _silent(speaker)


def _pieces(phrase: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Cuts a long phrase where it is quiet, in other places each time."""
    if len(phrase) < _LONGEST_PIECE:
        return [phrase]
    first = int(rng.integers(RATE // 2, len(phrase) - RATE))
    levels = np.abs(phrase[first : first + RATE // 2], dtype=np.float32).reshape(-1, _FRAME).sum(1)
    cut = first + _FRAME * int(levels.argmin()) + _FRAME // 2
    return _pieces(phrase[:cut], rng) + _pieces(phrase[cut:], rng)


def converse(speaker: Speaker, rng: np.random.Generator, pace: float = 0.0) -> Iterator[np.ndarray]:
    """Like `talk`, but as changeable as conversation is, and no words return until all are said.

    The effort drifts, and with it the pitch, the brightness and the level. The pitch moves without
    the formants, as one person's does, and the head turns.
    """
    pace, effort = pace or _pace(rng), rng.normal()
    while True:
        files = rng.permutation(len(speaker.files))[:_FILES_AT_ONCE]
        said = [
            x for i in files for whole in phrases(speaker.files[i]) for x in _pieces(whole, rng)
        ]
        if not said and not any(map(phrases, speaker.files)):
            raise _silent(speaker)
        for index in rng.permutation(len(said)):
            effort = 0.8 * effort + 0.6 * rng.normal()
            higher = np.exp(0.09 * effort + rng.normal(0, 0.06))
            rate = round(RATE * pace * higher * np.exp(rng.uniform(-0.025, 0.025)), -2)
            sound = audio.resample(said[index].astype(np.float32), rate, RATE)
            colour = curve(rng, spectra.frequencies(RATE), effort + rng.normal(0, 0.7), 1.5)
            changed = spectra.move_formants(sound, 1 / higher, colour)
            yield changed * (gain(2 * effort) * sound.std() / (changed.std() + 1e-9))
