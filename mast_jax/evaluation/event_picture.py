"""Pictures of a recording's segments over its spectrogram. Notes are drawn as a piano roll."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from mast_input import audio
from mast_input.annotations.pitches import spell, to_hertz, to_midi
from mast_input.audio.chunks import chunks
from mast_jax.evaluation.pictures import save
from mast_jax.features.music import semitone_filters
from mast_jax.features.spectrogram import hann

type Segment = Mapping[str, Any]
_RATE, _WINDOW, _HOP, _ROW_SECONDS, PAGE_SECONDS = 16_000, 1024, 160, 15, 180
_PITCHES, _HERTZ_TICKS = np.arange(28, 119, 0.25), np.array([50, 100, 200, 500, 1000, 2000, 5000])
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_TEXT: dict[str, Any] = {
    "clip_on": True,
    "parse_math": False,
    "path_effects": [withStroke(linewidth=3, foreground="white")],
}


def _decibels(padded: np.ndarray) -> np.ndarray:
    """(`_PITCHES`, frames)"""
    frames = sliding_window_view(padded, _WINDOW)[_HOP // 2 :: _HOP] * hann(_WINDOW)
    filters = semitone_filters(_RATE, 2 * _WINDOW, to_hertz(_PITCHES), 48)
    return 10 * np.log10(np.abs(fft.rfft(frames, 2 * _WINDOW)) ** 2 @ filters + 1e-12).T


def _draw_events(axes: Axes, events: Sequence[Segment], labels: Sequence[str]) -> None:
    axes.set_yticks(to_midi(_HERTZ_TICKS), list(map(str, _HERTZ_TICKS)))
    axes.set_ylabel("Hz")
    for index, event in enumerate(events):
        colour = _COLOURS[labels.index(event["label"]) % len(_COLOURS)]
        axes.axvspan(event["start"], event["end"], ec=colour, fc=colour + "18", lw=1.2)
        place = max(event["start"], axes.get_xlim()[0]) + 0.02, 0.93 - 0.08 * (index % 3)
        text = f"{event['label'][:20]} {event.get('syllable', '')}"
        axes.text(*place, text, transform=axes.get_xaxis_transform(), fontsize=9, **_TEXT)


def _draw_notes(axes: Axes, notes: Sequence[Segment], low: int, high: int) -> None:
    """Each bar lies at its exact pitch, among lines at the white keys."""
    names = {key: spell(key)[0] for key in range(low, high + 1)}
    shown = "CDEFGAB" if high - low < 30 else "CG"
    keys = [key for key, name in names.items() if name[0] in shown and "#" not in name]
    axes.set_yticks(keys, [names[key] for key in keys], fontsize=8)
    axes.set(ylim=(low, high), ylabel="Note")
    axes.grid(axis="y", alpha=0.3)
    pitches, lengths, starts = ([x[key] for x in notes] for key in ("pitch", "length", "start"))
    axes.barh(pitches, lengths, 0.8, starts, fc=_COLOURS[4] + "90", ec=_COLOURS[1])
    for note in notes:
        place = max(note["start"], axes.get_xlim()[0]), note["pitch"] + 0.8
        axes.text(*place, f"{note['syllable']}\n{note['cents']:+}", fontsize=7, **_TEXT)


def _page(prediction: Mapping[str, Any], padded: np.ndarray, first: float) -> Figure:
    seconds, segments = (len(padded) - _WINDOW) / _RATE, prediction["segments"]
    pitches = [segment["pitch"] for segment in segments if "pitch" in segment]
    labels, decibels = sorted({segment["label"] for segment in segments}), _decibels(padded)
    starts = np.arange(0, seconds - _HOP / _RATE, _ROW_SECONDS)
    figure = Figure((13, 2.8 * len(starts)), layout="constrained")
    name = os.path.basename(prediction["file"]).encode(errors="replace").decode()
    figure.suptitle(name, parse_math=False)
    scale: dict[str, Any] = {"vmin": decibels.max() - 65, "vmax": decibels.max(), "cmap": "Greys"}
    for axes, offset in zip(figure.subplots(len(starts), squeeze=False)[:, 0], starts, strict=True):
        start, end = first + offset, first + offset + min(first + seconds, _ROW_SECONDS)
        shown = decibels[:, int(offset) * _RATE // _HOP :][:, : _ROW_SECONDS * _RATE // _HOP]
        extent = start, start + shown.shape[1] * _HOP / _RATE, *_PITCHES[[0, -1]] + (-0.125, 0.125)
        axes.imshow(shown, origin="lower", aspect="auto", extent=extent, **scale)
        axes.set(xlim=(start, end), xlabel="Seconds")
        inside = [x for x in segments if x["end"] > start and x["start"] < end]
        if pitches:
            _draw_notes(axes, inside, int(min(pitches)) - 3, int(max(pitches)) + 6)
        else:
            _draw_events(axes, inside, labels)
    return figure


def write_pictures(stem: epath.Path, prediction: Mapping[str, Any], track: int = 0) -> None:
    """`STEM.png` shows the first `PAGE_SECONDS`, and `STEM.page2.png` and so on the rest."""
    sound, size = audio.stream(prediction["file"], _RATE, track=track), PAGE_SECONDS * _RATE
    for index, (padded, left) in enumerate(
        chunks(sound, size, _WINDOW // 2, "constant", "constant")
    ):
        if left >= 2 * _HOP or not index:
            figure = _page(
                prediction, padded[: max(left, 2 * _HOP) + _WINDOW], index * PAGE_SECONDS
            )
            save(figure, stem.parent / f"{stem.name}{f'.page{index + 1}' * bool(index)}.png")
