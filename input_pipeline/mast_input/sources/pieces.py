"""Cutting long recordings into pieces, for training that needs no labels in time."""

import dataclasses
import os

import numpy as np

from mast_input import audio
from mast_input.parallel import map_ahead
from mast_input.sources.base import Files, Source

WINDOWS_IN_PIECE = 2  # At least, so that a window has room to move; and under twice as many.


def in_pieces(source: Source, clip_seconds: float) -> Source:
    """An example then costs the same from a recording of any length, and hours count equally.

    The pieces of a recording keep its split and labels, and are never drawn into two splits.
    """
    reader, catalog = source.reader, source.catalog
    if type(reader) is not Files or source.lenient:
        return source

    def edges(row: int) -> np.ndarray:
        start, end = reader.span(row)
        length = min(end, audio.checked_duration(reader.paths[row], 0)) - start
        count = max(int(length / (WINDOWS_IN_PIECE * clip_seconds)), 1)
        return np.append(start + length * np.arange(count) / count, end)

    cuts = list(map_ahead(edges, range(len(catalog))))
    rows = np.arange(len(catalog)).repeat([len(own) - 1 for own in cuts])
    if len(rows) == len(catalog):
        return source
    spans = np.concatenate([np.column_stack([own[:-1], own[1:]]) for own in cuts])
    names = [
        name + os.fsencode(f"@{start:.3f}") * (len(cuts[row]) > 2)
        for name, row, start in zip(catalog.names[rows], rows, spans[:, 0], strict=True)
    ]
    pieces = dataclasses.replace(catalog.take(rows), names=np.array(names, np.bytes_))
    return Source(pieces, Files([reader.paths[int(row)] for row in rows], spans, reader.track))
