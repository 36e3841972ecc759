"""Scoring clips. Each is counted once, whatever the batch size and the number of devices."""

import pickle
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from mast_input.catalog import Catalog
from mast_input.errors import InputError, some
from mast_input.loading import dataset as datasets
from mast_input.loading.dataset import Dataset
from mast_input.loading.splits import named_sets
from mast_input.progress import tqdm
from mast_input.sources.base import Source
from mast_jax.inference.feature_cache import cache_folder
from mast_jax.inference.runner import Runner
from mast_jax.models.base import Tree
from mast_jax.tasks.base import Predictor, Report, match_labels


def label_indices(catalog: Catalog, labels: tuple[str, ...], rows: np.ndarray) -> np.ndarray:
    """The model's index for each of the data's classes, matched by name."""
    found = match_labels(catalog.classes, labels)
    if len(unknown := np.flatnonzero((found < 0) & (catalog.class_counts(rows) > 0))):
        names = some(catalog.classes[i] for i in unknown)
        raise InputError(f"the data has classes that the model does not know: {names}")
    return found


def _from_every_host(outcomes: list[Any]) -> list[list[Any]]:
    if jax.process_count() == 1:
        return [outcomes]
    content = np.frombuffer(pickle.dumps(outcomes), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(content)))
    gathered = multihost_utils.process_allgather(np.pad(content, (0, sizes.max() - len(content))))
    return [pickle.loads(part[:size].tobytes()) for part, size in zip(gathered, sizes, strict=True)]


def load_for(task: Predictor, source: Source, cache_bytes: float, cache_dir: str = "") -> Dataset:
    if task.timed:
        return datasets.load_timed(source, task.rate, task.stereo, cache_folder(cache_dir))
    return datasets.load(source, task.rate, cache_bytes, cache_folder(cache_dir))


def score(
    runner: Runner,
    variables: Tree,
    dataset: Dataset,
    rows: np.ndarray,
    trained: np.ndarray | None = None,
) -> Report:
    """Hosts score a share each, at their own pace, and all of them get the whole report.

    Given the rows that `trained`, it also reports seen and unseen instructors and named test sets.
    """
    task, catalog, host = runner.task, dataset.catalog, jax.process_index()
    indices = label_indices(catalog, task.spec.labels or catalog.classes, rows)
    mine = np.array_split(rows, jax.process_count())[host]
    results = runner.run_all(runner.place(variables), dataset.recordings(mine))
    shown = tqdm(results, "Scoring", len(mine), leave=False, unit="clip", disable=host > 0 or None)
    outcomes = [
        task.outcome(windows, dataset.truth(row, indices))
        for row, windows in zip(mine, shown, strict=True)
    ]
    outcomes = [outcome for share in _from_every_host(outcomes) for outcome in share]
    report = task.report(outcomes)
    if report.clips:
        report = report._replace(clips=report.clips._replace(names=[*map(catalog.name, rows)]))
    if trained is not None and dataset.annotations is not None:
        for name, part in named_sets(catalog, rows, trained).items():
            metrics = task.report(
                [outcomes[i] for i in np.flatnonzero(np.isin(rows, part))]
            ).metrics
            report.metrics.update({f"{name}/{key}": value for key, value in metrics.items()})
    return report
