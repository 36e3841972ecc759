"""`analyze`: recordings in, a folder of reports out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mast_input.errors import InputError
from mast_jax.inference.model import Model
from mast_jax.lessons import ledger, pages, playback, term
from mast_jax.lessons.figures import Reading, measure
from mast_jax.lessons.label_files import label_files
from mast_jax.lessons.listening import listen
from mast_jax.lessons.term import OVERVIEW, PAGE, Place
from mast_jax.models.staged import Span


class Request(NamedTuple):
    model: Model
    out: Path
    reading: Reading
    bundled: str  # The model's name, if it is a bundled one.
    track: int
    teacher: Span | None = None


def _link(target: str | Path, folder: Path) -> str:
    return ledger.address(os.path.relpath(target, folder))


def _origin(request: Request, folder: Path, content: str) -> tuple[pages.Origin, list[object]]:
    """A stretch that named the teacher holds for later runs too, while the `content` is the same.

    Also returns the ledger's note of that.
    """
    note = (
        [content, *request.teacher] if request.teacher else ledger.read(folder).get("teacher", [])
    )
    follows = request.model.takes_enrolment
    teacher = Span(*note[1:]) if follows and note[:1] == [content] else None
    return pages.Origin(request.bundled, follows, teacher), note


def _lesson(request: Request, path: str, place: Place) -> pages.Lesson:
    model, out, reading, bundled, track, _ = request
    folder, marks = out / place.folder, term.marks(path, out)
    origin, note = _origin(request, folder, marks[1])
    prediction, decibels = listen(model, path, track, origin.teacher)
    figures = measure(prediction["segments"], reading)
    copy = playback.copy_of(place.folder or Path(path).stem, out)
    sound = playback.playable(path, figures.seconds, track, copy)
    links = pages.Links(
        _link(sound, folder) if sound else "",
        sound.stat().st_size if sound else 0,
        _link(out / PAGE, folder) if place.folder else "",
    )
    page = pages.lesson_page(
        place.name, links, prediction["segments"], decibels, figures, reading, origin
    )
    labels = label_files(prediction | {"file": place.name}, Path(path).stem, _link(path, folder))
    ledger.publish(folder, labels | {PAGE: page}, recording=marks, bundled=bundled, teacher=note)
    return pages.Lesson(place.name, ledger.address(f"{place.folder}/{PAGE}"), figures)


def _overview(request: Request, failed: Sequence[Place]) -> None:
    """Of every report in the folder, whichever run and model made it."""
    if not (reports := term.reports(request.out)):
        return
    reading = request.reading.widened(x for report in reports for x in report.labels)
    lessons = [
        pages.Lesson(name, ledger.address(f"{folder}/{PAGE}"), measure(segments, reading))
        for (name, folder), _, _, segments in reports
    ]
    kept = {report.place for report in reports}
    left_out = [place.name for place in failed if place not in kept]
    noted = (ledger.read(request.out / place.folder).get("bundled") or "" for place in kept)
    models = {"builtin:voices" if x is True else x for x in noted}  # It was once the only one.
    page = pages.overview_page(lessons, left_out, reading, models)
    ledger.publish(request.out, {OVERVIEW: pages.overview_table(lessons, reading), PAGE: page})


def analyze(
    request: Request, paths: Iterable[str], given: Sequence[str]
) -> Iterator[pages.Lesson | InputError]:
    """A recording that fails gives its error.

    `given` are the files and folders in which the user named the `paths`. Unless that is one file,
    for a folder without an overview, each report has a subfolder.
    """
    unique = {os.path.abspath(path): path for path in paths}
    overview = len(unique) > 1 or any(map(os.path.isdir, given)) or term.has_overview(request.out)
    places = (
        term.places(list(unique), given, request.out)
        if overview
        else [Place(os.path.basename(path), "") for path in unique]
    )
    failed = []
    for path, place in zip(unique.values(), places, strict=True):
        try:
            yield _lesson(request, path, place)
        except InputError as error:
            failed.append(place)
            yield error
    if overview:
        _overview(request, failed)
