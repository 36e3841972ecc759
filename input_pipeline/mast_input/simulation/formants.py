"""Sung syllables from a formant model, whose vowels begin and end at known times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mast_input.simulation.noises import wander
from mast_input.simulation.songs import Slot, Sung
from mast_input.simulation.vocoder import FRAMES, HERTZ, SILENT

type _Range = tuple[float, float]
_OFF = -70.0


class _Consonant(NamedTuple):
    """Levels are in dB from a vowel's."""

    formants: tuple[int, int, int]
    seconds: _Range
    voicing: _Range
    muffling: _Range = (15, 30)  # What is lost above the first formant.
    hiss: _Range = (_OFF, _OFF)
    hertz: _Range = (2000, 6000)  # Where the hiss is loudest.
    burst: _Range = (0, 0)  # The seconds of a plosive's hiss, which then fills no more.
    release: _Range = (0.008, 0.03)  # The seconds in which the vowel takes over.


# A man's first three formants. The last is a hum.
_VOWELS = {
    "a": (760, 1230, 2600),
    "e": (500, 1850, 2550),
    "i": (300, 2200, 2950),
    "o": (500, 850, 2550),
    "u": (330, 750, 2400),
    "@": (520, 1350, 2500),
    "m": (260, 1100, 2400),
}
_CONSONANTS = {
    "d": _Consonant(
        (280, 1600, 2600), (0.05, 0.16), (-50, -10), hiss=(-26, -6), burst=(0.008, 0.025)
    ),
    "b": _Consonant(
        (260, 900, 2300), (0.05, 0.14), (-45, -8), hiss=(-35, -15), burst=(0.005, 0.015)
    ),
    "t": _Consonant((350, 1700, 2700), (0.09, 0.2), (-60, -35), hiss=(-22, -4), burst=(0.03, 0.09)),
    "m": _Consonant((250, 1100, 2300), (0.05, 0.17), (-8, 2), (3, 22)),
    "n": _Consonant((260, 1500, 2600), (0.04, 0.15), (-9, 0), (5, 22)),
    "l": _Consonant((320, 1400, 2750), (0.04, 0.15), (-10, 1), (1, 15)),
    "r": _Consonant((320, 1100, 1750), (0.05, 0.16), (-14, -2), (3, 20), release=(0.02, 0.07)),
    "w": _Consonant((300, 680, 2300), (0.05, 0.13), (-10, -2), (3, 15), release=(0.03, 0.07)),
    "f": _Consonant((350, 1100, 2400), (0.07, 0.19), (-55, -22), hiss=(-42, -18)),
    "s": _Consonant(
        (330, 1550, 2650), (0.08, 0.22), (-60, -25), hiss=(-26, -2), hertz=(4500, 7500)
    ),
    "x": _Consonant((300, 2000, 2800), (0.08, 0.22), (-60, -25), hiss=(-20, 0), hertz=(3000, 5500)),
    "h": _Consonant((550, 1400, 2500), (0.05, 0.14), (-35, -12), (0, 12), (-30, -14), (900, 2500)),
    "'": _Consonant((550, 1400, 2500), (0.03, 0.12), (-45, -10), (0, 10)),  # A glottal stop.
}
_SOLFEGE = (
    *("do", "do", "dou", "duo", "re", "rei", "lai", "ruai", "mi", "mi", "mi", "fa", "fa"),
    *("so", "sou", "suo", "la", "la", "la", "xi", "si", "ti"),
)


def _lyrics(rng: np.random.Generator, slots: Sequence[Slot]) -> list[str]:
    """Solfege, any words, one syllable throughout, or one vowel that is slurred or hummed."""

    def word() -> str:
        vowels = rng.choice(list("aeiou@"), rng.choice([1, 1, 2]))
        return str(rng.choice(list(_CONSONANTS))) + "".join(vowels)

    style, refrain = rng.choice(4, p=(0.6, 0.15, 0.12, 0.13)), word()
    held, lyrics = "m" if rng.random() < 0.4 else refrain[1], list[str]()
    for before, slot in zip([None, *slots], slots, strict=False):
        text = (str(rng.choice(_SOLFEGE)), word(), refrain, str(rng.choice(["h", "'"])) + held)[
            style
        ]
        slurrable = before and before.joined and abs(before.pitch - slot.pitch) > 0.9
        slurred = slurrable and rng.random() < (0.02, 0.2, 0.03, 0.85)[style]
        lyrics.append("-" + lyrics[-1][-1] if slurred else text)
    return lyrics


def _track(knots: Sequence[Sequence[float]], count: int) -> np.ndarray:
    """(values, frames, 1), from rows of a time and values."""
    times, *columns = np.array(knots).T
    times, time = np.maximum.accumulate(times), np.arange(count) / FRAMES
    return np.array([np.interp(time, times, x) for x in columns], np.float32)[..., None]


def _resonances(rng: np.random.Generator, formants: np.ndarray, scale: float) -> np.ndarray:
    """In dB, at about equal power in every frame."""
    upper = np.array([3500, 4500, 5500, 6500, 7500]) * rng.uniform(0.93, 1.07, 5)
    power, damping = np.ones((formants.shape[1], len(HERTZ)), np.float32), rng.uniform(0.8, 2.5)
    for centre in (*formants, *upper.astype(np.float32)):
        ratio, width = HERTZ / (centre * scale), damping * (55 / centre + 0.03)
        power /= (1 - ratio**2) ** 2 + (ratio * width) ** 2
    # What the resonances beyond these would add is whatever leaves a neutral vowel level.
    neutral = np.array([500, 1500, 2500, *upper])[:, None] * scale
    trend = -10 * np.log10((1 - (HERTZ / neutral) ** 2) ** 2 + (0.3 * HERTZ / neutral) ** 2).sum(0)
    level = 10 * np.log10(power) - ndimage.gaussian_filter1d(trend, 5, mode="nearest")
    level -= rng.uniform(6, 14) * np.log2(1 + (HERTZ / rng.uniform(200, 700)) ** 2) / 2
    level += rng.uniform(1, 4) * wander(rng, len(HERTZ), 7)
    return level - 0.7 * level[:, 6:].max(1, keepdims=True) - 0.3 * level[:, 6:].max(1).mean()


def articulate(
    rng: np.random.Generator, slots: Sequence[Slot], count: int, loose: bool
) -> tuple[np.ndarray, np.ndarray, list[Sung]]:
    """The envelopes of the harmonics and of the noise, and the notes that they sing.

    A note begins once its vowel has taken over from the consonant. The formants of a `loose`
    singer never come to rest.
    """
    lyrics, pace, detached = _lyrics(rng, slots), rng.uniform(0.7, 1.2), rng.random() < 0.2
    accent = {name: np.array(x) * rng.uniform(0.9, 1.1, 3) for name, x in _VOWELS.items()}
    leads = [
        0 if text[0] == "-" else rng.uniform(*_CONSONANTS[text[0]].seconds) * pace
        for text in lyrics
    ]
    for i in range(len(slots)):  # A phrase's first consonant has time to spare.
        leads[i] *= 1 if i and slots[i - 1].joined else rng.uniform(1, 1.6)
    shapes: list[Sequence[float]] = []  # A time and three formants.
    voicing: list[Sequence[float]] = [(-1, _OFF, 0)]  # A time, a level and a muffling.
    hisses: list[Sequence[float]] = [(-1, _OFF, 4000)]  # A time, a level and a frequency.
    notes, free, slack = [], 0.0, 0.14 if loose else 0.05
    for slot, text, lead, next_lead in zip(slots, lyrics, leads, [*leads[1:], 0], strict=True):
        start, length = slot.start, slot.end - slot.start
        rest = rng.uniform(0.1, 0.4) * length if detached and next_lead else 0
        end = slot.end - (min(next_lead + rest, 0.55 * length) if slot.joined else 0.1 * length)
        begin, hummed = max(start - lead, free), 18 * (text[1] == "m")
        glide = release = min(rng.uniform(0.03, 0.09), (end - start) / 3)
        moving = min(rng.uniform(0.05, 0.16), 0.4 * (end - start)) if loose else glide
        if consonant := _CONSONANTS.get(text[0]):
            level, muffling, hiss, hertz, burst, release = (rng.uniform(*x) for x in consonant[2:])
            closed, release = min(begin + 0.02, start), min(release, glide * 1.5)
            opening = max(start - release / 2, closed)
            level = level if begin - free < 0.03 or level > -15 else _OFF
            if begin - free > 0.03:
                voicing.append((begin - 0.01, _OFF, muffling))
            voicing += [(closed, max(level, -14) if level > -25 else level, muffling)]
            voicing += [(opening, level, muffling), (start + release / 2, 0, hummed)]
            shapes += [(time, *consonant.formants) for time in (closed, opening)]
            first = max(start - burst, closed) if burst else begin
            rise = first + 0.004 if burst else (first + start) / 2
            hisses += [(first - 0.004, _OFF, hertz), (rise, hiss, hertz)]
            hisses += [(start - 0.003, hiss - 6, hertz), (start + 0.025, _OFF, hertz)]
        times = np.linspace(start + moving, end - moving, len(text) - 1 + (len(text) == 2))
        if len(text) > 2 and text[1] == "u":  # A glide that soon gives way to the vowel.
            times[:2] = start + moving / 3, start + moving * 1.5
        for time, vowel in zip(times, text[1:] + text[-1], strict=False):
            shapes.append((time, *accent[vowel] * rng.uniform(1 - slack, 1 + slack, 3)))
        free = end
        if slot.joined and not rest:
            voicing.append((end - glide * rng.uniform(0.2, 0.6), 0, hummed))
        else:  # It dies away, and its highest harmonics go first.
            fade = min(rng.uniform(0.02, 0.12), (end - start) / 2)
            voicing += [(end - fade, 0, hummed), (end, -12, hummed + rng.uniform(0, 14))]
            voicing.append((free := end + rng.uniform(0.03, 0.1), -50, 20))
            voicing.append((free + 0.01, _OFF, 20))
        notes.append(Sung(start + 0.008 + 0.4 * release, end + 0.012, slot.pitch))
    # Higher voices have shorter vocal tracts.
    scale = np.interp(np.mean([s.pitch for s in slots]), (48, 72), (1, 1.25)) * rng.uniform(
        0.92, 1.1
    )
    formants = ndimage.gaussian_filter1d(_track(shapes, count), 2.5 if loose else 1.2, axis=1)
    formants *= np.exp(0.02 * wander(rng, count, FRAMES / 6))[:, None]
    (level, muffling), (hiss, hertz) = _track(voicing, count), _track(hisses, count)
    above = np.log2(np.maximum(HERTZ / (350 * scale), 1)).clip(0, 1.3)
    harmonics = _resonances(rng, formants, float(scale)) + level - muffling * above
    octaves = np.log2(np.maximum(HERTZ, 100) / hertz)
    noise = hiss - 10 + np.where(octaves < 0, rng.uniform(5, 16), -5) * octaves
    return harmonics, np.maximum(noise + 3 * wander(rng, len(HERTZ), 4), SILENT), notes
