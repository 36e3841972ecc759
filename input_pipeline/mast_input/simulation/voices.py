"""Quickly changing scenes, in a wide range of conditions, that train the bundled models."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import signal

from mast_input.annotations.schemes import GROUP, MULTIPLE, NO_VOICE, SINGLE, STUDENT, TEACHER
from mast_input.simulation import devices
from mast_input.simulation.crowds import Crowd
from mast_input.simulation.hesitation import hesitant
from mast_input.simulation.interruptions import interruption, music
from mast_input.simulation.noises import gain, unit
from mast_input.simulation.rooms import Room, add
from mast_input.simulation.scene import TICKS, Labels, Scene, Talker
from mast_input.simulation.speech import RATE, Speaker, converse, runs, talk

_PEOPLE = 8


def count_voices(talkers: np.ndarray) -> np.ndarray:
    """0, 1 or 2 for several. Pauses under a second are talk, and a brief overlap is no chorus."""
    kinds = np.zeros(len(talkers), int)
    for start, end in runs(talkers > 0, TICKS):
        kinds[start:end] = 1
    for start, end in runs(talkers > 1, TICKS):
        kinds[start:end] = 2 if end - start >= 0.7 * TICKS else 1
    return kinds


def _labels(kinds: np.ndarray, names: Sequence[str]) -> Labels:
    edges = np.flatnonzero(np.diff(kinds, prepend=-1, append=-1))
    return [(a / TICKS, b / TICKS, names[kinds[a]]) for a, b in itertools.pairwise(edges)]


class _Gathering(Scene):
    """Its stretches take a start and an end. With a `teacher`, the first person talks more."""

    def __init__(
        self,
        rng: np.random.Generator,
        cast: Sequence[Speaker],
        seconds: float,
        noise: Sequence[str],
        teacher: bool,
    ) -> None:
        super().__init__(rng, Room.draw(rng, RATE, small=rng.random() < 0.55), seconds, noise)
        self._cast, self._seconds, self._teacher = cast, seconds, teacher
        self._crowd: Crowd | None = None
        self._floor = rng.uniform(-50, -12)
        self.teaching = np.zeros(len(self.talkers), bool)
        farthest = np.exp(rng.uniform(np.log(0.15 + teacher), np.log(10)))
        self._seats = [self._seat(farthest) for _ in range(_PEOPLE)]
        if rng.random() < 0.25:
            echoing = 1 if rng.random() < 0.3 else _PEOPLE
            self._seats[:echoing] = [devices.amplified(rng, x, RATE) for x in self._seats[:echoing]]
        self._phrases = [talk(x, rng) for x in cast[:_PEOPLE]]
        if teacher or rng.random() < 0.65:
            self._phrases = [hesitant(converse(x, rng), rng) for x in cast[:_PEOPLE]]
        self._levels = rng.normal(0, rng.uniform(1, 7), _PEOPLE)
        self._odds, self._pacing = np.ones(_PEOPLE), self._seats[:1]
        if teacher:
            self._odds[0], self._odds[rng.integers(3, _PEOPLE + 3) :] = rng.uniform(2, 8), 1e-9
            nearer = rng.random() < 0.4
            self._levels[0] += nearer * rng.uniform(0, 6)
            reach = farthest / (1 + 2 * nearer)
            self._pacing = [self._seat(reach) for _ in range(rng.choice([0, 3]))] or self._pacing

    def _seat(self, farthest: float) -> np.ndarray:
        """A response at unit level. Worn microphones hear far less of the room."""
        response = self.response(farthest / 4, farthest)
        response[100:] *= 0.15 if farthest < 0.5 else 1
        return response / np.linalg.norm(response)

    def _order(self) -> np.ndarray:
        return self.rng.choice(_PEOPLE, _PEOPLE, False, self._odds / self._odds.sum())

    def _say(self, who: int, start: float, end: float, pause: float) -> None:
        rng, before = self.rng, self.talkers.copy()
        seat = self._seats[who] if who else self._pacing[rng.integers(len(self._pacing))]
        level = self._levels[who] + rng.normal(0, 2)
        self.speak(Talker(self._phrases[who], seat), start, min(end, self._seconds), level, pause)
        self.teaching[self.talkers > before] = not who

    def _chatter(self, start: float, end: float, level: float) -> None:
        self._crowd = self._crowd or Crowd(self.rng, self._cast[1:], self.far)
        size = int(np.exp(self.rng.uniform(np.log(6), np.log(70))))
        add(self.mix, self._crowd.sound(end - start, size) * gain(level), round(start * RATE))

    def _sound(self, sound: np.ndarray, start: float, level: float) -> None:
        dry = self.rng.random() < 0.35
        seat = self._seats[self.rng.integers(_PEOPLE)]
        self.play(sound, np.ones_like(seat[:1]) if dry else seat, start, level)

    def quiet(self, start: float, end: float) -> None:
        pass

    def interrupted(self, start: float, end: float) -> None:
        self._sound(interruption(self.rng, end - start, self.noise), start, self.rng.uniform(-8, 8))

    def monologue(self, start: float, end: float) -> None:
        who, behind = self._order()[0], self.rng.random()
        self._say(who, start, end, float(self.rng.choice([0.2, 0.4, 0.9])))
        if behind < 0.1:
            level = self._levels[who] + self.rng.uniform(-22, -5)
            self._sound(interruption(self.rng, end - start, self.noise), start, level)
        elif behind < 0.16:  # A class that has nearly settled.
            self._chatter(start, end, self._levels[who] + self.rng.uniform(-28, -18))

    def dialogue(self, start: float, end: float) -> None:
        """Turns, some a single word, with gaps or slight overlaps."""
        rng, order = self.rng, self._order()
        while start < end:
            stop = min(start + 0.3 + rng.exponential(rng.choice([0.4, 2.5])), end)
            self._say(order[rng.integers(3)], start, stop, 0.35)
            start = stop + (rng.exponential(1.5) if rng.random() < 0.6 else rng.uniform(-0.2, 0.3))

    def chorus(self, start: float, end: float) -> None:
        rng = self.rng
        for who in self._order()[: rng.choice([2, 3, 4, 8], p=(0.27, 0.32, 0.31, 0.1))]:
            self._say(who, min(start + rng.exponential(0.3), end), end, rng.uniform(0.15, 0.7))

    def crowded(self, start: float, end: float) -> None:
        """Perhaps with music, or with somebody who is nearer than the rest."""
        rng = self.rng
        self._chatter(start, end, level := rng.uniform(max(self._floor + 6, -12), 8))
        self.talkers[round(start * TICKS) : round(end * TICKS)] += 2
        self.clatter(start, end, float(rng.choice([0, 0.3, 1])), level - 15, level + 3)
        if rng.random() < 0.15:
            tune = unit(music(rng, int((end - start) * RATE) + 1, self.noise))
            self._sound(tune, start, level + rng.uniform(-15, -3))
        if rng.random() < 0.3 and self._levels[who := self._order()[0]] < level + 5:
            self._say(who, start, end, 0.9)

    def _murmur(self, noise: np.ndarray) -> None:
        """Talk outside the room, which barely rises above its `noise` and counts as no voice."""
        rng, inside = self.rng, self.talkers.copy()
        band = signal.butter(2, (300, 3400), "bandpass", fs=RATE, output="sos")
        floor = 20 * np.log10(signal.sosfilt(band, noise[: 10 * RATE, 0]).std())
        pairs = zip(self._cast[-2:], self.far, strict=False)
        people = [Talker(talk(who, rng), seat / np.linalg.norm(seat)) for who, seat in pairs]
        level = min(floor + rng.uniform(-9, 6), -20)
        self.chat(people, 0, self._seconds, level, int(rng.choice([1, 5])))
        self.talkers = inside

    def recording(self) -> np.ndarray:
        rng, seconds, floor, time = self.rng, self._seconds, self._floor, 0.0
        kinds = self.quiet, self.interrupted, self.crowded
        kinds += self.monologue, self.dialogue, self.chorus  # type: ignore[assignment]
        weights = np.array([1.8, 2, 0.8, 5, 5, 1.2] if self._teacher else [2, 2, 1, 2.6, 3, 3.2])
        if lasting := rng.random() < (0.1 if self._teacher else 0.25):
            weights[rng.integers(3)] = 40
        odds = rng.dirichlet(weights)
        while time < seconds:
            end = min(time + rng.uniform(2, 30 if lasting else 12), seconds)
            kinds[rng.choice(len(kinds), p=odds)](time, end)
            time = end
        loudest = rng.uniform(floor + 5, 5)
        self.clatter(0, seconds, float(rng.choice([0.05, 0.3, 0.8])), floor, loudest)
        often = float(rng.choice([0, 0.06, 0.2]))
        self.clatter(0, seconds, often, floor + 5, rng.uniform(-5, 12), True)
        hum = self.hum(floor)
        if rng.random() < 0.55:
            self._murmur(hum)
        sound = devices.phone(rng, self.record(rng.uniform(-66, -20), ripple=3.5), RATE, 0.15)
        if rng.random() < 0.1:  # A muted microphone.
            start, end = np.sort(rng.integers(0, len(self.talkers), 2))
            end = min(end, start + 15 * TICKS)
            sound[start * RATE // TICKS : end * RATE // TICKS], self.talkers[start:end] = 0, 0
        return sound


def voices(
    rng: np.random.Generator, cast: Sequence[Speaker], seconds: float, noise: Sequence[str]
) -> tuple[np.ndarray, Labels]:
    """Labelled by how many people talk."""
    scene = _Gathering(rng, cast, seconds, noise, teacher=False)
    return scene.recording(), _labels(count_voices(scene.talkers), (NO_VOICE, SINGLE, MULTIPLE))


def roles(
    rng: np.random.Generator, cast: Sequence[Speaker], seconds: float, noise: Sequence[str]
) -> tuple[np.ndarray, Labels]:
    """Labelled by who talks. The first speaker teaches, and more often than not sits no nearer."""
    scene = _Gathering(rng, cast, seconds, noise, teacher=True)
    sound, kinds = scene.recording(), count_voices(scene.talkers)
    last_heard = np.maximum.accumulate(np.arange(len(kinds)) * (scene.talkers > 0))
    kinds[(kinds == 1) & scene.teaching[last_heard]] = 3
    return sound, _labels(kinds, (NO_VOICE, STUDENT, GROUP, TEACHER))
