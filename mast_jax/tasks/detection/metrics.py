"""mAP over temporal IoU, event- and segment-based F1 as sed_eval defines them, and clip scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mast_jax.tasks.base import Report
from mast_jax.tasks.detection.seams import END, LABEL, SCORE, START, temporal_iou
from mast_jax.tasks.tagging import metrics as tagging_metrics

COLLAR, _LENGTH_SHARE = 0.2, 0.2
_IOUS = np.linspace(0.5, 0.95, 10)


class Outcome(NamedTuple):
    found: np.ndarray  # Even the events that score under the threshold.
    truth: np.ndarray
    clip_scores: np.ndarray


def neighbours(found: np.ndarray, truth: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """The true and the found event of each pair whose onsets are near. `found` is in order."""
    low, high = (np.searchsorted(found[:, START], truth[:, START] + x) for x in (-reach, reach))
    rows = np.arange(len(truth)).repeat(high - low)
    return rows, np.arange(len(rows)) - (np.cumsum(high - low) - high)[rows]


def most_matches(rows: np.ndarray, columns: np.ndarray) -> int:
    """How many of these pairs can hold at once, if no event is in two."""
    from scipy import sparse

    if not len(rows):
        return 0
    graph = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)))
    return int((sparse.csgraph.maximum_bipartite_matching(graph) >= 0).sum())


def _matches(found: np.ndarray, truth: np.ndarray, ends: bool) -> int:
    """The most pairs whose onsets, and perhaps ends, agree."""
    rows, columns = neighbours(found, truth, COLLAR + 0.01)
    true, near = truth[rows], found[columns]
    agree = np.abs(true[:, START] - near[:, START]) <= COLLAR
    if ends:
        slack = np.maximum(COLLAR, _LENGTH_SHARE * (true[:, END] - true[:, START]))
        agree &= np.abs(true[:, END] - near[:, END]) <= slack
    return most_matches(rows[agree], columns[agree])


def _seconds(events: np.ndarray) -> set[int]:
    return {s for start, end in events[:, :2] for s in range(int(start), int(np.ceil(end)))}


def counts(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Hits, found and true, for one class: by onset, by onset and end, and by whole seconds."""
    found = found[np.argsort(found[:, START], kind="stable")]
    events = [(_matches(found, truth, ends), len(found), len(truth)) for ends in (False, True)]
    active, true = _seconds(found), _seconds(truth)
    return np.array([*events, (len(active & true), len(active), len(true))])


def f1(counted: np.ndarray) -> list[float]:
    return (2 * counted[:, 0] / np.maximum(counted[:, 1:].sum(1), 1)).tolist()


def _hits(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(found, IoUs): whether each takes a true event, the best-scoring choosing first."""
    hits, taken = np.zeros((len(found), len(_IOUS)), bool), np.zeros((len(truth), len(_IOUS)), bool)
    truth = truth[np.argsort(truth[:, START])]
    lows = np.searchsorted(np.maximum.accumulate(truth[:, END]), found[:, START])
    highs, levels = np.searchsorted(truth[:, START], found[:, END]), np.arange(len(_IOUS))
    for row in np.argsort(-found[:, SCORE], kind="stable"):
        if (near := slice(lows[row], highs[row])).start < near.stop:
            iou = temporal_iou(truth[near], found[row : row + 1]) * ~taken[near]
            hits[row] = iou.max(0) >= _IOUS
            taken[near][iou.argmax(0), levels] |= hits[row]
    return hits


def _average_precision(hits: np.ndarray, scores: np.ndarray, total: int) -> np.ndarray:
    """For each IoU: the area under the precision envelope, as in PASCAL VOC."""
    hits = hits[np.argsort(-scores, kind="stable")]
    precision = hits.cumsum(0) / np.arange(1, len(hits) + 1)[:, None]
    return (np.maximum.accumulate(precision[::-1])[::-1] * hits).sum(0) / total


def clip_report(outcomes: Sequence[tuple[np.ndarray, np.ndarray]], labels: Sequence[str]) -> Report:
    """Scores the recordings whose events all have one label. F1 and its parts are class means."""
    single = [
        (scores, int(events[0, LABEL]))
        for scores, events in outcomes
        if len(set(events[:, LABEL])) == 1
    ]
    if not single:
        return Report({"clip_examples": 0}, [], None)
    scores, truth = np.stack([x for x, _ in single]), [label for _, label in single]
    found = tagging_metrics.report(scores, np.eye(len(labels), dtype=bool)[truth], labels, False)
    rows = [row for row in found.per_class if row["support"]]
    precision, recall = np.array([(row["precision"] or 0, row["recall"]) for row in rows]).T
    metrics = {
        "clip_examples": len(single),
        "clip_accuracy": found.metrics["accuracy"],
        "clip_precision": float(precision.mean()),
        "clip_recall": float(recall.mean()),
        "clip_F1": float(np.mean(2 * precision * recall / np.maximum(precision + recall, 1e-9))),
    }
    return found._replace(metrics=metrics)


def report(outcomes: Sequence[Outcome], labels: Sequence[str], threshold: float) -> Report:
    rows, total, precisions = [], np.zeros((3, 3), int), []
    for index, label in enumerate(labels):
        own = [[x[x[:, LABEL] == index] for x in outcome[:2]] for outcome in outcomes]
        counted = np.sum([counts(x[x[:, SCORE] >= threshold], truth) for x, truth in own], 0)
        total += counted
        (hits, chosen, true), precision = counted[0].tolist(), None
        if true:
            scores = np.concatenate([found[:, SCORE] for found, _ in own])
            precisions.append(
                _average_precision(np.concatenate([_hits(*x) for x in own]), scores, true)
            )
            precision = float(precisions[-1][0])
        rows.append(
            {
                "label": label,
                "events": true,
                "precision": hits / chosen if chosen else None,
                "recall": hits / true if true else None,
                "event_F1": f1(counted)[0],
                "AP": precision,
            }
        )
    clips = clip_report([(outcome.clip_scores, outcome.truth) for outcome in outcomes], labels)
    metrics: dict[str, Any] = {
        "examples": len(outcomes),
        "events": int(total[0, 2]),
        **dict(zip(("event_F1", "event_F1_with_ends", "segment_F1"), f1(total), strict=True)),
        "mAP": float(np.mean(precisions, 0)[0]) if precisions else None,
        "mAP_50_95": float(np.mean(precisions)) if precisions else None,
        **clips.metrics,
        "classes_without_positives": [row["label"] for row in rows if not row["events"]],
    }
    return Report(metrics, rows, clips.confusion)
