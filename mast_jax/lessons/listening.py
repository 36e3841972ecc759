"""One pass over a recording, for its timeline and its loudness."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mast_input.annotations.schemes import TEACHER
from mast_input.errors import InputError
from mast_jax.inference.model import Model
from mast_jax.lessons.talk import Segments
from mast_jax.models.staged import Span
from mast_jax.tasks.base import Windows
from mast_jax.tasks.framewise import smoothing

_STEP = 0.1  # Seconds, for loudness and for a clip model's timeline.
_LEAST_NAMED = 0.5  # Seconds of the teacher in the stretch that names them.


class Heard(NamedTuple):
    prediction: dict[str, Any]  # As `predict` gives it, always with segments.
    decibels: np.ndarray


def _clip_segments(model: Model, windows: Windows) -> list[dict[str, Any]]:
    """Each moment takes the label of the window that holds it nearest its middle."""
    task, seconds = model.task, windows.samples / model.sample_rate
    each = (
        Windows(
            windows.starts[:1],
            np.ones(1),
            task.window,
            {k: v[i : i + 1] for k, v in windows.outputs.items()},
        )
        for i in range(len(windows.starts))
    )
    scores = np.stack([task.clip_scores(one) for one in each])
    middles = (windows.starts + task.window / 2) / task.rate
    times = (np.arange(max(int(seconds / _STEP), 1)) + 0.5) * _STEP
    scores = scores.astype(np.float32)[np.searchsorted((middles[:-1] + middles[1:]) / 2, times)]
    return smoothing.segments(scores.argmax(1), scores, _STEP, seconds, model.labels)


def _check_named(path: str, segments: Segments, teacher: Span) -> None:
    own = [(x["start"], x["end"]) for x in segments if x["label"].casefold() == TEACHER]
    if np.diff(np.reshape(own, (-1, 2)).clip(*teacher)).sum() < _LEAST_NAMED:
        raise InputError(
            f"{path}: no single voice is heard from {teacher.start:g} to {teacher.end:g} s; give"
            " --teacher a few seconds in which the teacher alone speaks"
        )


def listen(model: Model, path: str, track: int = 0, teacher: Span | None = None) -> Heard:
    size, powers = round(_STEP * model.sample_rate), []

    def metered() -> Iterator[np.ndarray]:
        rest = np.zeros(0, np.float32)
        for piece in model.stream(path, track):
            samples = np.concatenate([rest, piece])
            whole = len(samples) // size * size
            powers.append(samples[:whole].reshape(-1, size).var(1))
            rest = samples[whole:]
            yield piece
        if len(rest):
            powers.append(rest.var(keepdims=True))

    recording = model.enrolled(metered(), teacher, path)
    windows = next(model.timeline_runner.run_all(model.variables, [recording]))
    prediction = {"file": path, **model.task.decode(windows)}
    if not model.segment_keys:
        prediction["segments"] = _clip_segments(model, windows)
    if teacher:
        _check_named(path, prediction["segments"], teacher)
    return Heard(prediction, 10 * np.log10(np.concatenate(powers) + 1e-10))
