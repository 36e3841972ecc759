"""Note F1 as mir_eval defines it: by onset, by onset and pitch, and with the end too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mast_input.annotations.pitches import NOTE, to_hertz
from mast_jax.tasks.base import Report
from mast_jax.tasks.detection.metrics import f1, most_matches, neighbours
from mast_jax.tasks.transcription.decoding import END, PITCH, START

_SECONDS, _CENTS, _LENGTH_SHARE = 0.05, 50, 0.2
_DECIMALS = 4  # mir_eval rounds a difference in time to these, so that exactly 50 ms is within.
NAMES = ("onset_F1", "note_F1", "note_F1_with_ends")


class Outcome(NamedTuple):
    """Both have rows that begin with start, end and pitch."""

    found: np.ndarray
    truth: np.ndarray


def counts(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Hits, found and true, for each of `NAMES`."""
    found = found[np.argsort(found[:, START], kind="stable")]
    rows, columns = neighbours(found, truth, 2 * _SECONDS)
    true = truth[rows]
    apart = np.abs(true[:, :2] - found[columns, :2])
    # By way of hertz, so that exactly 50 cents rounds as it does in mir_eval.
    octaves = [np.log2(to_hertz(x[:, PITCH])) for x in (true, found[columns])]
    slack = np.maximum(_SECONDS, _LENGTH_SHARE * (true[:, END] - true[:, START]))
    tests = [
        apart[:, START].round(_DECIMALS) <= _SECONDS,
        np.abs(1200 * (octaves[0] - octaves[1])) <= _CENTS,
        apart[:, END].round(_DECIMALS) <= slack,
    ]
    hits = (most_matches(rows[x], columns[x]) for x in np.logical_and.accumulate(tests))
    return np.array([(hit, len(found), len(truth)) for hit in hits])


def report(outcomes: Sequence[Outcome]) -> Report:
    """Each F1 is the mean over the recordings, as papers give it. One with no notes, true or
    found, has no F1. The precision and recall pool all the notes.
    """
    counted = np.array([counts(*outcome) for outcome in outcomes])
    each = [f1(own) for own in counted if own.any()]
    means = np.mean(each, 0).tolist() if each else [None] * len(NAMES)
    hits, found, true = counted.sum(0)[1].tolist()
    row = {
        "label": NOTE,
        "notes": true,
        "found": found,
        "precision": hits / found if found else None,
        "recall": hits / true if true else None,
    }
    metrics: dict[str, Any] = {"examples": len(outcomes), "notes": true}
    return Report(metrics | dict(zip(NAMES, means, strict=True)), [row], None)
