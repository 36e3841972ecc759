"""A recording in the making: people who talk in a room, over its noise."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import signal

from mast_input.audio import resample
from mast_input.simulation import noises
from mast_input.simulation.noises import gain
from mast_input.simulation.rooms import Room, add, reverberate
from mast_input.simulation.speech import RATE, Speaker, talk

TICKS = 100  # A second's entries in `Scene.talkers`.
Labels = list[tuple[float, float, str]]


class Talker(NamedTuple):
    phrases: Iterator[np.ndarray]
    response: np.ndarray


class Scene:
    """Levels are in dB from a normal voice 1 m away. `talkers` counts who speaks at each tick."""

    def __init__(
        self, rng: np.random.Generator, room: Room, seconds: float, noise: Sequence[str] = ()
    ) -> None:
        self.rng, self.room, self.noise = rng, room, noise
        self.mix = np.zeros((round(seconds * room.rate), len(room.microphones)), np.float32)
        self.talkers = np.zeros(round(seconds * TICKS), np.int16)
        self.far = [self.response(1.5, 12) for _ in range(3)]

    def response(self, nearest: float, farthest: float) -> np.ndarray:
        return self.room.response(self.rng, self.room.place(self.rng, nearest, farthest))

    def talker(self, speaker: Speaker, nearest: float, farthest: float) -> Talker:
        return Talker(talk(speaker, self.rng), self.response(nearest, farthest))

    def play(self, sound: np.ndarray, response: np.ndarray, start: float, level: float) -> None:
        add(self.mix, reverberate(sound, response * gain(level)), round(start * self.room.rate))

    def speak(
        self, talker: Talker, start: float, end: float, level: float, pause: float = 0.35
    ) -> None:
        """Phrases from `start` to `end`, typically `pause` seconds apart."""
        dry, position = np.zeros(max(round((end - start) * RATE), 0), np.float32), 0
        tick, spoken = RATE // TICKS, np.zeros(len(dry) * TICKS // RATE + 1, bool)
        last = -RATE
        while position < len(dry) - RATE // 5:
            phrase = next(talker.phrases)[: len(dry) - position] * gain(self.rng.normal(0, 2))
            phrase[-2 * tick :] *= np.linspace(1, 0, len(phrase[-2 * tick :]), dtype=np.float32)
            add(dry, phrase, position)
            # As in transcripts, a pause under a second is part of the turn.
            since = last if position - last < RATE else position
            last = position + len(phrase)
            spoken[since // tick : last // tick] = True
            position = last + int(RATE * min(pause * np.exp(self.rng.normal(0, 0.8)), 8 * pause))
        if position:
            self.play(resample(dry, RATE, self.room.rate), talker.response, start, level)
            add(self.talkers, spoken, round(start * TICKS))

    def chat(
        self, group: Sequence[Talker], start: float, end: float, level: float, rest: float
    ) -> None:
        """A group's members take turns, resting `rest` seconds between them on average."""
        rng, time = self.rng, start + self.rng.exponential(rest)
        while time < end:
            stop = min(time + 1 + rng.exponential(5), end)
            talker = group[int(rng.integers(len(group)))]
            self.speak(talker, time, stop, level + rng.normal(0, 3), 0.3)
            time = stop + rng.exponential(rest)

    def clatter(
        self,
        start: float,
        end: float,
        per_second: float,
        low: float,
        high: float,
        lasting: bool = False,
    ) -> None:
        """Passing noises at levels from `low` to `high`."""
        rng = self.rng
        for time in rng.uniform(start, end, rng.poisson(per_second * (end - start))):
            sound = noises.event(rng, self.noise, self.room.rate, lasting)
            dry = lasting and rng.random() < 0.6
            self.play(
                sound,
                np.ones_like(self.mix[:1]) if dry else self.far[rng.integers(3)],
                time,
                rng.uniform(low, high),
            )

    def hum(self, level: float) -> np.ndarray:
        """Adds and returns steady noise throughout, unlike at each microphone."""
        rng, rate = self.rng, self.room.rate
        noise = np.stack([noises.steady(rng, len(x), rate) * gain(level) for x in self.mix.T], 1)
        if self.noise and rng.random() < 0.3:
            bed = np.resize(noises.recorded(rng, self.noise, rate), len(self.mix))
            noise += bed[:, None] * gain(level + rng.uniform(-10, 3))
        self.mix += noise
        return noise

    def record(self, level: float, ripple: float = 2.0) -> np.ndarray:
        """The mix through a microphone, with a normal voice at `level` dB of full scale."""
        response = noises.microphone(self.rng, self.room.rate, ripple) * gain(level)
        sound = signal.oaconvolve(self.mix, response[:, None], "same", axes=0).clip(-1, 1)
        return sound[:, 0] if sound.shape[1] == 1 else sound
