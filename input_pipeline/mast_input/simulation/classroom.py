"""A whole lesson, with the activities of the classroom paper."""

from collections.abc import Callable, Sequence

import numpy as np

from mast_input.simulation.rooms import Room
from mast_input.simulation.scene import Labels, Scene
from mast_input.simulation.script import draw_script
from mast_input.simulation.speech import RATE, Speaker


def lesson(
    rng: np.random.Generator,
    cast: Sequence[Speaker],
    seconds: float,
    noise: Sequence[str],
    near: bool = False,
    plan: Callable[[np.random.Generator, float], Labels] = draw_script,
) -> tuple[Scene, Labels]:
    """The first speaker teaches, by the microphone. `near` pupils are as close and as loud."""
    scene = Scene(rng, Room.draw(rng, RATE), seconds, noise)
    teacher = scene.talker(cast[0], 0.5, 2.5)
    pacing = [teacher._replace(response=scene.response(0.5, 3)) for _ in range(3)]
    pupils = [scene.talker(speaker, *((0.5, 3) if near else (2.5, 12))) for speaker in cast[1:]]
    count = min(int(rng.integers(4, 9)), len(pupils))
    groups = [pupils[i::count] for i in range(count)]
    script, voice = plan(rng, seconds), rng.uniform(0, 5)
    for start, end, code in script:
        breath = min(rng.uniform(0.05, 0.5), (end - start) / 5)
        if code in ("l", "a", "iq", "ia"):
            for time in np.arange(start + breath, end, 25.0):
                talker = (teacher, *pacing)[rng.integers(4)]
                scene.speak(talker, time, min(time + 25, end), voice + rng.normal(0, 1.5), 0.45)
        elif code in ("sq", "sa"):
            pupil = pupils[rng.integers(len(pupils))]
            scene.speak(pupil, start + breath, end, rng.normal(voice if near else -3, 3))
        elif code == "g":
            for group in groups:
                scene.chat(group, start, end + rng.uniform(-1, 2), -5, 0.7)
            scene.chat([teacher._replace(response=pupils[0].response)], start, end, -2, 30)
        elif code == "o":
            for group in groups[: rng.integers(1, 5)]:
                scene.chat(group, start, end, -8, 5)
        busy = {"o": (0.9, -5), "g": (0.2, -10)}.get(code, (0.06, -14))
        scene.clatter(start, end, busy[0], -28, busy[1])
    scene.hum(rng.uniform(-38, -17))
    return scene, script


def activities(
    rng: np.random.Generator, cast: Sequence[Speaker], seconds: float, noise: Sequence[str]
) -> tuple[np.ndarray, Labels]:
    """A recording of a lesson, labelled with the nine activity codes."""
    scene, script = lesson(rng, cast, seconds, noise)
    return scene.record(rng.uniform(-42, -20)), script
