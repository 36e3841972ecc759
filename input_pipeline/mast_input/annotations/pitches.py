"""The names of notes."""

import re

import numpy as np

NOTE = "note"  # The one class of data whose labels are pitches.
NAMES = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")
SYLLABLES = dict(
    zip(
        NAMES,
        ("do", "di", "re", "ri", "mi", "fa", "fi", "sol", "si", "la", "li", "ti"),
        strict=True,
    )
)


def to_hertz(midi: np.ndarray) -> np.ndarray:
    return 440 * 2 ** ((midi - 69) / 12)


def to_midi(hertz: np.ndarray) -> np.ndarray:
    return 69 + 12 * np.log2(hertz / 440)


def spell(pitch: float) -> tuple[str, str, int]:
    """The nearest note's name with its octave, its syllable, and the cents above that note."""
    octave, step = divmod(nearest := round(pitch), 12)
    return f"{NAMES[step]}{octave - 1}", SYLLABLES[NAMES[step]], round(100 * (pitch - nearest))


def parse_pitch(label: str) -> float:
    """From a MIDI number such as 60.37, or a name such as F#3. Raises ValueError otherwise."""
    name = label.replace("♯", "#").replace("♭", "b")
    if re.fullmatch(r"[A-Ga-g][#sb]?\d", name):
        return float(midi_number(name) or 0)
    if not re.fullmatch(r"\d+([.,]\d*)?([eE][-+]?\d+)?", label):
        raise ValueError(f"{label!r} is no pitch; give a MIDI number, as 60.5, or a name, as C#4")
    if not 0 < (pitch := float(label.replace(",", "."))) < 128:
        raise ValueError(f"{label} is no MIDI number, as those lie between 0 and 128; is it in Hz?")
    return pitch


def midi_number(text: str) -> int | None:
    """From a name such as C4, F#3, Fs3, Bb2 or note060, or a number."""
    if named := re.search(r"(?<![A-Za-z])([A-Ga-g])([#sb]?)(\d)(?!\d)", text):
        accidental = {"": 0, "#": 1, "s": 1, "b": -1}[named[2]]
        return NAMES.index(named[1].upper()) + accidental + 12 * (int(named[3]) + 1)
    numbered = re.match(r"(?:note|midi)?[-_]?(\d{2,3})(?:\.0+)?(?![\d.])", text, re.IGNORECASE)
    return int(numbered[1]) if numbered and 12 <= int(numbered[1]) < 128 else None
