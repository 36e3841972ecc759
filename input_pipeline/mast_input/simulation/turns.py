"""Scenes that teach who is speaking."""

import itertools
from collections.abc import Sequence

import numpy as np

from mast_input.simulation import devices
from mast_input.simulation.rooms import Room
from mast_input.simulation.scene import Labels, Scene, Talker
from mast_input.simulation.speech import RATE, Speaker, converse

_PACES = (0.83, 0.91, 1.0, 1.1, 1.21)


def speakers(
    rng: np.random.Generator, cast: Sequence[Speaker], seconds: float, noise: Sequence[str]
) -> tuple[np.ndarray, Labels]:
    """Short turns, labelled by speaker. Nobody keeps a seat, so only the voice tells them apart."""
    scene = Scene(rng, Room.draw(rng, RATE, small=rng.random() < 0.6), seconds, noise)
    seats = [scene.response(0.3, farthest) for farthest in (1, 2, 3, 6)]
    seats = [seat / np.linalg.norm(seat) for seat in seats]
    if rng.random() < 0.1:
        seats[0] = devices.amplified(rng, seats[0], RATE)
    people, labels, time = [], [], 0.0
    for speaker in dict.fromkeys(cast[:12]):
        phrases = converse(speaker, rng, pace := float(rng.choice(_PACES)))
        people.append((f"{speaker.title} at {pace}", phrases))
    for name, phrases in itertools.cycle(people):
        if (end := min(time + rng.uniform(1.2, 3.5), seconds)) < time + 0.5:
            break
        talker = Talker(phrases, seats[rng.integers(len(seats))])
        scene.speak(talker, time, end, rng.normal(0, 4), 0.08)
        labels.append((time, end, name))
        time = end + rng.exponential(0.1)
    floor = rng.uniform(-35, -7)
    scene.clatter(0, seconds, 0.2, floor, 0)
    scene.hum(floor)
    return devices.phone(rng, scene.record(rng.uniform(-50, -22), 2.5), RATE, 0.1), labels
