"""`simulate music`: annotated stereo exercises, in rooms where people talk."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import signal

from mast_input.annotations.pitches import NAMES
from mast_input.audio import encoding
from mast_input.errors import InputError, some
from mast_input.simulation import corpus, noises
from mast_input.simulation.notes import RATE, Note, find_notes, play
from mast_input.simulation.rooms import Room, add
from mast_input.simulation.scene import Scene
from mast_input.simulation.speech import Speaker, find_speakers

_DUETS = 0.15


class Style(NamedTuple):
    fastest: float = 120  # Beats a minute.
    tuning: float = 0.15  # The most semitones that an instrument is off.
    chords: float = 0.0  # The share of the notes that have others under them.


class Played(NamedTuple):
    start: float
    end: float
    pitch: float  # As it sounds,
    midi: int  # and as it is written.


def perform(
    rng: np.random.Generator, notes: Sequence[Note], seconds: float, pitched: bool, style: Style
) -> tuple[np.ndarray, list[Played]]:
    """Steps, leaps, repeats and rests. Each note is the nearest recording, retuned."""
    recorded = np.array([note.midi for note in notes])
    reach = 6 if pitched else 3  # Retuning changes a timbre, which only helps in naming pitches.
    low, high = max(recorded.min() - reach, 33), min(recorded.max() + reach, 96)
    playable = [m for m in range(low, high + 1) if np.abs(recorded - m).min() <= reach]
    playable = playable or sorted(recorded.tolist())
    place, beat = rng.integers(len(playable)), 60 / rng.uniform(60, style.fastest)
    time, tuning = rng.uniform(0, 1.5), rng.uniform(-style.tuning, style.tuning)
    legato = rng.uniform(0.75, 1)
    expression = rng.uniform(0, 0.5) if rng.random() < (0.5 if pitched else 0.2) else 0
    dry, events = np.zeros(round(seconds * RATE), np.float32), []
    while time < seconds - 0.3:
        length = beat * rng.choice([0.5, 1, 1.5, 2], p=[0.3, 0.45, 0.1, 0.15])
        chord = [playable[place]] if rng.random() > 0.12 else []
        if chord and style.chords and rng.random() < style.chords:
            under = chord[0] - np.cumsum(rng.choice([3, 4, 5, 7, 8, 9], rng.integers(1, 3)))
            chord += [int(midi) for midi in under if midi in playable]
        for midi in chord:
            note = notes[(np.abs(recorded - midi) + rng.uniform(0, reach, len(notes))).argmin()]
            vibrato = expression * rng.random(), rng.uniform(4.5, 7), expression * rng.normal(0, 2)
            held = min(length * legato, length - 0.03, seconds - time)
            pitch = midi + tuning + rng.normal(0, 0.06)
            sound = play(note, pitch, held, vibrato)
            add(dry, sound * noises.gain(rng.normal(0, 2.5)), round(time * RATE))
            events.append(Played(time, time + min(len(sound) / RATE, held), pitch, midi))
        step = rng.choice([0, 1, 2, 3, 4, 5, 7], p=[0.18, 0.2, 0.27, 0.1, 0.1, 0.08, 0.07])
        step *= rng.choice([-1, 1])
        place += step if 0 <= place + step < len(playable) else -step
        place, time = np.clip(place, 0, len(playable) - 1), time + length * rng.uniform(0.96, 1.04)
    colour = noises.microphone(rng, RATE, rng.uniform(0, 5 if pitched else 3))
    return signal.oaconvolve(dry, colour, "same"), events


def _melody(
    scene: Scene, notes: Sequence[Note], seconds: float, pitched: bool, level: float
) -> list[tuple[float, float, str]]:
    dry, played = perform(scene.rng, notes, seconds, pitched, Style())
    response = scene.response(0.5, 3)
    scene.play(dry, response / np.sqrt((response**2).sum(0).mean()), 0, level)
    return [
        (x.start, x.end, NAMES[x.midi % 12] if pitched else notes[0].instrument) for x in played
    ]


@dataclasses.dataclass(frozen=True)
class _Exercises:
    instruments: Mapping[str, Sequence[Sequence[Note]]]
    speakers: Mapping[str, Sequence[Speaker]]
    noise: Mapping[str, Sequence[str]]
    pitched: bool
    seconds: float

    def __call__(self, rng: np.random.Generator, split: str, stem: str) -> tuple[str, str]:
        room = Room.draw(rng, RATE, rng.random() < 0.6, spacing=rng.uniform(0.1, 0.3))
        scene, events = Scene(rng, room, self.seconds, self.noise[split]), []
        instruments, speakers = self.instruments[split], self.speakers[split]
        for part, index in enumerate(
            rng.permutation(len(instruments))[: 1 + (rng.random() < _DUETS)]
        ):
            events += _melody(scene, instruments[index], self.seconds, self.pitched, -3 * part)
        for _ in range(rng.integers(3) if speakers else 0):
            talker = scene.talker(speakers[int(rng.integers(len(speakers)))], 2, 8)
            start, end = np.sort(rng.uniform(0, self.seconds, 2))
            scene.speak(talker, start, end, rng.uniform(-26, -12))
        scene.clatter(0, self.seconds, 0.15, -35, -12)
        scene.hum(rng.uniform(-50, -22))
        corpus.write_labels(stem, sorted(events))
        sound = scene.record(rng.uniform(-42, -18), ripple=1.5)
        if rng.random() < 0.1:  # A mono recorder.
            sound = sound.mean(1)
        cutoff = rng.choice([RATE, 32_000, 22_050, 16_000], p=[0.55, 0.15, 0.15, 0.15])
        encoding.write_audio(stem + encoding.FLAC.suffix, sound, RATE, file_rate=int(cutoff))
        return encoding.FLAC.suffix, ""


def divided(notes: Sequence[Note], pitched: bool, seed: int) -> dict[str, list[list[Note]]]:
    """Pitches are tested on other instruments, and instruments on other recordings of them."""
    instruments = collections.defaultdict(list)
    for note in notes:
        instruments[note.instrument].append(note)
    if pitched and len(instruments) >= 3:
        return corpus.apportion(list(instruments.values()), seed)
    if few := [name for name, own in instruments.items() if len(own) < 3]:
        raise InputError(f"{some(few)}: needs three notes, one for each split")
    shares = [corpus.apportion(own, seed) for own in instruments.values()]
    return {split: [share[split] for share in shares] for split in corpus.SHARES}


def simulate_music(
    folder: str,
    out: str,
    count: int,
    seconds: float,
    labels: str,
    instruments: Sequence[str],
    speech: str,
    noise: str,
    seed: int,
) -> None:
    notes = find_notes(folder)
    names = sorted({note.instrument for note in notes})
    if unknown := sorted(set(instruments) - set(names)):
        raise InputError(
            f"--instruments: {folder} has no {some(unknown)}; it has {some(names, 30)}"
        )
    notes = [note for note in notes if note.instrument in (instruments or names)]
    speakers = find_speakers(speech) if speech else []
    sounds = corpus.sounds_in(noise) if noise else []
    shares = divided(notes, labels == "pitch", seed)
    maker = _Exercises(
        shares,
        corpus.apportion(speakers, seed),
        corpus.apportion(sounds, seed),
        labels == "pitch",
        seconds,
    )
    settings = {"count": count, "seconds": seconds, "labels": labels, "seed": seed}
    settings |= {"notes": len(notes), "speakers": len(speakers), "noises": len(sounds)}
    settings |= {split: [own[0].instrument for own in found] for split, found in shares.items()}
    corpus.write_corpus(out, maker, count, settings, "group")
