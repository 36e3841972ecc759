"""`simulate singing`: notes with exact pitches, sung or played into a phone, and talk with none."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage, signal

from mast_input import audio
from mast_input.audio import encoding
from mast_input.errors import InputError
from mast_input.simulation import corpus, formants, music, noises, notes, songs, syllables, vocoder
from mast_input.simulation.noises import gain, wander
from mast_input.simulation.notes import Note
from mast_input.simulation.rooms import Room, add
from mast_input.simulation.scene import Scene
from mast_input.simulation.songs import Sung
from mast_input.simulation.speech import RATE, Speaker, find_speakers
from mast_input.simulation.vocoder import FRAMES, HERTZ, Voice

_KINDS = {"sung": 0.47, "played": 0.37, "spoken": 0.15, "empty": 0.01}
_FEWEST_SYLLABLES = 4


def _levelled(sound: np.ndarray) -> np.ndarray:
    """At unit level where it is loud."""
    frames = sound[: len(sound) // 800 * 800].reshape(-1, 800)
    return sound / np.float32(np.quantile(frames.std(1), 0.85) + 1e-6)


def _breaths(rng: np.random.Generator, sung: Sequence[Sung], dry: np.ndarray) -> None:
    level = rng.uniform(-40, -16)
    for free, note in zip([0, *(note.end for note in sung)], sung, strict=False):
        if (room := note.start - free - 0.15) > 0.12 and rng.random() < 0.7:
            count = int(min(room, rng.uniform(0.15, 0.5)) * RATE)
            breath = np.diff(noises.coloured(rng, count + 1, RATE, 7)) * np.hanning(count)
            place = int((note.start - 0.1) * RATE) - count
            add(dry, breath / breath.std() * gain(level + rng.normal(0, 3)), place)


def sing(
    rng: np.random.Generator, speaker: Speaker, seconds: float, loose: bool
) -> tuple[np.ndarray, list[Sung]]:
    """A melody on the speaker's own syllables, or on those of a formant model.

    A `loose` singer is close to speaking, as many learners are.
    """
    count, slots = int(seconds * FRAMES), songs.compose(rng, seconds, loose)
    voices = syllables.spoken(speaker) if rng.random() < 0.5 else []
    own = [syllable for voice in voices for syllable in syllables.find_syllables(voice)]
    if len(own) >= _FEWEST_SYLLABLES:
        harmonics, noise, sung = syllables.articulate(rng, own, slots, count, loose)
    else:
        harmonics, noise, sung = formants.articulate(rng, slots, count, loose)
    pitch, sung = songs.intone(rng, sung, count, loose)
    level = songs.dynamics(rng, sung, count, loose)[:, None]
    # A softer voice is duller, and no spectrum stands still.
    colour = level * (1 + rng.uniform(0, 0.3) * np.log2(np.maximum(HERTZ / 500, 1)))
    unrest = ndimage.zoom(
        rng.normal(0, rng.uniform(0.3, 2), (count // 12 + 2, 16)), (12, 6), order=1
    )
    voice = Voice(harmonics + colour + unrest[:count], noise + level, pitch)
    dry = _levelled(vocoder.synthesise(rng, voice))
    _breaths(rng, sung, dry)
    return dry, sung


def _resynthesised(rng: np.random.Generator, speaker: Speaker, seconds: float) -> np.ndarray:
    """Speech through the singers' vocoder, so that its sound is no sign of singing."""
    dry, place = np.zeros(int(seconds * RATE), np.float32), int(rng.uniform(0, 1) * RATE)
    voices, shift = syllables.spoken(speaker), rng.uniform(-2, 4)
    while voices and place < len(dry):
        voice = voices[rng.integers(len(voices))]
        pitch = ndimage.gaussian_filter1d(voice.pitch, 1) + shift + rng.normal(0, 0.7)
        add(dry, phrase := vocoder.synthesise(rng, voice._replace(pitch=pitch)), place)
        place += len(phrase) + int(rng.exponential(0.3) * RATE)
    return _levelled(dry)


def _phone(rng: np.random.Generator, sound: np.ndarray) -> np.ndarray:
    """What a phone may do: narrow the band, hold the level, gate the noise, and overload."""
    if rng.random() < 0.35:
        band = signal.butter(8, rng.uniform(3400, 7500), fs=RATE, output="sos")
        sound = signal.sosfilt(band, sound).astype(np.float32)
    if rng.random() < 0.4:
        power = ndimage.uniform_filter1d(sound**2, int(rng.uniform(0.03, 0.15) * RATE))
        level = np.sqrt(np.maximum(power / (power.max() + 1e-12), 1e-8))
        knee, gate = gain(rng.uniform(-18, 0)), gain(rng.uniform(-50, -25))
        sound = sound * np.maximum(level / knee, 1) ** -0.6 * (level / gate).clip(0.1, 1)
    if rng.random() < 0.1:
        limit = np.abs(sound).max() * rng.uniform(0.3, 0.9) + 1e-9
        sound = np.tanh(sound / limit) * limit
    return sound


@dataclasses.dataclass(frozen=True)
class _Takes:
    speakers: Mapping[str, Sequence[Speaker]]
    instruments: Mapping[str, Sequence[Sequence[Note]]]
    noise: Mapping[str, Sequence[str]]
    seconds: float
    loose: float

    def _played(self, scene: Scene, split: str) -> list[Sung]:
        rng, played = scene.rng, []
        for part in range(1 + (rng.random() < 0.3)):
            own = self.instruments[split][int(rng.integers(len(self.instruments[split])))]
            style = music.Style(fastest=170, tuning=0.5, chords=0.5 * (rng.random() < 0.15))
            dry, melody = music.perform(rng, own, self.seconds, True, style)
            dry = audio.resample(dry, notes.RATE, RATE)
            dry *= np.exp(wander(rng, len(dry), RATE / 3) * rng.uniform(0, 0.2))
            _place(scene, dry, 0.3, 3, -rng.uniform(0, 6) * part)
            played += [Sung(note.start, note.end, note.pitch) for note in melody]
        return played

    def __call__(self, rng: np.random.Generator, split: str, stem: str) -> tuple[str, str]:
        scene = Scene(
            rng, Room.draw(rng, RATE, rng.random() < 0.75), self.seconds, self.noise[split]
        )
        speaker, other = (
            self.speakers[split][i] for i in rng.integers(len(self.speakers[split]), size=2)
        )
        kind, found = rng.choice(list(_KINDS), p=list(_KINDS.values())), []
        farthest = float(rng.choice([0.4, 3], p=(0.75, 0.25)))
        if kind == "played" and self.instruments:
            found = self._played(scene, split)
        elif kind in ("sung", "played"):
            # A draw of its own, so that the share changes no other take.
            dry, found = sing(rng, speaker, self.seconds, rng.spawn(1)[0].random() < self.loose)
            _place(scene, dry, 0.1, farthest)
        elif kind == "spoken" and rng.random() < 0.6:
            _place(scene, _resynthesised(rng, speaker, self.seconds), 0.1, farthest)
        elif kind == "spoken":
            scene.speak(scene.talker(speaker, 0.3, 1.5), 0, self.seconds, 0)
        if rng.random() < (0.6 if kind == "played" else 0.15):
            start, end = np.sort(rng.uniform(0, self.seconds, 2))
            scene.speak(scene.talker(other, 2, 8), start, end, rng.uniform(-28, -12))
        scene.clatter(0, self.seconds, 0.2, -35, -8)
        scene.clatter(0, self.seconds, 0.02, -35, -15, lasting=True)
        scene.hum(rng.uniform(-58, -20))
        corpus.write_labels(stem, [(s, e, f"{pitch:.2f}") for s, e, pitch in sorted(found)])
        sound = _phone(rng, scene.record(rng.uniform(-42, -20), ripple=3))
        encoding.write_audio(stem + encoding.FLAC.suffix, sound, RATE)
        return encoding.FLAC.suffix, ""


def _place(
    scene: Scene, dry: np.ndarray, nearest: float, farthest: float, level: float = 0
) -> None:
    """Near the microphone, the room is fainter than its geometry alone would make it."""
    response = scene.response(nearest, farthest)
    if farthest < 1:
        response[np.abs(response).argmax() + RATE // 500 :] *= gain(scene.rng.uniform(-18, 0))
    scene.play(dry, response / np.sqrt((response**2).sum()), 0, level)


def simulate_singing(
    speech: str,
    out: str,
    count: int,
    seconds: float,
    loose: float,
    instruments: str,
    noise: str,
    seed: int,
) -> None:
    """The splits share no speaker, and no instrument if there are three or more."""
    speakers = find_speakers(speech)
    if len(speakers) < len(corpus.SHARES):
        raise InputError(f"{speech}: needs three speakers, one for each split")
    played = notes.find_notes(instruments) if instruments else []
    sounds = corpus.sounds_in(noise) if noise else []
    divided = music.divided(played, True, seed) if played else {}
    maker = _Takes(
        corpus.apportion(speakers, seed), divided, corpus.apportion(sounds, seed), seconds, loose
    )
    settings = {"kind": "singing", "count": count, "seconds": seconds, "loose": loose, "seed": seed}
    settings |= {"notes": len(played), "speakers": len(speakers), "noises": len(sounds)}
    settings |= {split: [own[0].instrument for own in found] for split, found in divided.items()}
    corpus.write_corpus(out, maker, count, settings, "group")
