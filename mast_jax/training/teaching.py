"""What teachers change in a run's plan: its classes, and what unlabelled clips are used for."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from mast_input.catalog import TRAIN, Catalog
from mast_input.errors import InputError
from mast_input.loading import membership, soft_labels
from mast_input.loading.splits import Splits, with_unlabelled_training
from mast_input.sources.base import Source
from mast_jax.checkpoints.folder import SavedModel

log = logging.getLogger(__name__)


class Teachers(NamedTuple):
    labels: tuple[str, ...]  # The first one's.
    multi_label: bool
    exposure: dict[str, np.ndarray]  # For each live one, marks of the clips that it learnt from.

    def naming(self, source: Source) -> Source:
        """Data without any label gets the teacher's classes."""
        if source.catalog.classes:
            return source
        return source._replace(catalog=source.catalog.with_classes(self.labels))

    def deciding(self, config: ConfigDict, catalog: Catalog) -> Catalog:
        """The clips that say whether a model gives one label or several.

        Under a teacher that gives one, a clip without any is unlabelled, and not free of them all.
        """
        single = not self.multi_label or config.data.get("labels") == "single"
        return catalog.take(np.flatnonzero(catalog.label_counts)) if single else catalog

    def split(self, catalog: Catalog, splits: Splits) -> Splits:
        splits = with_unlabelled_training(catalog, splits)
        if count := int((catalog.label_counts[splits[TRAIN]] == 0).sum()):
            log.info(f"{count:,} training clips have no label, and learn from the teacher alone")
        for name, marks in self.exposure.items():
            soft_labels.refuse_seen_tests(catalog, splits, marks, name)
        return splits


def open_teachers(config: ConfigDict, open_model: Callable[[str], SavedModel]) -> Teachers | None:
    if not (text := config.get("distill.teacher", "")):
        return None
    if not (sources := soft_labels.live_teachers(text)):
        header = soft_labels.read_header(text)
        return Teachers(tuple(header["class_ids"]), header.get("multi_label", True), {})
    try:
        models = {source: open_model(source) for source in sources}
    except InputError as error:
        raise InputError(f"distill.teacher: {error}") from None
    exposure = {name: membership.exposure(model.splits) for name, model in models.items()}
    first = models[sources[0]].spec
    return Teachers(first.labels, first.multi_label, exposure)
