"""Sung syllables from speech: its consonants as they were spoken, and its vowels held."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

from mast_input.simulation import vocoder
from mast_input.simulation.songs import Slot, Sung
from mast_input.simulation.speech import Speaker, phrases
from mast_input.simulation.vocoder import FRAMES, HERTZ, SILENT, Voice

_SONOROUS = (HERTZ > 450) & (HERTZ < 3500)
_LEAD, _TAIL, _EDGE = 18, 8, 4  # Frames: before a vowel, after it, and unstretched at its ends.
_SETTLING = 0.016  # Seconds from a vowel's steepest slope to where a listener puts its edge.
_MOST_FILES, _MOST_PHRASES = 4, 4


class Syllable(NamedTuple):
    """The vowel is from frame `start` to `end` of (2, frames, points), harmonics and noise."""

    envelopes: np.ndarray
    start: int
    end: int


@functools.lru_cache(maxsize=2500)
def _analysed(path: str) -> tuple[Voice, ...]:
    return tuple(map(vocoder.analyse, phrases(path)[:_MOST_PHRASES]))


def spoken(speaker: Speaker) -> list[Voice]:
    return [voice for path in speaker.files[:_MOST_FILES] for voice in _analysed(path)]


def _decibels(envelopes: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.exp(envelopes.astype(np.float32) / 4.343).sum(-1) + 1e-9)


def find_syllables(voice: Voice) -> list[Syllable]:
    """A vowel is a peak of voiced power in the formants' band, between its steepest slopes."""
    level = ndimage.gaussian_filter1d(_decibels(voice.harmonics[:, _SONOROUS]), 1)
    level = np.maximum(level, level.max() - 35)
    slope, found = np.gradient(10 ** (level / 60)), []
    peaks, _ = signal.find_peaks(level, level.max() - 14, prominence=7)
    troughs = [
        a + level[a:b].argmin() for a, b in zip([0, *peaks], [*peaks, len(level)], strict=True)
    ]
    for peak, low, high in zip(peaks, troughs, troughs[1:], strict=False):
        start, end = low + slope[low:peak].argmax(), peak + slope[peak : high + 1].argmin()
        if not 2 * _EDGE + 2 <= end - start <= 45:
            continue
        held = slice(start + 2, end - 2)
        clear = _decibels(voice.harmonics[held]) - _decibels(voice.noise[held])
        if clear.min() > 6 and level[held].min() > level[peak] - 9:
            first = start - _LEAD if start > _LEAD else 0
            # The consonant reaches back only to where the vowel before it had ended.
            first += np.flatnonzero(np.r_[True, level[first:low] > level[low] + 5])[-1]
            first = max(min(first, start - 4), 0)
            envelopes = np.stack([x[first : min(end + _TAIL, high + 1)] for x in voice[:2]])
            loudest = _decibels(voice.harmonics[held]).mean()
            found.append(Syllable(envelopes - loudest, start - first, end - first))
    return found


def _read(envelopes: np.ndarray, places: np.ndarray) -> np.ndarray:
    places = places.clip(0, envelopes.shape[1] - 1)
    low, share = places.astype(int), (places % 1)[:, None].astype(np.float32)
    return envelopes[:, low] * (1 - share) + envelopes[:, np.ceil(places).astype(int)] * share


def articulate(
    rng: np.random.Generator,
    syllables: Sequence[Syllable],
    slots: Sequence[Slot],
    count: int,
    loose: bool,
) -> tuple[np.ndarray, np.ndarray, list[Sung]]:
    """The envelopes of the harmonics and of the noise, and the notes that they sing.

    A `loose` singer stretches each vowel evenly, and keeps the rise and fall of its level.
    """
    chosen = [syllables[i] for i in rng.integers(len(syllables), size=len(slots))]
    leads = [syllable.start * rng.uniform(0.9, 1.6) for syllable in chosen]
    both, notes = np.full((2, count, len(HERTZ)), SILENT, np.float32), []
    free = 0.0
    for slot, (envelopes, vowel, coda), lead, next_lead in zip(
        slots, chosen, leads, [*leads[1:], 0], strict=True
    ):
        start, stop = slot.start * FRAMES, slot.end * FRAMES
        gap = next_lead + rng.uniform(0, 4) if slot.joined else 0.1 * (stop - start)
        end = stop - min(gap, 0.5 * (stop - start))
        begin, tail = max(start - lead, free - 1, 0), (envelopes.shape[1] - coda) * 1.5
        edge = min(_EDGE * rng.uniform(1, 2), (end - start) / 3)
        edge = (end - start) * _EDGE / (coda - vowel) if loose else edge
        times = begin, start, start + edge, end - edge, end, end + tail + 1e-3
        places = 0, vowel, vowel + _EDGE, coda - _EDGE, coda, envelopes.shape[1] - 1
        frames = np.arange(max(int(begin) - 4, 0), min(int(end + tail) + 8, count))
        part = _read(envelopes, np.interp(frames, times, places))
        # Each fades under its neighbour, and a sung vowel is steadier than a spoken one.
        part -= 7 * np.maximum(begin - frames, 0)[:, None]
        part -= (
            6 * np.maximum(frames - min(end + tail, stop - 3 if slot.joined else count), 0)[:, None]
        )
        inside = np.interp(frames, times[1:5], (0, 1, 1, 0))
        part -= ((0.2 if loose else 0.7) * inside * _decibels(part[0]))[:, None]
        both[:, frames] = np.maximum(both[:, frames], part)
        notes.append(Sung(slot.start + _SETTLING, end / FRAMES + _SETTLING, slot.pitch))
        free = end
    return both[0] + 10, both[1] + 10, notes
