"""What a learner sings: notes with a rhythm and wrong tuning, and the pitch that joins them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mast_input.simulation.noises import wander
from mast_input.simulation.vocoder import FRAMES

_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
_CENTRES = (45, 56), (55, 68), (61, 75)  # Of men's, women's and children's melodies.
_BEATS, _STEPS = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4), (0, 1, 2, 3, 4, 5, 7)


class Slot(NamedTuple):
    """A note's share of the time. Its vowel begins at `start`, and ends by `end`."""

    start: float
    end: float
    pitch: float
    joined: bool  # The next note follows without a rest.


class Sung(NamedTuple):
    """A note is its vowel, without the consonants round it."""

    start: float
    end: float
    pitch: float


def compose(rng: np.random.Generator, seconds: float, loose: bool) -> list[Slot]:
    """Phrases on a scale, in no particular tuning, which drifts as they go on."""
    tonic, error = rng.uniform(*_CENTRES[rng.choice(3, p=(0.3, 0.4, 0.3))]), rng.uniform(0.05, 0.5)
    beat, time, degree = np.exp(rng.uniform(-1.1, -0.2)), rng.uniform(0.05, 1.5), 0
    rhythm = rng.dirichlet(np.array([0.4, 4, 0.4, 4, 0.5, 0.6, 0.1, 0.05]))
    if loose:  # Quick, and mostly even.
        beat, rhythm = rng.uniform(0.24, 0.5), np.array([0, 0.1, 0.05, 0.72, 0.05, 0.08, 0, 0])
    slots: list[Slot] = []
    while time < seconds - 0.4:
        for left in range(rng.integers(3, 14), -1, -1):
            beats = rng.choice(_BEATS, p=rhythm) * (1 if left else rng.choice([1, 2]))
            length = np.clip(beat * beats, 0.15, 3.5) * np.exp(rng.normal(0, 0.08))
            if (end := min(time + length, seconds - 0.1)) - time < 0.12:
                break
            step = int(rng.choice(_STEPS, p=(0.2, 0.45, 0.18, 0.08, 0.05, 0.02, 0.02)))
            step *= int(rng.choice([-1, 1]))
            degree += step if abs(degree + step) <= 6 else -step
            tonic += rng.normal(0, 0.04)
            pitch = tonic + 12 * (degree // 7) + _SCALE[degree % 7] + rng.normal(0, error)
            slots.append(Slot(time, end, pitch, bool(left) and rng.random() > 0.06))
            time = end + (0 if slots[-1].joined else rng.uniform(0.15, 0.4))
        slots[-1:] = [slot._replace(joined=False) for slot in slots[-1:]]
        time += rng.exponential(0.35)
    return slots


def intone(
    rng: np.random.Generator, notes: Sequence[Sung], count: int, loose: bool
) -> tuple[np.ndarray, list[Sung]]:
    """A pitch for each of `count` frames, and the notes at the median of what was really sung.

    The voice glides between notes, scoops up to them, drifts, has vibrato and falls at the end.
    A `loose` one also arches and slopes through each note.
    """
    time, knots = np.arange(count) / FRAMES, [(-1.0, notes[0].pitch)]
    scooping, wobble = rng.uniform(0.1, 1), np.exp(rng.uniform(-2.6, -0.9))
    vibrato = rng.uniform(0.1, 0.8) if rng.random() < 0.35 else 0.03
    bends, depth = np.zeros(count), np.zeros(count)
    arching = rng.uniform(0.2, 1.2) if loose else 0
    for note in notes:
        own, length = slice(int(note.start * FRAMES), int(note.end * FRAMES)), note.end - note.start
        late = min(rng.uniform(-0.015, 0.06), length / 3)
        slope = rng.normal(0, 1.3 * wobble)
        knots += [(note.start + late, note.pitch - slope), (note.end - 0.03, note.pitch + slope)]
        if rng.random() < scooping:
            pace = min(rng.uniform(0.02, 0.11), length / 3.5)
            since = time - note.start
            bend = np.exp(-np.abs(since) / np.where(since > 0, pace, 0.05))
            bends += np.clip(rng.normal(-1.2, 1.3), -4.5, 2) * bend
        if rng.random() < 0.4:
            pace = min(rng.uniform(0.015, 0.06), length / 6)
            bends += rng.normal(-0.7, 1.1) * np.exp(-np.abs(time - note.end) / pace)
        if arching:
            across = (2 * (time - note.start) / length - 1).clip(-1.3, 1.3)
            arch = rng.normal(-0.9, 0.8) * across**2 + rng.normal(-0.2, 0.7) * across
            bends += arching * arch * np.interp(np.abs(across), (1, 1.3), (1, 0))
        depth[own] = ((time[own] - note.start) / rng.uniform(0.15, 0.6)).clip(0, 1) * vibrato
    times, pitches = np.array(knots).T
    pitch = np.interp(time, np.maximum.accumulate(times), pitches) + bends
    pace = rng.uniform(4.5, 7) * np.exp(0.08 * wander(rng, count, FRAMES / 2))
    pitch += depth * np.sin(2 * np.pi * np.cumsum(pace) / FRAMES)
    pitch += wobble * (wander(rng, count, FRAMES / 5) + 0.5 * wander(rng, count, FRAMES / 18)) * 0.7
    pitch = ndimage.gaussian_filter1d(pitch, rng.uniform(0.8, 2))
    held = (pitch[int((0.8 * s + 0.2 * e) * FRAMES) : int(e * FRAMES) + 1] for s, e, _ in notes)
    return pitch, [
        note._replace(pitch=float(np.median(own))) for note, own in zip(notes, held, strict=True)
    ]


def dynamics(
    rng: np.random.Generator, notes: Sequence[Sung], count: int, loose: bool
) -> np.ndarray:
    """Each frame's dB: notes are unequal, swell, and fade before they end."""
    fading, knots = rng.uniform(0, 12 if loose else 9), []
    for start, end, _ in notes:
        level, length = rng.normal(0, 4.5 if loose else 2.5), end - start
        knots += [
            (start, level - rng.exponential(4 if loose else 2)),
            (start + length * rng.uniform(0.1, 0.4), level),
            (start + length * rng.uniform(0.5, 0.85), level + rng.normal(-1, 1.5)),
            (end - 1e-3, level - fading * rng.uniform(0.3, 1.5)),
        ]
    level = np.interp(np.arange(count) / FRAMES, *np.array(knots).T)
    level += rng.uniform(0.2, 1.2) * wander(rng, count, FRAMES / 10)
    return ndimage.gaussian_filter1d(level, 1.5)
