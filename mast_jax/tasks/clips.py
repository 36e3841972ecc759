"""What the tasks on clips of one length share."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mast_input.catalog import Catalog
from mast_jax.features.stored_mels import check_stored, model_input, stacked
from mast_jax.models.base import Weights
from mast_jax.models.tagger import ClipArchitecture
from mast_jax.tasks.base import Task

_FIT_BATCHES, _FIT_BATCH = 16, 16


class ClipTask(Task):
    architecture: ClipArchitecture

    def setup(self) -> None:
        self.hop = self.window // 2 // self.timeline_hop * self.timeline_hop or self.window // 2

    def check_mels(self, settings: Mapping[str, Any]) -> None:
        check_stored(self.architecture.mel_transform(), settings)

    def fit(self, examples: Any, catalog: Catalog, rows: np.ndarray) -> Weights:
        def batches() -> Iterator[Any]:
            order = np.random.default_rng(seed := self.values["seed"]).permutation(rows)
            count = -(-len(rows) // _FIT_BATCH)
            for batch in np.resize(order, (_FIT_BATCHES, _FIT_BATCH))[:count]:
                clips = (examples(int(row), [seed, int(row)]) for row in batch)
                yield model_input(stacked(clips))

        return self.architecture.fit(batches())
