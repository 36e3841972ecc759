"""Scores `builtin:lesson` on telling the teacher from the students, beside Resemblyzer.

    python benchmarks/teacher.py lessons SPEECH [--split validation] [--peer]
    python benchmarks/teacher.py conversations SPEECH --count 50 [--split validation] [--peer]
    python benchmarks/teacher.py meetings MEETINGS [--peer]

Only moments at which one person talks are scored. "Either" makes the model choose between teacher
and student there. "As reported" takes its segments, in which `group` and `no voice` are errors too.
The peer needs `pip install resemblyzer`, and TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 for the old pickle
in that package. It is told when one person talks, and gets the threshold that is best on the very
recordings that are scored.
"""

import argparse
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from held_out import corpora, meetings, ticks

import mast_jax
from mast_input.annotations.schemes import STUDENT, TEACHER
from mast_input.simulation import classroom
from mast_input.simulation.hesitation import hesitant
from mast_input.simulation.rooms import Room
from mast_input.simulation.scene import TICKS, Labels, Scene, Talker
from mast_input.simulation.script import draw_script
from mast_input.simulation.speech import RATE, converse, runs
from mast_input.simulation.voices import count_voices
from mast_jax.inference.model import Model
from mast_jax.tasks.framewise.smoothing import best_path

_TEACHING = "l", "a", "iq", "ia"
_NAMED = 4  # Seconds that name a speaker in a meeting.
_PEER_RATE, _THRESHOLDS = 1.3, np.arange(0.5, 0.95, 0.01)


class Trial(NamedTuple):
    sound: np.ndarray
    teacher: np.ndarray  # The ticks to score.
    student: np.ndarray
    kind: str
    named: tuple[float, float] | None = None


def discussion(rng: np.random.Generator, seconds: float) -> Labels:
    """A lesson in which students take over a share of the lecture, a few seconds each."""
    script, share = [], rng.uniform(0.2, 0.6)
    for start, end, code in draw_script(rng, seconds):
        while code in _TEACHING and end - start > 10:
            stop = min(start + rng.uniform(2, 12), end - 1)
            script.append((start, stop, "sa" if rng.random() < share else code))
            start = stop
        script.append((start, end, code))
    return script


def lessons(speech: Path, split: str, count: int, minutes: int) -> Iterator[Trial]:
    """In a third the students are as near and as loud as the teacher, and half are discussions."""
    speakers, seconds = corpora(speech, split), 60 * minutes
    for index in range(count):
        rng, near = np.random.default_rng([*split.encode(), index]), index % 3 == 2
        corpus = speakers[index % len(speakers)]
        teacher = corpus[index // len(speakers) % len(corpus)]
        others = [corpus[i] for i in rng.permutation(len(corpus)) if corpus[i] != teacher]
        plan = discussion if index // 6 % 2 else draw_script
        scene, script = classroom.lesson(rng, [teacher, *others[:18]], seconds, (), near, plan)
        alone = count_voices(scene.talkers) == 1
        teaching, asking = (
            alone & ticks([x[:2] for x in script if x[2] in codes], seconds)
            for codes in (_TEACHING, ("sq", "sa"))
        )
        yield Trial(
            scene.record(rng.uniform(-42, -20)), teaching, asking, "near" if near else "far"
        )


def conversations(speech: Path, split: str, count: int) -> Iterator[Trial]:
    """30 s round a table. The first 4 s name a speaker, who goes on in other words and moods."""
    speakers = corpora(speech, split)
    for index in range(count):
        rng = np.random.default_rng([*split.encode(), 0, index])
        corpus = speakers[index % len(speakers)]
        scene, spans = Scene(rng, Room.draw(rng, RATE, small=True), 30), list[list[tuple]]([[], []])
        cast = [corpus[i] for i in rng.permutation(len(corpus))[:4]]
        voices = [hesitant(converse(speaker, rng), rng) for speaker in cast]
        seats = [x / np.linalg.norm(x) for x in (scene.response(0.7, 2.5) for _ in range(5))]
        levels, share = rng.normal(0, 3, len(cast)), rng.uniform(0.3, 0.8)
        scene.speak(Talker(voices[0], seats[0]), 0, _NAMED, levels[0])
        time = _NAMED + rng.uniform(0, 1)
        while time < 30:
            who = 0 if rng.random() < share else int(rng.integers(1, len(cast)))
            end = min(time + 0.5 + rng.exponential(rng.choice([1, 4])), 30)
            talker = Talker(voices[who], seats[who or rng.choice([0, -1])])
            scene.speak(talker, time, end, levels[who] + rng.normal(0, 3))
            spans[bool(who)].append((time, end))
            time = end + rng.exponential(0.6)
        scene.clatter(0, 30, 0.3, -25, -5)
        scene.hum(rng.uniform(-28, -10))
        own, others = (ticks(x, 30) & (scene.talkers > 0) for x in spans)
        yield Trial(scene.record(-35), own, others, cast[0].corpus, (0, _NAMED))


def named_speakers(folder: Path) -> Iterator[Trial]:
    """Each person who talks alone for 4 s on end is named by the first such stretch."""
    for number, (sound, talking) in enumerate(meetings(folder)):
        alone = talking.sum(0) == 1
        for own in talking:
            if starts := [a for a, b in runs(own & alone) if b - a >= _NAMED * TICKS]:
                named = starts[0] / TICKS, starts[0] / TICKS + _NAMED
                rest = alone & ~ticks([named], len(sound) // RATE)
                yield Trial(sound, rest & own, rest & ~own, f"excerpt {number}", named)


def ours(model: Model, trial: Trial) -> dict[str, np.ndarray]:
    """For each way of scoring, (2, ticks) of what is called teacher and student."""
    task, seconds = model.task, len(trial.sound) // RATE
    recording = model.enrolled(iter([trial.sound]), trial.named, None)
    windows = next(model.runner.run_all(model.variables, [recording]))
    segments = task.decode(windows)["segments"]
    reported = [
        ticks([(s["start"], s["end"]) for s in segments if s["label"] == label], seconds)
        for label in (TEACHER, STUDENT)
    ]
    scores = task.log_probabilities(windows)[:, [model.labels.index(x) for x in (TEACHER, STUDENT)]]
    path = best_path(scores, task.values["model.smoothing"] / task.frame_seconds)
    frames = (np.arange(seconds * TICKS) / TICKS / task.frame_seconds).astype(int)
    either = path[frames.clip(max=len(path) - 1)] == np.arange(2)[:, None]
    return {"Ours, either": either, "Ours, as reported": np.array(reported)}


@functools.cache
def _encoder() -> Any:
    from resemblyzer import VoiceEncoder

    return VoiceEncoder("cpu", verbose=False)


def peer(trial: Trial) -> np.ndarray:
    """Each tick's cosine with the named stretch, or else with the voice that is heard most."""
    from resemblyzer import normalize_volume

    sound, scored = normalize_volume(trial.sound, -30), trial.teacher | trial.student
    speech = sound[scored.repeat(RATE // TICKS)]
    rate = 8 if trial.named else _PEER_RATE
    _, parts, places = _encoder().embed_utterance(speech, return_partials=True, rate=rate)
    if trial.named:
        voice = _encoder().embed_utterance(sound[slice(*(int(x * RATE) for x in trial.named))])
    else:
        voice = parts.mean(0)
        for _ in range(5):
            voice = parts[parts @ voice >= np.median(parts @ voice)].mean(0)
    middles = [(place.start + place.stop) / 2 * TICKS / RATE for place in places]
    return np.interp(scored.cumsum(), middles, parts @ voice / np.linalg.norm(voice))


def counts(trial: Trial, calls: np.ndarray) -> np.ndarray:
    """Ticks that are truly the teacher's or a student's: in all, called teacher, called student."""
    truth = trial.teacher, trial.student
    return np.array([[own.sum(), *(own & calls).sum(1)] for own in truth])


def recalls(tables: np.ndarray) -> np.ndarray:
    total = tables.sum(0)
    return total[:, 1:].diagonal() / total[:, 0].clip(1)


def report(name: str, tables: np.ndarray, kinds: Sequence[str]) -> None:
    total = tables.sum(1)
    misses = np.abs(total[:, 1] / total[:, 1:].sum(1).clip(1) - tables[:, 0, 0] / total[:, 0])
    for kind in "all", *sorted(set(kinds)):
        rows = np.array([kind in ("all", own) for own in kinds])
        teacher, student = found = recalls(tables[rows])
        seconds = tables[rows, :, 0].sum(0) / TICKS
        print(
            f"{name}, {kind}: balanced accuracy {found.mean():.1%} (teacher {teacher:.1%} of"
            f" {seconds[0]:.0f} s, student {student:.1%} of {seconds[1]:.0f} s); the share is"
            f" {100 * misses[rows].mean():.1f} points off, {100 * misses[rows].max():.1f} at most"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("lessons", "conversations", "meetings"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="builtin:lesson")
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--count", type=int, default=24)
    parser.add_argument("--minutes", type=int, default=5)
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    model, kinds, tables, sweeps = mast_jax.load(options.model), [], {}, []
    trials = named_speakers(options.folder)
    if options.kind == "lessons":
        trials = lessons(options.folder, options.split, options.count, options.minutes)
    elif options.kind == "conversations":
        trials = conversations(options.folder, options.split, options.count)
    for trial in trials:
        kinds.append(trial.kind)
        for name, calls in ours(model, trial).items():
            tables.setdefault(name, []).append(counts(trial, calls))
        if options.peer:
            above = peer(trial) >= _THRESHOLDS[:, None]
            sweeps.append([counts(trial, np.array([row, ~row])) for row in above])
    if sweeps:
        tables["Resemblyzer"] = max(np.swapaxes(sweeps, 0, 1), key=lambda x: recalls(x).mean())
    shares = [table[0, 0] / table[:, 0].sum() for table in tables["Ours, either"]]
    print(f"True shares: {min(shares):.0%} to {max(shares):.0%}, mean {np.mean(shares):.0%}")
    for name, found in tables.items():
        report(name, np.array(found), kinds)


if __name__ == "__main__":
    main()
