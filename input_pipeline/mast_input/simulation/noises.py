"""The sounds of a room that need no recording, and the colouring of a cheap microphone."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import fft, signal

from mast_input import audio


def gain(decibels: float) -> np.float32:
    return np.float32(10 ** (decibels / 20))


def unit(sound: np.ndarray) -> np.ndarray:
    return (sound / (sound.std() + 1e-9)).astype(np.float32)


def curve(rng: np.random.Generator, hertz: np.ndarray, tilt: float, ripple: float) -> np.ndarray:
    """A random frequency response: `tilt` dB an octave, with bumps of about `ripple` dB."""
    octaves = np.log2(np.maximum(hertz, 30) / 1000)
    bumps = np.interp(octaves, np.linspace(-5, 4.5, 14), rng.normal(0, ripple, 14))
    return (10 ** ((tilt * octaves + bumps) / 20)).astype(np.float32)


def coloured(rng: np.random.Generator, count: int, rate: int, ripple: float = 3.0) -> np.ndarray:
    size = fft.next_fast_len(min(max(count, 64), 20 * rate), real=True)
    hertz = fft.rfftfreq(size, 1 / rate)
    spectrum = rng.standard_normal(2 * len(hertz), np.float32).view(np.complex64)
    spectrum *= curve(rng, hertz, rng.uniform(-7, 0.5), ripple) * (hertz > 20)
    return np.resize(unit(fft.irfft(spectrum, size)), count)


def wander(rng: np.random.Generator, count: int, spacing: float) -> np.ndarray:
    knots = rng.standard_normal(int(count / spacing) + 2)
    return np.interp(np.arange(count) / spacing, np.arange(len(knots)), knots).astype(np.float32)


def steady(rng: np.random.Generator, count: int, rate: int) -> np.ndarray:
    """Ventilation at unit level: a rumble, often with mains hum or a fan's tones and flutter."""
    size = min(count, 20 * rate)
    sound, time = coloured(rng, size, rate), np.arange(size, dtype=np.float32) / rate
    if rng.random() < 0.5:
        pitch = rng.choice([50, 60, 100, 120, int(rng.integers(70, 500))])
        for harmonic in range(1, rng.integers(2, 12)):
            phase = 2 * np.pi * (pitch * harmonic * time % 1)
            sound += np.sin(phase, dtype=np.float32) * gain(rng.uniform(-30, 0))
    if rng.random() < 0.3:
        sound *= np.exp(wander(rng, size, rate * rng.uniform(0.03, 2)) * rng.uniform(0.05, 0.4))
    return np.resize(unit(sound), count)


def _knocks(rng: np.random.Generator, rate: int) -> np.ndarray:
    """A pen, a cup or a door; repeated, it is typing or footsteps."""
    time = np.arange(int(0.4 * rate)) / rate
    rings = np.sin(2 * np.pi * np.outer(time, np.exp(rng.uniform(4.2, 8.4, 5)))).sum(1)
    body = coloured(rng, len(time), rate, 6) + rings * rng.uniform(0, 1)
    knock = (body * np.exp(-time / np.exp(rng.uniform(-5.5, -2.5)))).astype(np.float32)
    count = rng.choice([1, 1, 2, int(rng.integers(3, 25))])
    starts = np.cumsum(rng.uniform(0.4, 1.6, count) * rng.uniform(0.07, 0.5) * rate).astype(int)
    sound = np.zeros(starts[-1] - starts[0] + len(knock), np.float32)
    for start in starts - starts[0]:
        sound[start : start + len(knock)] += knock * gain(rng.uniform(-10, 0))
    return sound


def _rustle(rng: np.random.Generator, rate: int) -> np.ndarray:
    """Paper, clothing or a handled microphone when it is rough, and breath when it is smooth."""
    count = int(rng.uniform(0.2, 2.5) * rate)
    roughness = wander(rng, count, rate * np.exp(rng.uniform(-6, -2))) * rng.uniform(0, 1.3)
    sound = coloured(rng, count, rate, 7)
    sound = np.diff(sound, prepend=0) if rng.random() < 0.5 else sound
    return sound * np.exp(roughness) * np.hanning(count) ** rng.uniform(0.3, 1.5)


def _squeak(rng: np.random.Generator, rate: int) -> np.ndarray:
    """A chair, a marker or a beep."""
    count = int(rng.uniform(0.05, 0.7) * rate)
    glide = wander(rng, count, rate * 0.1) * rng.choice([0, 0.1])
    phase = 2 * np.pi * np.cumsum(np.exp(rng.uniform(6.3, 7.8) + glide)) / rate
    tone = np.sin(phase) + rng.uniform(0, 0.6) * np.sin(2 * phase)
    return tone * np.hanning(count) ** 0.3


def _handling(rng: np.random.Generator, rate: int) -> np.ndarray:
    """Seconds of thumps, wind and scraping, as when a microphone is moved or breathed on."""
    count = int(np.exp(rng.uniform(-1, 2.7)) * rate)
    slow = wander(rng, count, rate * rng.uniform(0.1, 1)) * rng.uniform(0.2, 1)
    sound = np.zeros(count, np.float32)
    for corner, level in (rng.uniform(40, 500), 0), (rng.uniform(500, 3500), rng.uniform(-35, 0)):
        band = signal.butter(rng.integers(1, 3), corner, fs=rate, output="sos")
        fast = wander(rng, count, rate * np.exp(rng.uniform(-5.5, -1.5))) * rng.uniform(0.2, 1.2)
        rough = coloured(rng, count, rate, 5) * np.exp(fast + slow)
        sound += unit(signal.sosfilt(band, rough)) * gain(level)
    return sound * np.hanning(count) ** 0.2


def _machine(rng: np.random.Generator, rate: int) -> np.ndarray:
    """A motor, a pump or a fan: drifting tones and noise, which may throb."""
    count = int(rng.uniform(2, 12) * rate)
    drift = wander(rng, count, rate * rng.uniform(0.7, 6)) * rng.choice([0, 0.01, 0.06])
    turns = np.cumsum(np.exp(rng.uniform(3.2, 6.5) + drift), dtype=np.float64) / rate
    cycle = np.fft.irfft(np.r_[0, rng.normal(size=20) ** 2 / np.arange(1, 21) ** rng.random()], 512)
    sound = unit(cycle[(turns % 1 * 512).astype(int)]) * gain(rng.uniform(-20, 8))
    throb = np.sin(2 * np.pi * np.exp(rng.uniform(-0.5, 3)) * np.arange(count) / rate)
    sound = (sound + coloured(rng, count, rate, 6)) * np.exp(throb * rng.choice([0, 0.3, 1]))
    return sound * np.hanning(count) ** 0.1


@functools.lru_cache(maxsize=1000)
def _recorded(path: str, rate: int) -> np.ndarray:
    return unit(audio.decode(path, rate, end=30)).astype(np.float16)


def recorded(rng: np.random.Generator, paths: Sequence[str], rate: int) -> np.ndarray:
    """One of the user's noises, a little faster or slower."""
    sound = _recorded(paths[int(rng.integers(len(paths)))], rate).astype(np.float32)
    return audio.resample(sound, round(rate * np.exp(rng.uniform(-0.3, 0.3)), -2), rate)


def event(
    rng: np.random.Generator, paths: Sequence[str], rate: int, lasting: bool = False
) -> np.ndarray:
    """A passing sound, or a `lasting` one, at unit level where it is loudest."""
    if paths and rng.random() < 0.35:
        sound = recorded(rng, paths, rate)[: int(rng.uniform(0.5, 6) * rate)]
    elif lasting:
        sound = (_handling if rng.random() < 0.65 else _machine)(rng, rate)
    else:
        sound = (_knocks, _rustle, _squeak)[rng.choice(3, p=(0.45, 0.47, 0.08))](rng, rate)
    frame = rate // 10
    loudest = np.pad(sound, (0, -len(sound) % frame)).reshape(-1, frame).std(1).max()
    return (sound / (loudest + 1e-9)).astype(np.float32)


def babble(rng: np.random.Generator, count: int, rate: int) -> np.ndarray:
    """One synthetic talker at unit level: vowels on a wandering pitch, with hisses and pauses."""
    pitch = rng.uniform(90, 280) * 2 ** (0.15 * wander(rng, count, rate / 5))
    pulses = np.diff(np.floor(np.cumsum(pitch) / rate), prepend=0)
    source = signal.lfilter([1], [1, -0.9], pulses + rng.normal(0, 0.005, count))
    sound, start = np.zeros(count), 0
    while start < count:
        piece, kind = source[start : start + int(rng.uniform(0.08, 0.28) * rate)], rng.random()
        if kind < 0.15:
            piece = np.diff(rng.normal(0, 0.1, len(piece) + 1))
        elif kind < 0.9:
            for low, high in ((280, 850), (900, 2300), (2400, 3200)):
                angle, radius = 2 * np.pi * rng.uniform(low, high) / rate, 1 - 300 / rate
                piece = signal.lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], piece)
            piece = unit(piece - piece.mean()) * gain(rng.uniform(-8, 0))
        sound[start : start + len(piece)] = piece * np.hanning(len(piece)) ** 0.5 * (kind < 0.9)
        start += len(piece)
    return unit(sound)


def microphone(rng: np.random.Generator, rate: int, ripple: float = 2.0) -> np.ndarray:
    """An impulse response with an uneven top and little bass."""
    hertz = np.linspace(0, rate / 2, 513)
    corner = np.exp(rng.uniform(np.log(30), np.log(300)))
    shape = curve(rng, hertz, rng.uniform(-1, 1) * ripple, ripple) * hertz**2
    return signal.firwin2(257, hertz, shape / (hertz**2 + corner**2), fs=rate).astype(np.float32)
