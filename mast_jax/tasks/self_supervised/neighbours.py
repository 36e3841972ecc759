"""Judging embeddings by labels that they never saw: does a clip's nearest neighbour share one?"""

from collections.abc import Sequence

import numpy as np

from mast_jax.tasks.base import Report

_ROWS = 1024  # Of the similarities at once.


def nearest(embeddings: np.ndarray) -> np.ndarray:
    """For each row, the other one with the largest cosine, once the mean is taken away."""
    centred = embeddings - embeddings.mean(0)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)
    found = []
    for start in range(0, len(centred), _ROWS):
        similarity = centred[start : start + _ROWS] @ centred.T
        np.fill_diagonal(similarity[:, start:], -np.inf)
        found.append(similarity.argmax(1))
    return np.concatenate(found)


def report(embeddings: np.ndarray, labels: Sequence[np.ndarray]) -> Report:
    metrics: dict[str, float] = {"examples": len(labels)}
    if len(labels) > 1:
        pairs = zip(labels, nearest(embeddings), strict=True)
        hits = [not set(own).isdisjoint(labels[other]) for own, other in pairs]
        metrics["neighbour_accuracy"] = float(np.mean(hits))
    return Report(metrics, [], None)
