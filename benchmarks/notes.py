"""Scores and times a note model beside Spotify's Basic Pitch.

    python benchmarks/notes.py split SINGING PARTS
    python benchmarks/notes.py singing PARTS --peer PYTHON [--models MODEL...]
    python benchmarks/notes.py speed PARTS --peer PYTHON
    python benchmarks/notes.py instruments EXERCISES
    python benchmarks/notes.py speech FOLDER

`split` deals the recordings in turn to PARTS/tuning and PARTS/held_out. `singing` chooses Basic
Pitch's settings on the first, and scores everyone on the second with mir_eval. PYTHON has
basic-pitch and onnxruntime. `instruments` takes exercises from `simulate music --labels pitch`.
`speech` counts the notes in up to 200 files that should have none.
"""

import argparse
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mast_jax
from mast_input import audio
from mast_input.annotations.pitches import to_hertz
from mast_input.simulation.corpus import sounds_in
from mast_jax import runtime

GRID = list(itertools.product((0.5, 0.65, 0.8), (0.3, 0.45), (80, 128)))  # Onset, frame and ms.
DEFAULTS = [(0.5, 0.3, 128)]


def split(options: argparse.Namespace) -> None:
    for path, part in zip(sounds_in(options.data), itertools.cycle(("tuning", "held_out"))):
        (folder := Path(options.out, part)).mkdir(parents=True, exist_ok=True)
        for file in Path(path), Path(path).with_suffix(".txt"):
            (folder / file.name).symlink_to(file.absolute())


def scores(found: Sequence[Any], paths: Sequence[str]) -> np.ndarray:
    """mir_eval's mean F1 by onset, by onset and pitch, and with the end too."""
    from mir_eval import transcription

    rows = []
    for notes, path in zip(found, paths, strict=True):
        true, notes = (
            np.loadtxt(Path(path).with_suffix(".txt"), ndmin=2),
            np.reshape(notes, (-1, 3)),
        )
        both = true[:, :2], to_hertz(true[:, 2]), notes[:, :2], to_hertz(notes[:, 2])
        pitched = (
            transcription.precision_recall_f1_overlap(*both, offset_ratio=x) for x in (None, 0.2)
        )
        rows.append([x[2] for x in (transcription.onset_precision_recall_f1(*both[::2]), *pitched)])
    return np.mean(rows, 0)


def transcribe(model: Any, paths: Sequence[str]) -> list[list[tuple[float, float, float]]]:
    return [
        [(note["start"], note["end"], note["pitch"]) for note in result["segments"]]
        for result in model.predict_files(paths)
    ]


def start_peer(python: str) -> Callable[..., Any]:
    command = [python, str(Path(__file__).with_name("peer_notes.py"))]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    peer = subprocess.Popen(command, text=True, **pipes)

    def ask(paths: Sequence[str], settings: Sequence[Any]) -> Any:
        print(json.dumps([paths, settings]), file=peer.stdin, flush=True)
        return json.loads(peer.stdout.readline())

    return ask


def singing(options: argparse.Namespace) -> None:
    tuning, held_out = (sounds_in(f"{options.data}/{part}") for part in ("tuning", "held_out"))
    peer = start_peer(options.peer)

    def peers(found: Any, paths: Sequence[str], setting: int, bent: bool) -> np.ndarray:
        return scores([[(*x[:2], x[2 + bent]) for x in own[setting]] for own in found], paths)

    found = peer(tuning, GRID)
    choices = itertools.product(range(len(GRID)), (False, True))
    best, bent = max(choices, key=lambda choice: peers(found, tuning, *choice)[1:].sum())
    found = peer(held_out, [*DEFAULTS, GRID[best]])
    print("Basic Pitch, as it comes:", peers(found, held_out, 0, False).round(3))
    print(f"Basic Pitch, {GRID[best]}, bends {bent}:", peers(found, held_out, 1, bent).round(3))
    for name in options.models:
        print(f"{name}:", scores(transcribe(mast_jax.load(name), held_out), held_out).round(3))


def speed(options: argparse.Namespace) -> None:
    """The fastest of a few turns. A whole process finds what it compiles in its disk cache."""
    paths, name = sorted(sounds_in(options.data), key=audio.duration), options.models[0]
    one, model, peer = [paths[len(paths) // 2]], mast_jax.load(name), start_peer(options.peer)

    def processes(files: Sequence[str]) -> tuple[Callable[[], object], ...]:
        ours = [sys.executable, "-m", "mast_jax.main", "predict", name, *files, "--format", "json"]
        theirs = [options.peer, str(Path(__file__).with_name("peer_notes.py"))]
        run: Any = {"capture_output": True, "check": True, "text": True}
        return (
            lambda: subprocess.run(ours, **run),
            lambda: subprocess.run(theirs, input=json.dumps([files, DEFAULTS]), **run),
        )

    cases = {
        "One recording, loaded": (5, lambda: model.predict(one[0]), lambda: peer(one, DEFAULTS)),
        "One recording, whole process": (4, *processes(one)),
        f"All {len(paths)}, whole process": (1, *processes(paths)),
    }
    print(f"The one recording lasts {audio.duration(one[0]):.0f} s")
    for case, (turns, *jobs) in cases.items():
        seconds = []
        for job in jobs * turns:
            start = time.perf_counter()
            job()
            seconds.append(time.perf_counter() - start)
        ours, theirs = np.reshape(seconds, (-1, 2)).min(0)
        print(f"{case}: {ours:.2f} s, and Basic Pitch {theirs:.2f} s: {theirs / ours:.1f} times")


def instruments(options: argparse.Namespace) -> None:
    """The detection task's event F1, by pitch class and within 200 ms."""
    from music import event_f1

    paths = sounds_in(f"{options.data}/{options.split}")
    for name in options.models:
        found = transcribe(mast_jax.load(name), paths)
        classes = [[(start, end, round(pitch) % 12) for start, end, pitch in own] for own in found]
        print(f"{name}: {event_f1(classes, list(map(Path, paths))):.3f} on {len(paths)} exercises")


def speech(options: argparse.Namespace) -> None:
    paths = sounds_in(options.data)
    paths = paths[:: -(-len(paths) // 200)]
    minutes = sum(map(audio.duration, paths)) / 60
    for name in options.models:
        count = sum(map(len, transcribe(mast_jax.load(name), paths)))
        print(f"{name}: {count} notes in {minutes:.1f} minutes, {count / minutes:.1f} a minute")
    if options.peer:
        count = sum(len(own[0]) for own in start_peer(options.peer)(paths, DEFAULTS))
        print(f"Basic Pitch: {count / minutes:.1f} a minute")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (split, singing, speed, instruments, speech)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data")
    parser.add_argument("out", nargs="?")
    parser.add_argument("--models", nargs="+", default=["builtin:notes"])
    parser.add_argument("--peer", help="the Python of an environment with Basic Pitch")
    parser.add_argument("--split", default="test", help="of the exercises")
    arguments = parser.parse_args()
    runtime.configure_process()
    parts[arguments.part](arguments)
