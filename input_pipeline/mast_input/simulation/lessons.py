"""`simulate lessons`: a folder of annotated lessons whose splits share no speaker and no room."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mast_input.audio import encoding
from mast_input.catalog import TEST, TRAIN, VALIDATION
from mast_input.errors import InputError
from mast_input.simulation import classroom, corpus, turns, voices
from mast_input.simulation.scene import Labels
from mast_input.simulation.speech import RATE, Speaker, find_speakers

FEWEST_SPEAKERS, _PUPILS = 15, 18
# Each with its odds and its bit rates.
_CODECS = (
    (encoding.FLAC, 0.4, (0,)),
    (encoding.MP3, 0.25, (24_000, 32_000, 64_000)),
    (encoding.AAC, 0.2, (24_000, 48_000)),
    (encoding.OPUS, 0.15, (12_000, 24_000)),
)
_MOSTLY_TRAINING = {TRAIN: 0.92, VALIDATION: 0.04, TEST: 0.04}


class _Kind(NamedTuple):
    scene: Callable[..., tuple[np.ndarray, Labels]]
    shares: Mapping[str, float] = corpus.SHARES  # Of the recordings.
    lossless: float = 0.0  # The odds of skipping the draw of a codec, as encoding is slow.
    trains_on: str = TRAIN  # The split whose speakers are heard in the training recordings.


KINDS = {
    "activities": _Kind(classroom.activities),
    "voices": _Kind(voices.voices, _MOSTLY_TRAINING, 0.6),
    "speakers": _Kind(turns.speakers, _MOSTLY_TRAINING, 0.85),
    # A speaker encoder is too sure of the voices that it trained on.
    "roles": _Kind(voices.roles, _MOSTLY_TRAINING, 0.6, VALIDATION),
}


@dataclasses.dataclass(frozen=True)
class _Lessons:
    corpora: Sequence[Mapping[str, Sequence[Speaker]]]
    noise: Mapping[str, Sequence[str]]
    labels: str
    seconds: float

    def __call__(self, rng: np.random.Generator, split: str, stem: str) -> tuple[str, str]:
        kind = KINDS[self.labels]
        heard = kind.trains_on if split == TRAIN else split
        sizes = np.array([len(speakers[heard]) for speakers in self.corpora])
        speakers = self.corpora[rng.choice(len(sizes), p=sizes / sizes.sum())][heard]
        order = rng.permutation(len(speakers))
        cast = [speakers[i] for i in (order[0], *np.resize(order[1:], _PUPILS))]
        sound, labels = kind.scene(rng, cast, self.seconds, self.noise[split])
        form, _, bit_rates = _CODECS[rng.choice(len(_CODECS), p=[odds for _, odds, _ in _CODECS])]
        if kind.lossless and rng.random() < kind.lossless:
            form, _, bit_rates = _CODECS[0]
        file_rate = 8000 if rng.random() < 0.1 and form is encoding.FLAC else RATE
        corpus.write_labels(stem, labels)
        encoding.write_audio(
            stem + form.suffix, sound, RATE, form, int(rng.choice(bit_rates)), file_rate
        )
        return form.suffix, cast[0].title


def simulate_lessons(
    speech: str, out: str, count: int, minutes: float, labels: str, noise: str, seed: int
) -> None:
    corpora = collections.defaultdict(list)
    for speaker in find_speakers(speech):
        corpora[speaker.corpus].append(speaker)
    if not (large := [found for found in corpora.values() if len(found) >= FEWEST_SPEAKERS]):
        raise InputError(
            f"{speech}: has {max(map(len, corpora.values()), default=0)} speakers, and lessons need"
            f" {FEWEST_SPEAKERS}; give each a subfolder, or list them in a CSV of file and speaker"
        )
    noises = corpus.sounds_in(noise) if noise else []
    maker = _Lessons(
        [corpus.apportion(speakers, seed) for speakers in large],
        corpus.apportion(noises, seed),
        labels,
        minutes * 60,
    )
    settings = {"count": count, "minutes": minutes, "labels": labels, "seed": seed}
    settings |= {"speakers": sum(map(len, large)), "noises": len(noises)}
    corpus.write_corpus(out, maker, count, settings, "instructor", KINDS[labels].shares)
