"""What the benchmarks of the bundled lesson models share: unheard speakers, and marking time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mast_input import audio
from mast_input.annotations import read_annotations
from mast_input.simulation.corpus import apportion
from mast_input.simulation.scene import TICKS
from mast_input.simulation.speech import RATE, Speaker, find_speakers
from mast_jax.inference.model import Model


def corpora(speech: Path, split: str) -> list[list[Speaker]]:
    """Each corpus's speakers in that split, as `simulate lessons` deals them with seed 0."""
    everyone = find_speakers(str(speech))
    names = sorted({speaker.corpus for speaker in everyone})
    return [apportion([x for x in everyone if x.corpus == name], 0)[split] for name in names]


def ticks(spans: Iterable[Sequence[float]], seconds: int) -> np.ndarray:
    marked = np.zeros(seconds * TICKS, bool)
    for start, end, *_ in spans:
        marked[round(start * TICKS) : round(end * TICKS)] = True
    return marked


def called(model: Model, sound: np.ndarray, labels: set[str]) -> np.ndarray:
    segments = model.predict(sound, RATE)["segments"]
    spans = [(s["start"], s["end"]) for s in segments if s["label"] in labels]
    return ticks(spans, len(sound) // RATE)


def meetings(folder: Path) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """Each recording that has an RTTM file, and (speakers, ticks) of who talks in it."""
    for notes in sorted(folder.glob("*.rttm")):
        path = next(p for p in folder.glob(f"{notes.stem}.*") if audio.is_audio(p.name))
        sound, turns = audio.decode(path, RATE), read_annotations(str(notes))
        seconds, people = len(sound) // RATE, sorted({turn.label for turn in turns})
        each = [ticks([t for t in turns if t.label == who], seconds) for who in people]
        yield sound[: seconds * RATE], np.array(each)
