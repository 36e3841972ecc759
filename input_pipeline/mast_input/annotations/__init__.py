"""Label files: plain text, tables, MIDI, and those of Audacity, Praat, ELAN, Raven and RTTM."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping

from mast_input.annotations import elan, lines, praat, tabular
from mast_input.annotations.spans import Span as Span
from mast_input.annotations.spans import unescaped
from mast_input.audio.midi import SUFFIXES as MIDI_SUFFIXES
from mast_input.catalog import standard_text
from mast_input.errors import InputError, some
from mast_input.files import read_text
from mast_input.tables import NoHeaderError

log = logging.getLogger(__name__)

SUFFIXES = (".txt", ".lab", ".csv", ".tsv", ".rttm", ".textgrid", ".eaf")
_FIRST_ROW = re.compile(r"\d+[.,]\d+\t\d+[.,]\d+\t")
_RAVEN = re.compile(r"(\.Table\.\d+)?\.selections$|\.BirdNET\.selection\.table$", re.IGNORECASE)


def recording_stem(path: str) -> str:
    """The path of a label file's recording, without an extension."""
    return standard_text(_RAVEN.sub("", os.path.splitext(path)[0]))


def _read(path: str, recording: str, headers: Mapping[str, str], pitched: bool) -> Iterator[Span]:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in MIDI_SUFFIXES:
        from mast_input.annotations.midi import read_midi

        return read_midi(path)
    if suffix == ".eaf":
        return elan.read_elan(path, recording)
    text = read_text(path)
    if suffix == ".textgrid":
        return praat.read_textgrid(path, text)
    if suffix == ".rttm":
        return lines.read_rttm(path, text, recording)
    try:
        if not _FIRST_ROW.match(text):  # Else a label may look like anything, even a header.
            return iter(list(tabular.read_tabular(path, recording, headers, pitched)))
    except NoHeaderError:
        pass
    return lines.read_lines(path, text, recording)


def _of_tiers(path: str, spans: list[Span], tiers: Collection[str]) -> list[Span]:
    present, chosen = sorted({span.tier for span in spans}), set(map(standard_text, tiers))
    if chosen and any(present):
        if not chosen & set(present):
            raise InputError(f"{path}: has none of data.tiers; its tiers are {some(present, 20)}")
        return [span for span in spans if span.tier in chosen]
    lasting = {span.tier for span in spans if span.end > span.start}
    if len(lasting or present) > 1:
        raise InputError(f"{path}: has the tiers {some(present, 20)}; choose with data.tiers")
    if lasting and (points := sorted(set(present) - lasting)):
        log.warning(f"{path}: left out {some(points)}, of points only; data.tiers can name them")
    return [span for span in spans if span.tier in (lasting or present)]


def read_annotations(
    path: str,
    tiers: Collection[str] = (),
    headers: Mapping[str, str] | None = None,
    recording: str = "",
    pitched: bool = False,
) -> list[Span]:
    """The labelled stretches and points of a file, in order.

    A file with several tiers needs `tiers`. `headers` names columns that have unusual ones, and
    `recording` is the name of the file that is described, by default this file's own. With
    `pitched`, a table's column of pitches gives the labels.
    """
    recording = recording or os.path.basename(recording_stem(path))
    found = list(_read(path, recording, headers or {}, pitched))
    spans = [s._replace(label=unescaped(s.label), tier=standard_text(s.tier)) for s in found]
    spans = [span for span in spans if span.label]
    if found and not spans:
        raise InputError(f"{path}: has times, but no labels; data.columns can name their column")
    spans = _of_tiers(path, spans, tiers)
    for span in spans:
        if span.end < span.start:
            raise InputError(f"{span.place}: ends before it starts")
    return sorted(spans)
