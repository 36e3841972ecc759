"""From the detector's cells to notes: rows of start, end, pitch and score, with times in frames."""

from collections.abc import Iterable, Iterator

import numpy as np

from mast_jax.models.detector.notes.network import ROWS

START, END, PITCH, SCORE = range(4)
_APART = 2  # Frames and rows within which a weaker onset is suppressed.
_SETTLING = 3  # Frames in which a note may not sound yet.
_SHORTEST, _SURE = 2, 0.5  # A note lasts so many frames, and somewhere sounds so clearly.
_BLOCK, _PAUSE = 1024, 8


def _peaks(onset: np.ndarray, least: float) -> Iterator[tuple[int, int]]:
    """Greedy non-maximum suppression."""
    frames, rows = np.nonzero(onset >= least)
    free = np.ones(onset.shape, bool)
    for index in np.argsort(-onset[frames, rows], kind="stable"):
        frame, row = frames[index], rows[index]
        near = _around(frame, _APART), _around(row, _APART)
        if free[frame, row] and onset[frame, row] >= onset[near[0], _around(row, 1)].max():
            free[near] = False
            yield frame, row


def _around(place: int, reach: int) -> slice:
    return slice(max(place - reach, 0), place + reach + 1)


def find_notes(cells: np.ndarray, threshold: float, sustain: float) -> np.ndarray:
    """`cells` is (frames, rows, the fields of `Cells`)."""
    onset, sounding, delay, detune = np.moveaxis(cells, -1, 0)
    times, pitches = delay + np.arange(len(cells))[:, None] + 0.5, detune + ROWS
    begun = []
    for frame, row in _peaks(onset, threshold):
        near = _around(frame, 1), _around(row, 1)
        start, pitch = (np.average(x[near], weights=onset[near] ** 2) for x in (times, pitches))
        begun.append((max(start, 0), pitch, onset[frame, row]))
    notes, limits = [], np.full(len(ROWS), float(len(cells)))
    for start, pitch, score in sorted(begun, reverse=True):
        row = np.abs(ROWS - pitch).argmin()
        rows, first, limit = _around(row, 1), int(start), limits[row]
        end = _end(sounding[:, rows], first, limit, sustain)
        held = slice(first, int(np.ceil(end))), rows
        if end - start >= _SHORTEST and sounding[held].max() >= _SURE:
            weights, heard = sounding[held].ravel() ** 2, pitches[held].ravel()
            order = np.argsort(heard)
            total = np.cumsum(weights[order])
            notes.append((start, end, heard[order[np.searchsorted(total, total[-1] / 2)]], score))
            limits[np.abs(ROWS - pitch) < 1.75] = start
    return np.array(notes[::-1]).reshape(-1, 4)


def _end(sounding: np.ndarray, first: int, limit: float, sustain: float) -> float:
    """Where the sound falls through `sustain`, or else the next note of its pitch begins."""
    for begin in range(first + _SETTLING, int(np.ceil(limit)), 64):
        level = sounding[begin - 1 : begin + 64].max(1)
        if len(faint := np.flatnonzero(level[1:] < sustain)):
            before, after = level[faint[0] : faint[0] + 2]
            share = np.clip((before - sustain) / max(before - after, 1e-6), 0, 1)
            return min(begin + faint[0] - 0.5 + share, limit)
    return limit


def stream_notes(windows: Iterable[np.ndarray], threshold: float, sustain: float) -> np.ndarray:
    """`find_notes` for a whole recording, holding only the cells since a recent pause."""
    notes, held, offset = [], [], 0
    for cells in windows:
        held.append(cells)
        if sum(map(len, held)) < _BLOCK or len(cells) < _PAUSE:
            continue
        busy = (cells[..., 0].max(1) >= threshold) | (cells[..., 1].max(1) >= sustain)
        if len(pauses := np.flatnonzero(np.convolve(busy, np.ones(_PAUSE), "valid") == 0)):
            held[-1], rest = np.split(cells, [pauses[-1] + _PAUSE // 2])
            done, held = np.concatenate(held), [rest]
            notes.append(find_notes(done, threshold, sustain) + np.array([offset, offset, 0, 0]))
            offset += len(done)
    last = find_notes(np.concatenate(held), threshold, sustain)
    return np.concatenate([*notes, last + np.array([offset, offset, 0, 0])])
