"""The per-class table, and pictures of a report and of the training curves."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from matplotlib.figure import Figure

from mast_input import files
from mast_input.tables import write_table
from mast_jax.evaluation.clip_tables import write_clips
from mast_jax.tasks.base import Report

_NAMED_CLASSES = 100


def save(figure: Figure, path: epath.Path) -> None:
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
            text = f"{shares[row, column]:.0%}" if counts.max() > 9999 else str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    return figure


def _precision_recall(curves: Mapping[str, np.ndarray]) -> Figure:
    figure = Figure((6, 4.5))
    axes = figure.subplots()
    shown = list(curves)[:30]
    styles = ("-", "--", ":")
    lines = [axes.plot(*curves[name].T, styles[i // 10])[0] for i, name in enumerate(shown)]
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.01))
    legend = axes.legend(lines, [name[:40] for name in shown], loc=(1.02, 0), fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _minutes(minutes: np.ndarray, labels: Sequence[str]) -> Figure:
    """The paper's Fig. 6: a panel for each activity, and a point for each recording."""
    count = min(len(labels), 30)
    columns = min(count, 5)
    rows = -(-count // columns)
    figure = Figure((2.7 * columns, 2.8 * rows), layout="constrained")
    for index, label in enumerate(labels[:count]):
        axes, (true, found) = figure.add_subplot(rows, columns, index + 1), minutes[:, index].T
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        axes.scatter(true, found, 14)
        error = np.sqrt(np.mean((found - true) ** 2))
        axes.set_title(f"{label[:24]}: RMSE {error:.2f}", fontsize=10, parse_math=False)
    figure.supxlabel("True minutes")
    figure.supylabel("Predicted minutes")
    return figure


def write_report(folder: epath.Path, report: Report, labels: Sequence[str]) -> None:
    if report.per_class:
        rows = [list(report.per_class[0]), *(list(row.values()) for row in report.per_class)]
        with files.writing(folder / "per_class.csv") as draft:
            draft.write_text(write_table(rows), encoding="utf-8", errors="replace")
    if report.clips and report.clips.names:
        write_clips(folder, report.clips, labels)
    if report.confusion is not None:
        save(_confusion(report.confusion, labels), folder / "confusion.png")
    if report.curves:
        save(_precision_recall(report.curves), folder / "precision_recall.png")
    if report.minutes is not None:
        save(_minutes(report.minutes, labels), folder / "minutes.png")


def write_curves(folder: epath.Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Loss, and the validation metrics that lie between 0 and 1, against the step."""
    names = sorted({key for row in rows for key in row if key.startswith("validation_")})
    unbounded = ("loss", "examples", "d_prime", "hours", "rmse", "/")
    bounded = [name for name in names if not any(word in name for word in unbounded)]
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
    save(figure, folder / "curves.png")
