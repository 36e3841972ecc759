"""Scores a bundled model on crowds, echoes and sounds that are no talk. It trained on none of them.

    python benchmarks/room_sounds.py DATA [--model builtin:lesson] [--split validation]

DATA holds `speech`, `esc50` in its official layout, `notes/instruments/audio/INSTRUMENT` and
`crowd`. Settings are chosen with `--split validation`, which has other speakers, clips and
instruments, and no real crowd.
"""

import argparse
import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from held_out import called, corpora

import mast_jax
from mast_input import audio
from mast_input.annotations.schemes import GROUP, MULTIPLE, NO_VOICE
from mast_input.simulation.noises import gain, unit
from mast_input.simulation.rooms import Room
from mast_input.simulation.scene import TICKS, Scene, Talker
from mast_input.simulation.speech import RATE, Speaker, converse
from mast_input.simulation.voices import count_voices
from mast_jax.inference.model import Model

INSTRUMENTS = {
    "validation": ("clarinet", "contrabass", "french-horn", "harp"),
    "test": ("flute", "guitar-nylon", "trombone", "violin"),
}
FOLDS = {"validation": "12", "test": "345"}  # Of ESC-50, for classes that never train.
Corpora = Sequence[Sequence[Speaker]]
Marked = list[tuple[np.ndarray, np.ndarray]]  # Sounds, each with the ticks to score.


def _scene(rng: np.random.Generator, seconds: float) -> Scene:
    return Scene(rng, Room.draw(rng, RATE), seconds)


def _recorded(scene: Scene) -> np.ndarray:
    scene.hum(scene.rng.uniform(-40, -25))
    return scene.record(-30)


def crowds(rng: np.random.Generator, speakers: Corpora, size: int) -> Iterator[np.ndarray]:
    """Everyone has a place of their own in a classroom, and talks throughout."""
    everyone = [speaker for corpus in speakers for speaker in corpus]
    for _ in range(4):
        scene = _scene(rng, 21)
        for index in np.resize(rng.permutation(len(everyone)), size):
            scene.speak(scene.talker(everyone[index], 1.5, 12), 0, 21, rng.normal(-5, 3))
        yield _recorded(scene)[RATE:]


def talks(rng: np.random.Generator, speakers: Corpora) -> Iterator[np.ndarray]:
    for index in range(20):
        scene, corpus = _scene(rng, 20), speakers[index % len(speakers)]
        scene.speak(scene.talker(corpus[index // len(speakers)], 0.5, 4), 0, 20, 0)
        yield _recorded(scene)


def meeting(
    rng: np.random.Generator, speakers: Corpora, noise: float, rest: float
) -> tuple[np.ndarray, np.ndarray]:
    """30 s of remarks and turns, `noise` dB over a small room's, and the talkers at each tick."""
    scene, time = Scene(rng, Room.draw(rng, RATE, small=True), 30), rng.exponential(rest)
    corpus, people = speakers[rng.integers(len(speakers))], []
    for index in rng.permutation(len(corpus))[:3]:
        seat = scene.response(0.7, 3)
        people.append(Talker(converse(corpus[index], rng), seat / np.linalg.norm(seat)))
    while time < 30:
        end = min(time + 0.4 + rng.exponential(rng.choice([0.4, 5])), 30)
        scene.speak(people[rng.integers(3)], time, end, rng.normal(0, 3))
        time = end + rng.exponential(rest)
    scene.clatter(0, 30, 0.3, -noise, 0)
    scene.hum(-noise)
    return scene.record(-40), scene.talkers


def meetings(rng: np.random.Generator, speakers: Corpora) -> Iterator[tuple[str, Marked, bool]]:
    """Titles, the ticks that each is about, and whether it is about group talk."""
    for noise in 6, 15:
        heard = [meeting(rng, speakers, noise, 2.5) for _ in range(16)]
        kinds = [(sound, count_voices(talkers)) for sound, talkers in heard]
        yield f"Talk {noise} dB over the noise is a voice", [(x, n > 0) for x, n in kinds], False
        yield "Its pauses are a voice", [(x, n == 0) for x, n in kinds], False
    heard, mixed = [meeting(rng, speakers, 20, 0.5) for _ in range(10)], []
    for _ in range(16):
        sounds, talkers = zip(*(heard[i] for i in rng.permutation(len(heard))[:3]), strict=True)
        mixed.append((sum(x * gain(rng.normal(0, 5)) for x in sounds), sum(talkers) >= 3))
    yield "Three unequal talkers are group talk", mixed, True


def echoed(sound: np.ndarray, seconds: float, level: float) -> np.ndarray:
    return sound + np.pad(sound, (round(seconds * RATE), 0))[: len(sound)] * gain(level)


def in_rooms(rng: np.random.Generator, clips: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Four at a time, without their digital silence, and as loud as a voice."""
    for first in range(0, len(clips), 4):
        sound = np.concatenate([unit(np.trim_zeros(x)) for x in clips[first : first + 4]])
        scene = _scene(rng, len(sound) // RATE + 1)
        scene.play(sound, scene.response(1, 6), 0, 0)
        yield _recorded(scene)


def other_sounds(data: Path, split: str) -> Iterator[tuple[str, list[np.ndarray]]]:
    for name in INSTRUMENTS[split]:
        notes = sorted((data / "notes/instruments/audio" / name).iterdir())
        yield name, [audio.decode(path, RATE) for path in notes]
    with (data / "esc50/meta/esc50.csv").open() as table:
        rows = list(csv.DictReader(table))
    kinds = dict.fromkeys(("coughing", "clapping", "laughing"), FOLDS[split])
    for name, folds in (kinds | ({"dog": "5"} if split == "test" else {})).items():
        own = (x["filename"] for x in rows if x["category"] == name and x["fold"] in folds)
        yield name, [audio.decode(data / "esc50/audio" / file, RATE) for file in own]


def share(model: Model, sounds: Iterable[np.ndarray], labels: set[str]) -> str:
    whole = (np.pad(sound, (0, -len(sound) % RATE)) for sound in sounds)
    return f"{np.concatenate([called(model, sound, labels) for sound in whole]).mean():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", nargs="+", default=["builtin:voices", "builtin:lesson"])
    parser.add_argument("--split", choices=list(FOLDS), default="test")
    options = parser.parse_args()
    models, data, split = list(map(mast_jax.load, options.model)), options.data, options.split
    speakers, rng = corpora(data / "speech", split), np.random.default_rng(list(split.encode()))
    group = {MULTIPLE, GROUP}
    voice = {label for model in models for label in model.labels} - {NO_VOICE}

    def row(title: str, sounds: Iterable[np.ndarray], labels: set[str]) -> None:
        sounds = list(sounds)
        shares = " | ".join(share(model, sounds, labels) for model in models)
        print(f"| {title} | {sum(map(len, sounds)) / RATE:.0f} s | {shares} |", flush=True)

    for size in 8, 15, 30, 60:
        row(f"A crowd of {size} is group talk", crowds(rng, speakers, size), group)
    plain = list(talks(rng, speakers))
    row("One talker is group talk", plain, group)
    for seconds, level in (0.3, -12), (0.15, -6), (0.5, -12):
        title = f"With an echo of {seconds} s at {level} dB"
        row(title, (echoed(sound, seconds, level) for sound in plain), group)
    for name, clips in other_sounds(data, split):
        row(f"{name} is a voice, as recorded", clips, voice)
        row(f"{name} is a voice, in rooms", in_rooms(rng, clips), voice)
    for title, marked, several in meetings(np.random.default_rng(len(split)), speakers):
        labels = group if several else voice
        hits = [np.concatenate([called(x, s, labels)[own] for s, own in marked]) for x in models]
        shares = " | ".join(f"{x.mean():.1%}" for x in hits)
        print(f"| {title} | {len(hits[0]) / TICKS:.0f} s | {shares} |", flush=True)
    for path in sorted(data.glob("crowd/*.opus")) if split == "test" else ():
        talk = path.name.startswith("crowd")
        title = f"{path.name} is {'group talk' if talk else 'a voice'}"
        row(title, [audio.decode(path, RATE)], group if talk else voice)


if __name__ == "__main__":
    main()
