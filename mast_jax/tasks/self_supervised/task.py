"""The self-supervised task."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict

from mast_input.catalog import Catalog
from mast_input.errors import InputError
from mast_input.loading.clips import UnlabelledExamples
from mast_input.loading.dataset import Dataset
from mast_input.loading.splits import Splits
from mast_input.sources.pieces import WINDOWS_IN_PIECE
from mast_jax.features.stored_mels import model_input
from mast_jax.models.base import Tree, flat, nested
from mast_jax.registry import TASKS
from mast_jax.tasks.base import Batch, Examples, Loss, Report, Step, Windows
from mast_jax.tasks.clips import ClipTask
from mast_jax.tasks.self_supervised import neighbours, objective
from mast_jax.tasks.self_supervised.settings import Augment, Objective, Options, Teacher
from mast_jax.tasks.self_supervised.views import views

_SMALLEST_BATCH = 8
_SIGN_STEPS = 20
_LEAST_AUDIBLE, _LEAST_SPREAD, _LEAST_RANK = 0.02, 1e-3, 1.01


@TASKS.register("self_supervised")
class SelfSupervised(Options, ClipTask):
    decoded_outputs = ("embedding",)
    headline = "neighbour_accuracy"

    def setup(self) -> None:
        super().setup()
        self._options = Objective.of(self.values)
        if not self.architecture.spans:
            raise InputError(
                f"model.name: {self.values['model.name']} cannot be told which time to leave out,"
                " as self-supervision needs; use mast"
            )
        if self.architecture.spans < 2:
            raise InputError(
                "frontend.clip_seconds: is too short to mask any time; lengthen it, and"
                " model.fold_frames if that is set"
            )
        if not self.run:
            return
        if self.values["train.batch_size"] < _SMALLEST_BATCH * self.values["train.accumulate"]:
            raise InputError(
                f"train.batch_size: clips are told apart within a pass, which needs"
                f" {_SMALLEST_BATCH} of them at least"
            )
        if self.values.get("augment.drop_time"):
            raise InputError("augment.drop_time: this task masks time itself; set loss.masked")

    @classmethod
    def is_multi_label(cls, config: ConfigDict, catalog: Catalog) -> bool:
        return False

    def examples(self, dataset: Dataset, splits: Splits) -> Examples:
        return UnlabelledExamples(dataset, self.window)

    def draws(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """A long recording that was prepared whole counts as the pieces that it would make."""
        pieces = dataset.catalog.seconds[rows] * self.rate // (WINDOWS_IN_PIECE * self.window)
        return rows.repeat(np.maximum(pieces, 1).astype(int))

    @functools.cached_property
    def _timeline_shape(self) -> tuple[int, ...]:
        def run() -> Array:
            return self.module.init_with_output(jax.random.key(0), jnp.zeros((1, self.window)))[0]

        return jax.eval_shape(run)["timeline"].shape[1:]

    @property
    def _heads(self) -> objective.Heads:
        return objective.Heads(self._options.head_width)

    def init(self, key: Array) -> Tree:
        weights = super().init(key)
        if not self.run:  # A saved model has no heads.
            return weights
        rows = jnp.zeros((1, *self._timeline_shape))
        heads = {
            level: self._heads.init(jax.random.fold_in(key, index), rows)["params"]
            for index, level in enumerate(("clip", "moment"))
        }
        signs = dict.fromkeys(("audible", "spread", "rank"), jnp.zeros(()))
        return weights | flat({"params": {"task": heads}, "batch_stats": {"task": signs}})

    def _of_teacher(self, variables: Tree) -> Tree:
        params = flat(variables["params"])
        return nested({name: x for name, x in params.items() if ".predictor." not in name})

    def initial_state(self, variables: Tree) -> Any:
        return self._of_teacher(variables)

    def next_state(self, variables: Tree, step: Step) -> Any:
        left = 0.5 + 0.5 * jnp.cos(np.pi * step.number.astype(float) / self.values["train.steps"])
        share = (1 - Teacher.of(self.values).decay) * left
        return optax.incremental_update(self._of_teacher(variables), step.state, share)

    def _mask(self, key: Array) -> tuple[Array, Array]:
        """The spans that the student hears, and the rest."""
        spans = self.architecture.spans
        kept = int(np.clip(round(spans * (1 - self._options.masked)), 1, spans - 1))
        order = jax.random.permutation(key, spans)
        return jnp.sort(order[:kept]), jnp.sort(order[kept:])

    def loss(self, variables: Tree, batch: Batch, step: Step) -> Loss:
        options, model, name = self._options, self.architecture, self.architecture.network_name
        view_key, mask_key, dropout_key = jax.random.split(step.key, 3)
        frontend = model.frontend.bind({"constants": variables["constants"]["frontend"]})
        moments, width = self._timeline_shape
        augment = Augment.of(self.values)
        heard = views(frontend, model_input(batch), augment, model.stride, moments, view_key)
        kept, rest = self._mask(mask_key)
        ours = (jnp.arange(moments)[:, None] % model.spans == kept[None]).any(1)[None]
        whole = options.teacher_hears == "all"

        params, rngs = variables["params"], {"dropout": dropout_key}
        run = model.network.apply
        student = run({"params": params[name]}, heard.student, True, kept, rngs=rngs)
        teacher = run({"params": step.state[name]}, heard.teacher, False, None if whole else rest)

        theirs = heard.audible if whole else heard.audible & ~ours
        clips = ((heard.audible & ours).any(1) & theirs.any(1))[:, None]

        def loss_on(level: str, output: str, counted: Array) -> Array:
            found, wanted = (x[output].reshape(*counted.shape, width) for x in (student, teacher))
            predicted: Any = self._heads.apply({"params": params["task"][level]}, found)
            own = {"params": step.state["task"][level]}
            targets: Any = self._heads.apply(own, wanted, method="target")
            return objective.prediction_loss(predicted, targets, counted, options.temperature)

        clip_loss = loss_on("clip", "embedding", clips)
        moment_loss = loss_on("moment", "timeline", theirs & clips)
        # The signs of a fault are running means, so that one odd batch does not stop a run.
        signs = {"audible": clips.mean(), **objective.variety(teacher["embedding"])}
        share = 1 / jnp.minimum(step.number + 1, _SIGN_STEPS).astype(float)
        signs = optax.incremental_update(signs, variables["batch_stats"]["task"], share)
        metrics = {"clip_loss": clip_loss, "moment_loss": moment_loss, **signs}
        total = clip_loss + options.moment_weight * moment_loss
        return Loss(total, metrics, {"batch_stats": {"task": signs}})

    def fault(self, metrics: Mapping[str, float]) -> str:
        if metrics["audible"] < _LEAST_AUDIBLE:
            return (
                "hardly any clip has sound in both the masked time and the rest, so there is"
                " nothing to learn. Check that the data is not silent, or shorten"
                " frontend.clip_seconds"
            )
        advice = (
            ". Unless the clips are all alike, lower optimizer.learning_rate or weight_decay, or"
            " raise teacher.decay"
        )
        if metrics["spread"] < _LEAST_SPREAD:
            return f"the model has collapsed: every clip gets the same embedding{advice}"
        if metrics["rank"] < _LEAST_RANK:
            return f"the model has collapsed: the embeddings lie on one line{advice}"
        return ""

    def exported(self, outputs: dict[str, Array]) -> dict[str, Array]:
        return {name: outputs[name] for name in ("embedding", "timeline")}

    def clip_scores(self, windows: Windows) -> np.ndarray:
        return np.zeros(0)

    def outcome(self, windows: Windows, truth: np.ndarray) -> Any:
        weights = windows.energies + 1e-12
        return np.average(windows.outputs["embedding"], 0, weights).astype(np.float32), truth

    def report(self, outcomes: Sequence[Any]) -> Report:
        embeddings, labels = zip(*outcomes, strict=True)
        return neighbours.report(np.stack(embeddings), labels)

    def selection_metric(self, metrics: Mapping[str, Any]) -> list[float]:
        """A tie keeps the last weights. Labels only choose in a run that is told to watch them."""
        watching = self.values["train.patience"] or self.values["optimizer.schedule"] == "plateau"
        return [metrics.get(self.headline, 0.0) if watching else 0.0]

    def search_space(self) -> list[str]:
        return ["loss.temperature=0.05:0.4", "augment.frequency_shift=0:6"]
