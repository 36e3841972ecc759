"""Sounds that are easily taken for talk: music, applause, coughs and laughter."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

from mast_input.audio import resample
from mast_input.simulation import noises
from mast_input.simulation.noises import gain, unit, wander
from mast_input.simulation.rooms import add
from mast_input.simulation.speech import RATE

_FORMANTS = ((300, 1000), (900, 2000), (2000, 3200), (3200, 4500))


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _resonances(rng: np.random.Generator, width: float) -> np.ndarray:
    """A mouth or an instrument's body, as second-order sections."""
    angles = [2 * np.pi * rng.uniform(*band) / RATE for band in _FORMANTS]
    radii = np.exp(-np.pi * width * rng.uniform(0.6, 1.8, len(angles)) / RATE)
    pairs = zip(radii, angles, strict=True)
    return np.array([[1, 0, 0, 1, -2 * r * np.cos(angle), r * r] for r, angle in pairs])


def _buzz(pitch: np.ndarray) -> np.ndarray:
    """A sawtooth that follows the `pitch`."""
    return unit(np.cumsum(pitch) / RATE % 1 - 0.5)


def _tone(rng: np.random.Generator) -> np.ndarray:
    """A made-up wind or string instrument's note."""
    time = np.arange(3 * RATE) / RATE
    vibrato = np.sin(2 * np.pi * rng.uniform(4, 7) * time) * rng.choice([0, 0.005, 0.02])
    scoop = rng.normal(0, 0.04) * np.exp(-time / 0.06) + 0.004 * wander(rng, len(time), RATE / 8)
    sound = _buzz(_between(rng, 70, 900) * np.exp(vibrato + scoop))
    sound = sound + rng.normal(0, _between(rng, 0.003, 0.2), len(time))
    sound = signal.sosfilt(_resonances(rng, _between(rng, 200, 2500)), sound)
    envelope = -np.expm1(-time / _between(rng, 0.005, 0.15)) * np.exp(-time * rng.choice([0, 2]))
    return unit(sound * envelope)


def music(rng: np.random.Generator, count: int, paths: Sequence[str]) -> np.ndarray:
    """Up to four parts, each a tune on one of the user's noises or on a made-up instrument."""
    sound, beat = np.zeros(count, np.float32), _between(rng, 0.12, 1.2)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        note = noises.recorded(rng, paths, RATE) if paths and rng.random() < 0.7 else _tone(rng)
        start, held = 0, rng.uniform(0.6, 1.1)
        while start < count:
            length = int(beat * rng.choice([1, 1, 2, 3]) * RATE)
            speed = 2 ** (rng.integers(-6, 7) / 12)
            played = resample(note[: int(length * held * speed)], round(RATE * speed), RATE)
            fade = np.linspace(len(played) / (0.04 * RATE), 0, len(played), dtype=np.float32)
            add(sound, played * np.minimum(fade, 1) * gain(rng.normal(0, 3)), start)
            start += length
    return sound


def _audience(rng: np.random.Generator, count: int) -> np.ndarray:
    """Too many hands to hear one by one. Far off, they are as smooth and dull as a crowd's talk."""
    sound, claps = np.zeros(count, np.float32), _between(rng, 8, 1500) / RATE
    centre = _between(rng, 500, 2500)
    for _ in range(3):
        hits = (rng.random(count) < claps) * rng.lognormal(0, rng.uniform(0.5, 2), count)
        power = signal.lfilter([1], [1, 1 / (RATE * _between(rng, 0.001, 0.01)) - 1], hits)
        hands = signal.iirpeak(centre * _between(rng, 0.6, 1.7), rng.uniform(0.6, 4), RATE)
        sound += unit(signal.lfilter(*hands, np.sqrt(power) * rng.standard_normal(count)))
    rumble = noises.coloured(rng, count, RATE, 5) * gain(rng.uniform(-25, 3))
    swell = np.exp(wander(rng, count, RATE * _between(rng, 0.2, 3)) * rng.uniform(0, 0.5))
    return unit((sound + rumble) * swell)


def _clappers(rng: np.random.Generator, count: int) -> np.ndarray:
    sound, time = np.zeros(count, np.float32), np.arange(RATE // 20) / RATE
    for _ in range(int(_between(rng, 1, 25))):
        centre = _between(rng, 600, 2800)
        hands = signal.iirpeak(centre, rng.uniform(0.7, 4), RATE)
        decay = np.exp(-time / rng.uniform(0.002, 0.009)) * gain(rng.normal(0, 5))
        period = RATE / rng.uniform(2.5, 6)
        gaps = rng.normal(period, period / 12, int(count / period) + 1)
        starts = np.cumsum(gaps) - gaps[0] * rng.random()
        claps = signal.lfilter(*hands, rng.standard_normal((len(starts), len(time))) * decay)
        for start, clap in zip(starts.astype(int), claps, strict=True):
            add(sound, clap * gain(rng.normal(0, 2)), start)
    return unit(sound)


def applause(rng: np.random.Generator, count: int, paths: Sequence[str]) -> np.ndarray:
    """Rounds of it, from a few people nearby, from a whole audience, or from both."""
    sound, start = np.zeros(count, np.float32), 0
    while start < count:
        size, kind = max(min(int(rng.uniform(3, 15) * RATE), count - start), RATE), rng.random()
        if kind < 0.5:
            add(sound, _clappers(rng, size) * gain(rng.uniform(-8, 0)), start)
        if kind > 0.2:
            add(sound, _audience(rng, size), start)
        start += size
    return sound


def _breath(
    rng: np.random.Generator, mouth: np.ndarray, pitch: np.ndarray, voiced: np.ndarray
) -> np.ndarray:
    """Air through a `mouth`, with a rough voice in it as far as it is `voiced`."""
    count = len(pitch)
    rough = np.exp(wander(rng, count, RATE / 150) * _between(rng, 0.005, 0.12))
    air = rng.standard_normal(count)
    voice, hiss = (unit(signal.sosfilt(mouth, x)) for x in (_buzz(pitch * rough), air))
    return voice * voiced + (hiss + air * _between(rng, 0.02, 0.6)) * (1 - voiced)


def coughs(rng: np.random.Generator, count: int, paths: Sequence[str]) -> np.ndarray:
    """Each is a burst, a rush of air and often a grunt. They come in fits."""
    sound, start = np.zeros(count, np.float32), 0
    pitch, width = _between(rng, 110, 550), _between(rng, 100, 600)
    mouth, voicing = _resonances(rng, width), rng.choice([0, 0.5, 0.97])
    while start < count:
        share = np.linspace(0, 1, size := int(_between(rng, 0.1, 0.7) * RATE))
        grunt = np.exp(-(((share - rng.uniform(0.5, 0.9)) / rng.uniform(0.08, 0.3)) ** 2))
        grunt *= rng.choice([0, 0.5, 1])
        burst = np.exp(-share * rng.uniform(5, 14))
        envelope = burst + rng.uniform(0.1, 0.7) * (1 - share) + grunt * rng.uniform(0.1, 0.9)
        envelope *= np.minimum(1, np.minimum(share * size / 120, (1 - share) * 8))
        arch = (share - rng.uniform(-0.2, 0.6)) ** 2 * rng.uniform(0, 1.2)
        contour = pitch * np.exp(rng.normal(0.2, 0.15) - arch)
        voiced = np.maximum(grunt * 0.97, voicing * rng.uniform(0.7, 1))
        add(sound, _breath(rng, mouth, contour, voiced) * envelope * gain(rng.normal(0, 3)), start)
        start += size + int(RATE * rng.exponential(rng.choice([0.05, 0.05, 0.8])))
        mouth = _resonances(rng, width) if rng.random() < 0.4 else mouth
    return sound


def laughter(rng: np.random.Generator, count: int, paths: Sequence[str]) -> np.ndarray:
    """Bouts of one vowel, about five times a second and falling, from one person or several."""
    sound = np.zeros(count, np.float32)
    for _ in range(rng.choice([1, 1, 1, 3, 8])):
        start, own = int(rng.exponential(0.2) * RATE), _between(rng, 150, 600)
        while start < count:
            mouth, period = _resonances(rng, _between(rng, 80, 300)), RATE / rng.uniform(3.8, 7)
            pitch, voiced, level = own * np.exp(rng.normal(0, 0.2)), rng.uniform(0.3, 1.2), 0.0
            for _ in range(rng.integers(3, 12)):
                share = np.linspace(0, 1, int(period * rng.uniform(0.45, 1.2)))
                call = np.sin(np.pi * share ** rng.uniform(0.5, 1.2)).clip(0) ** rng.uniform(1, 3)
                contour = pitch * np.exp(call * rng.uniform(0, 0.5) - share * rng.uniform(0, 0.6))
                breath = _breath(rng, mouth, contour, np.minimum(call * voiced * 1.5, 0.97))
                add(sound, breath * (call + 0.05) * gain(level), start)
                start += int(period * rng.uniform(0.85, 1.25))
                mouth = _resonances(rng, 200) if rng.random() < 0.15 else mouth
                pitch, level = pitch * np.exp(rng.normal(-0.03, 0.1)), level + rng.normal(-1, 2)
            start += int(rng.exponential(0.4) * RATE)
    return sound


def _recordings(rng: np.random.Generator, count: int, paths: Sequence[str]) -> np.ndarray:
    """The user's noises as they are, one after another."""
    sound, start = np.zeros(count, np.float32), 0
    while paths and start < count:
        add(sound, piece := noises.recorded(rng, paths, RATE), start)
        start += len(piece) + 1
    return sound


def interruption(rng: np.random.Generator, seconds: float, paths: Sequence[str]) -> np.ndarray:
    """Any of them, at unit level."""
    kinds = music, applause, coughs, laughter, _recordings
    make = kinds[rng.choice(len(kinds), p=(0.22, 0.23, 0.21, 0.11, 0.23))]
    return unit(make(rng, max(int(seconds * RATE), 1), paths))
