"""What a run and its model remember of their clips, so that no later test takes them for new.

Each split has an array of its clips' digests, and one of their recordings' identities. A clip is
recognised by either: digests hold wherever a lossy decoder rounds differently, and identities
hold across containers and cuts.
"""

from collections.abc import Mapping

import numpy as np

from mast_input.catalog import TEST, TRAIN, VALIDATION, Catalog
from mast_input.loading import splits as splitting

Stored = Mapping[str, np.ndarray]
INHERITED = "inherited"  # The audio that trained or selected the model's ancestors.
_ROWS = "rows"  # Each row's place in `_SPLITS`, or -1.
_SPLITS = (TRAIN, VALIDATION, TEST)
_MOST_LISTED = 100_000  # A larger published dataset keeps its own splits apart.


def describe(catalog: Catalog, splits: splitting.Splits, inherited: np.ndarray) -> Stored:
    stored = {_ROWS: np.full(len(catalog), -1, np.int8), INHERITED: inherited}
    for index, name in enumerate(_SPLITS):
        stored[_ROWS][splits[name]] = index
        if not catalog.official or len(catalog) <= _MOST_LISTED:
            stored[name] = np.unique(catalog.digests[splits[name]])
            stored[f"{name}_recordings"] = np.unique(catalog.recordings[splits[name]])
    return stored


def marks(stored: Stored, *names: str) -> np.ndarray:
    """The digests and identities of the named splits, for `Catalog.among`."""
    keys = [key for name in names for key in (name, f"{name}_recordings") if key in stored]
    return np.unique(np.concatenate([np.zeros(0, np.uint64), *(stored[key] for key in keys)]))


def exposure(*models: Stored) -> np.ndarray:
    """All that trained or selected these models, or any that they were fine-tuned from."""
    found = (marks(stored, TRAIN, VALIDATION, INHERITED) for stored in models)
    return np.unique(np.concatenate([np.zeros(0, np.uint64), *found]))


def recall(catalog: Catalog, rule: splitting.SplitRule, stored: Stored) -> splitting.Splits:
    """The splits that a run gave this same data, whatever `assign` would draw today."""
    if _ROWS in stored:
        return {name: np.flatnonzero(stored[_ROWS] == i) for i, name in enumerate(_SPLITS)}
    return splitting.assign_as_spelt(catalog.unidentified(), rule)  # As format version 1 drew.


def unseen(catalog: Catalog, rows: np.ndarray, stored: Stored) -> np.ndarray:
    """`rows`, without those that a model's ancestors learnt from."""
    return rows[~catalog.among(marks(stored, INHERITED))[rows]]
