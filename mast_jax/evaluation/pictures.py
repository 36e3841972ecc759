"""The per-class table, and pictures of the confusion matrix and the training curves."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from matplotlib.figure import Figure

from mast_input import files
from mast_input.tables import write_table
from mast_jax.tasks.base import Report

_NAMED_CLASSES = 100


def _save(figure: Figure, path: epath.Path) -> None:
    with files.writing(path) as draft, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The table has the exact labels.
        figure.savefig(draft, format="png", dpi=110, bbox_inches="tight")


def _confusion(counts: np.ndarray, labels: Sequence[str]) -> Figure:
    side = float(np.clip(len(labels) * 0.2, 4, 16))
    figure = Figure((side * 1.15, side))
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="Share of the true class", shrink=0.7)
    axes.set(xlabel="Predicted", ylabel="True")
    if len(labels) <= _NAMED_CLASSES:
        names = [label[:40] for label in labels]
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
        axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    return figure


def write_report(folder: epath.Path, report: Report, labels: Sequence[str]) -> None:
    rows = [list(report.per_class[0]), *(list(row.values()) for row in report.per_class)]
    with files.writing(folder / "per_class.csv") as draft:
        draft.write_text(write_table(rows), encoding="utf-8", errors="replace")
    if report.confusion is not None:
        _save(_confusion(report.confusion, labels), folder / "confusion.png")


def write_curves(folder: epath.Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Loss, and the validation metrics that lie between 0 and 1, against the step."""
    names = sorted({key for row in rows for key in row if key.startswith("validation_")})
    bounded = [name for name in names if not name.endswith(("loss", "examples", "d_prime"))]
    panels = {"Loss": ["loss", "validation_loss"]} | ({"Validation": bounded} if bounded else {})
    figure = Figure((5.5 * len(panels), 3.8))
    for axes, (title, keys) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for key in keys:
            if points := [(row["step"], row[key]) for row in rows if row.get(key) is not None]:
                axes.plot(*np.array(points).T, marker="." if len(points) < 50 else "", label=key)
        axes.set(title=title, xlabel="Step")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    _save(figure, folder / "curves.png")
