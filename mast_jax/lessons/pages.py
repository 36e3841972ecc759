"""The lesson's page and the term's overview, each one HTML file that loads nothing."""

import base64
import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from mast_input.annotations import schemes
from mast_input.tables import write_table
from mast_jax.lessons.figures import Figures, Reading
from mast_jax.lessons.talk import Segments, Talk
from mast_jax.models.staged import Span

# Okabe and Ito's palette. Every label also has a lane or a column, so colour is never alone.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#B8A900", "#7B68CE")
_QUIET, _GREY = (schemes.NO_VOICE, "silence", "sil", "s"), "#8A8F98"
_FIRST = (schemes.SINGLE, schemes.TEACHER), (schemes.STUDENT,)
_COLUMNS = 700
_FAINT_DB, _LOUD_DB = -70, -20  # The strip has one scale, so that a quiet recording looks quiet.


class Lesson(NamedTuple):
    name: str
    page: str  # Its address from the overview.
    figures: Figures


class Links(NamedTuple):
    """From a lesson's page. An address is empty if there is nothing to link to."""

    sound: str
    sound_bytes: int
    overview: str


class Origin(NamedTuple):
    """How a lesson was labelled."""

    bundled: str  # The name of a bundled model; empty for any other.
    follows: bool  # The model follows one voice,
    teacher: Span | None  # which the user named by this stretch.


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def rounded(minutes: Mapping[str, float]) -> dict[str, int]:
    """Whole seconds that add up to the whole."""
    exact = np.array(list(minutes.values())) * 60
    parts = exact.astype(int)
    parts[np.argsort(parts - exact, kind="stable")[: round(exact.sum()) - parts.sum()]] += 1
    return dict(zip(minutes, parts.tolist(), strict=True))


def percent(share: float) -> str:
    """Every share is rounded here and by itself, so that it reads the same wherever it stands."""
    return f"{round(share, 3):.1%}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mast_jax.lessons"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"clock": clock, "rounded": rounded, "percent": percent}


def _render(name: str, script: str, reading: Reading, shown: Sequence[str], **values: Any) -> bytes:
    """`shown` are the labels that occur. A model with few labels lists the others too."""
    labels = [x for x in reading.labels if x in shown or len(reading.labels) <= 12]
    labels.sort(key=lambda label: [label in _QUIET, *(label not in x for x in _FIRST)])
    colours = {
        x: _GREY if x in _QUIET else _COLOURS[i % len(_COLOURS)] for i, x in enumerate(labels)
    }
    script = _TEMPLATES.get_template(script).render()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _TEMPLATES.get_template(name).render(
        reading=reading, colours=colours, script=script, script_digest=digest, **values
    )
    return page.encode(errors="replace")


def _outline(decibels: np.ndarray) -> str:
    """The loudness strip, as the points of a polygon in a unit square."""
    edges = np.linspace(0, len(decibels), min(len(decibels), _COLUMNS), endpoint=False).astype(int)
    power = np.add.reduceat(10 ** (decibels / 10), edges) / np.diff(edges, append=len(decibels))
    level = 10 * np.log10(power)
    heights = ((level - _FAINT_DB) / (max(level.max(), _LOUD_DB) - _FAINT_DB)).clip(0, 1)
    points = zip(np.linspace(0, 1, len(heights)), heights, strict=True)
    return " ".join(["0,1", *(f"{x:.4f},{1 - y:.3f}" for x, y in points), "1,1"])


def lesson_page(
    name: str,
    links: Links,
    segments: Segments,
    decibels: np.ndarray,
    figures: Figures,
    reading: Reading,
    origin: Origin,
) -> bytes:
    lanes: dict[str, list[str]] = {label: [] for label in reading.labels}
    for segment in segments:
        lanes[segment["label"]].append(f"M{segment['start']:.2f} .5H{segment['end']:.2f}")
    steps = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 36_000)
    step = next(step for step in steps if figures.seconds / step <= 6)
    return _render(
        "lesson.html",
        "player.js",
        reading,
        [label for label, lane in lanes.items() if lane],
        title=name,
        links=links,
        segments=segments,
        lanes=lanes,
        outline=_outline(decibels),
        ticks=np.arange(0, figures.seconds * 0.93, step).tolist(),
        figures=figures,
        origin=origin,
        models=[origin.bundled],
    )


def overview_page(
    lessons: Sequence[Lesson], failed: Sequence[str], reading: Reading, models: Collection[str]
) -> bytes:
    totals = {x: sum(lesson.figures.minutes[x] for lesson in lessons) for x in reading.labels}
    shown = [label for label, minutes in totals.items() if minutes]
    values = {"lessons": lessons, "failed": failed, "totals": totals, "models": models}
    return _render(
        "overview.html", "sorting.js", reading, shown, title="Overview of lessons", **values
    )


def _talk_cells(talk: Talk | None) -> list[object]:
    if not talk:
        return ["", "", ""]
    pause = "" if talk.median_pause is None else round(talk.median_pause, 2)
    return [round(talk.share(schemes.TEACHER), 4), talk.student_turns, pause]


def overview_table(lessons: Sequence[Lesson], reading: Reading) -> bytes:
    header = ["lesson", "minutes"]
    header += [f"{label} {unit}" for unit in ("minutes", "share") for label in reading.labels]
    header += ["changes", "longest single voice minutes", "periods", "periods under threshold"]
    header += ["share of interaction", "teacher share of talk", "student turns"]
    header += ["median pause seconds"]
    rows: list[list[object]] = [list(header)]
    for name, _, figures in lessons:
        start, end = figures.longest_voice or (0, 0)
        minutes = np.array(list(figures.minutes.values()))
        numbers = np.round([figures.seconds / 60, *minutes, *minutes * 60 / figures.seconds], 4)
        low = sum(period.low for period in figures.periods) if reading.interaction else ""
        share = round(figures.interaction.share, 4) if reading.interaction else ""
        rest = [figures.changes, round((end - start) / 60, 4), len(figures.periods), low]
        rows.append([name, *numbers.tolist(), *rest, share, *_talk_cells(figures.talk)])
    return write_table(rows).encode(errors="replace")
