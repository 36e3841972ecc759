"""The lessons in a folder of reports: those that are there already, and places for new ones."""

import collections
import contextlib
import hashlib
import itertools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mast_input import files
from mast_input.errors import InputError
from mast_jax.lessons import ledger
from mast_jax.lessons.talk import Segments

PAGE, OVERVIEW, SEGMENTS = "index.html", "overview.csv", "segments.json"
_SAMPLE = 1 << 20


class Place(NamedTuple):
    name: str
    folder: str  # Of its report, inside the term's.


class Report(NamedTuple):
    place: Place
    marks: Sequence[str]  # Of its recording. A report from before 0.4.0 has none.
    labels: Sequence[str]
    segments: Segments


def marks(path: str, out: Path) -> list[str]:
    """Digests that tell a recording again: of where it is, and of its size and beginning."""
    where = os.path.relpath(os.path.realpath(path), out.resolve())
    try:
        with (file := files.locate(path)).open("rb") as stream:
            content = b"%d %b" % (file.stat().length, stream.read(_SAMPLE))
    except OSError:  # Decoding will give the cause.
        content = b""
    return [hashlib.sha256(x).hexdigest()[:16] for x in (os.fsencode(where), content)]


def in_order(name: str) -> list[Any]:
    """A key by which Week 2 comes before Week 10."""
    parts = re.split(r"(\d{1,18})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def has_overview(out: Path) -> bool:
    return ledger.address(OVERVIEW) in ledger.read(out)


def _report(out: Path, folder: Path, marks: Sequence[str]) -> Report:
    with contextlib.suppress(ValueError, TypeError, LookupError):
        (found,) = json.loads(files.read_text(folder / SEGMENTS))
        segments = found["segments"]
        labels = [*found["scores"], *(x["label"] for x in segments)]
        if all(isinstance(x, str) for x in (found["file"], *labels)) and (
            segments[-1]["end"] > 0 and all(x["end"] >= x["start"] for x in segments)
        ):
            place = Place(found["file"], folder.relative_to(out).as_posix())
            return Report(place, marks, labels, segments)
    raise InputError(f"{folder / SEGMENTS}: no longer holds a timeline; mend it, or move it away")


def reports(out: Path) -> list[Report]:
    """Every lesson that has a report in a subfolder, in the order of their names."""
    found = []
    for name, subfolders, _ in itertools.islice(os.walk(out), 1, None):
        if has_overview(folder := Path(name)):  # Another term.
            subfolders.clear()
        elif (written := ledger.read(folder)) and (folder / SEGMENTS).exists():
            found.append(_report(out, folder, written.get("recording", ())))
    return sorted(found, key=lambda report: (in_order(report.place.name), report.place))


def _titles(paths: Sequence[str], given: Sequence[str]) -> list[str]:
    """Reports get shared, so a name holds no more of a path than tells the recordings apart.

    That is its place in the folder that the user gave, after the fewest parts of that folder's own.
    """
    folders = sorted((Path(os.path.abspath(x)) for x in given if os.path.isdir(x)), key=str)
    homes = [next((x for x in folders if x in Path(p).parents), Path(p).parent) for p in paths]
    if len(distinct := set(homes)) == 1:
        root = os.path.commonpath([os.path.dirname(path) for path in paths])
        return [os.path.relpath(path, root) for path in paths]
    shared = Path(os.path.commonpath(homes))
    below = {home: home.relative_to(shared).parts for home in distinct}
    for depth in itertools.count(1):
        names = [
            os.path.join(*below[home][-depth:], os.path.relpath(path, home))
            for path, home in zip(paths, homes, strict=True)
        ]
        if len(set(names)) == len(names) and len({x[-depth:] for x in below.values()}) == len(
            below
        ):
            break
    return names


def _own_place(path: str, name: str, known: Sequence[Report], out: Path) -> Place | None:
    """That of the recording's earlier report. It may since have been edited, or have moved."""
    where, content = marks(path, out)
    found = [x for x in known if where in x.marks]
    found += [x for x in known if x.place.name == name and (not x.marks or content in x.marks)]
    return found[0].place if found else None


def places(paths: Sequence[str], given: Sequence[str], out: Path) -> list[Place]:
    """Each recording keeps the place that it has in `out`, and no other takes that."""
    known, names = reports(out), _titles(paths, given)
    stems = [os.path.splitext(name)[0] for name in names]
    counts = collections.Counter(stem.casefold() for stem in stems)
    taken = {x.casefold() for x in (PAGE, OVERVIEW, *(report.place.folder for report in known))}
    titles, found = {report.place.name for report in known}, list[Place]()
    for index, (path, name, stem) in enumerate(zip(paths, names, stems, strict=True)):
        place = _own_place(path, name, known, out)
        if not place or place in found:
            folders = itertools.chain(
                [stem] if counts[stem.casefold()] == 1 else [],
                (f"{name}.{number}" for number in itertools.count(index + 1)),
            )
            repeats = (f"{name} ({number})" for number in itertools.count(2))
            place = Place(
                next(x for x in itertools.chain([name], repeats) if x not in titles),
                next(x for x in folders if x.casefold() not in taken),
            )
        taken.add(place.folder.casefold())
        titles.add(place.name)
        found.append(place)
    return found
