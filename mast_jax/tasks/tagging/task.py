"""The tagging task."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mast_input.errors import InputError
from mast_jax import runtime
from mast_jax.features.augment import Augmentation, mix
from mast_jax.features.stored_mels import model_input, needs_waveform, stacked
from mast_jax.models.base import Spec, Tree, Weights, nested
from mast_jax.registry import TASKS
from mast_jax.tasks import build_predictor
from mast_jax.tasks.base import Batch, Examples, Loss, Report, Step, Windows
from mast_jax.tasks.clips import ClipTask
from mast_jax.tasks.tagging import losses
from mast_jax.tasks.tagging.classifier import fit_classifier
from mast_jax.tasks.tagging.metrics import report
from mast_jax.tasks.tagging.settings import Augment, Criterion, Distill, Options, Warming
from mast_jax.tasks.tagging.teachers import LiveTeacher, embedding_loss
from mast_jax.tasks.tagging.thresholds import fit_thresholds
from mast_jax.tasks.tagging.timeline import Timeline

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from mast_input.catalog import Catalog
    from mast_input.loading.dataset import Dataset
    from mast_input.loading.splits import Splits

log = logging.getLogger(__name__)
_CLASSIFIER_CLIPS, _CLASSIFIER_BATCH = 2048, 8


class Pass(NamedTuple):
    """The network's pass over an augmented batch."""

    outputs: dict[str, Array]
    updates: Tree
    waveform: Array  # Before any augmentation.
    shares: Array | None

    def mixed(self, targets: Array) -> Array:
        """Each clip's targets, mixed as mixup mixed the clips."""
        return targets if self.shares is None else mix(targets, self.shares)


@TASKS.register("tagging")
class Tagging(Options, ClipTask):
    decoded_outputs = ("logits",)
    headline = "mAP"
    fits_thresholds = True

    def setup(self) -> None:
        super().setup()
        self.takes_lengths = self.architecture.takes_lengths

    def forward(
        self, variables: Tree, waveform: Array, lengths: Array | None = None
    ) -> dict[str, Array]:
        options = {} if lengths is None else {"lengths": lengths}
        outputs: Any = self.module.apply(variables, waveform, **options)
        return dict(outputs)

    def check_mels(self, settings: Mapping[str, Any]) -> None:
        super().check_mels(settings)
        augment = Augment.of(self.values)
        if self.run and augment.mixup and augment.mix_waveforms:
            raise needs_waveform("augment.mix_waveforms")
        if self.run and self.teachers:
            raise needs_waveform("distill.teacher, as a live model")
        for name in ("forward", "augment", "training_pass", "loss") if self.run else ("forward",):
            if getattr(type(self), name) is not getattr(Tagging, name):
                raise needs_waveform(f"{type(self).__name__}.{name}")

    def input_width(self, longest: int) -> int:
        """Short clips need not pay for a whole window. Each width is compiled, so there are few."""
        halvings = 3 if self.takes_lengths and self.architecture.any_length else 0
        return min(x for i in range(halvings + 1) if (x := self.window >> i) >= longest)

    def excerpt_outputs(self, variables: Tree, waveform: Array) -> dict[str, Array]:
        """For waveforms of one length, which may be less than a window."""
        if not (self.takes_lengths or self.architecture.any_length):
            waveform = jnp.pad(waveform, ((0, 0), (0, self.window - waveform.shape[1])))
        return self.forward(variables, waveform)

    @functools.cached_property
    def teachers(self) -> list[LiveTeacher]:
        from mast_input.loading.soft_labels import live_teachers

        found = []
        for name in live_teachers(Distill.of(self.values).teacher):
            assert self.run and self.run.open_model
            spec, weights = self.run.open_model(name)
            if not isinstance(task := build_predictor(spec, self.compute), Tagging):
                raise InputError(
                    f"distill.teacher: {name} is a {spec.task} model, and only taggers run live;"
                    " store its scores with `mast-jax teach`"
                )
            found.append(LiveTeacher(name, task, nested(weights), self.spec.labels, self.rate))
        return found

    def embedding_size(self, variables: Tree) -> int:
        waveform = jax.ShapeDtypeStruct((1, self.window), jnp.float32)
        return jax.eval_shape(self.forward, variables, waveform)["embedding"].shape[1]

    def init(self, key: Array) -> Tree:
        """A student that predicts its live teachers' embeddings has a linear map for each."""
        weights = super().init(key)
        opens = self.run and self.run.open_model
        if opens and Distill.of(self.values).embedding_weight and self.teachers:
            size = self.embedding_size(nested(weights))
            for index, teacher in enumerate(self.teachers):
                shape = size, teacher.task.embedding_size(teacher.variables)
                weights[f"params.task.teacher{index}.kernel"] = jnp.zeros(shape)
        return weights

    def frozen_state(self) -> Any:
        return [teacher.variables for teacher in self.teachers]

    @classmethod
    def is_multi_label(cls, config: ConfigDict, catalog: Catalog) -> bool:
        if config.data.labels == "single" and catalog.multi_label:
            name = catalog.name(int((catalog.label_counts != 1).argmax()))
            raise InputError(f"data.labels: is 'single', but {name} does not have exactly one")
        multi_label = config.data.labels == "multi" or catalog.multi_label
        if not catalog.classes:
            raise InputError(f"{config.data.path}: has no labels, so it needs a distill.teacher")
        if len(catalog.classes) < (1 if multi_label else 2):
            raise InputError(f"{config.data.path}: needs two classes, and has {catalog.classes}")
        if config.loss.name == "asymmetric" and not multi_label:
            raise InputError("loss.name: asymmetric is for several labels; set data.labels=multi")
        return bool(multi_label)

    def examples(self, dataset: Dataset, splits: Splits) -> Examples:
        from mast_input.loading.clips import ClipExamples
        from mast_input.loading.soft_labels import open_soft_labels

        if self.teachers or not (folder := Distill.of(self.values).teacher):
            return ClipExamples(dataset, self.window)
        seconds = self.values["frontend.clip_seconds"]
        teacher = open_soft_labels(folder, dataset.catalog, splits, seconds, self.rate)
        return ClipExamples(dataset, self.window, teacher)

    def fit(self, examples: Any, catalog: Catalog, rows: np.ndarray) -> Weights:
        fitted = super().fit(examples, catalog, rows)
        if self.spec.multi_label:  # Starting at the priors spares the first steps a huge loss.
            prior = (catalog.class_counts(rows) + 0.5) / (len(rows) + 1)
            fitted[self.label_tensors[-1]] = np.log(prior / (1 - prior)).astype(np.float32)
        return fitted

    def refit(self, weights: Weights, examples: Any, rows: np.ndarray) -> Weights:
        if not Warming.of(self.values).fit_classifier:
            return {}
        seed, variables = self.values["seed"], jax.device_put(nested(weights))
        rows = np.random.default_rng(seed).permutation(rows)[:_CLASSIFIER_CLIPS]
        log.info(f"Fitting the classifier to {len(rows):,} clips")

        @runtime.jit
        def inputs(variables: Tree, batch: Batch) -> Array:
            outputs = self.forward(variables, model_input(batch))
            return outputs.get("classifier_input", outputs["embedding"])

        found, labels = [], []
        for batch in np.resize(rows, (-(-len(rows) // _CLASSIFIER_BATCH), _CLASSIFIER_BATCH)):
            clips = [examples(int(row), [seed, int(row)]) for row in batch]
            found.append(inputs(variables, stacked(clips)))
            jax.block_until_ready(found[-2:-1])  # Only one batch waits for the device.
            labels += [clip["labels"] for clip in clips]
        features, targets = np.concatenate(found)[: len(rows)], np.stack(labels[: len(rows)])
        if features.shape[1] != len(weights[self.label_tensors[0]]):
            raise InputError("optimizer.fit_classifier: the network gives no classifier_input")
        if Distill.of(self.values).teacher or not self.spec.multi_label:
            features, targets = features[targets.any(1)], targets[targets.any(1)]
        if not len(targets):
            return {}
        fitted = fit_classifier(features, targets, self.spec.multi_label)
        # A class that these clips lack keeps what `init_from` knew of it, if classes are apart.
        new = targets.any(0) | (not self.spec.multi_label)
        pairs = zip(self.label_tensors, fitted, strict=True)
        return {name: np.where(new, value, weights[name]) for name, value in pairs}

    def augment(self, waveform: Array, key: Array) -> Array:
        """For a subclass's own augmentation of (batch, samples). It comes before the usual."""
        return waveform

    def criterion(self, logits: Array, targets: Array) -> Array:
        """The loss on the labels, which mixup may have made soft."""
        return losses.label_loss(Criterion.of(self.values), logits, targets, self.spec.multi_label)

    def training_pass(self, variables: Tree, batch: Batch, key: Array) -> Pass:
        mix_key, augment_key, dropout_key = jax.random.split(key, 3)
        waveform = model_input(batch)
        heard = self.augment(waveform, jax.random.fold_in(mix_key, 1))
        augment = Augment.of(self.values).build(Augmentation)
        if self.teachers:  # They must hear the mixture too.
            augment = dataclasses.replace(augment, mix_waveforms=True)
        clips = len(jax.tree.leaves(waveform)[0])
        shares = augment.shares(mix_key, clips) if augment.mixup else None
        rngs = {"augment": augment_key, "dropout": dropout_key}
        outputs, updates = self.module.apply(
            variables, heard, True, augment, shares, rngs=rngs, mutable="batch_stats"
        )
        return Pass(outputs, dict(updates), waveform, shares)

    def _softened(self, scores: Array, heat: float) -> Array:
        p = jnp.clip(scores, 1e-7, 1 - 1e-7)
        logits = jnp.log(p) - jnp.log1p(-p) if self.spec.multi_label else jnp.log(p)
        return self.probabilities(logits / heat)

    def loss(self, variables: Tree, batch: Batch, step: Step) -> Loss:
        student = self.training_pass(variables, batch, step.key)
        logits, labels = student.outputs["logits"], student.mixed(batch["labels"])
        options, multi_label = Distill.of(self.values), self.spec.multi_label
        heat, metrics = options.temperature, {}
        if self.teachers:
            pairs = zip(self.teachers, step.frozen, strict=True)
            found = [teacher(weights, student.outputs["waveform"]) for teacher, weights in pairs]
            targets = self._softened(jnp.stack([x.scores for x in found]).mean(0), heat)
            if options.embedding_weight:
                maps, embedding = variables["params"]["task"], student.outputs["embedding"]
                each = [
                    embedding_loss(embedding @ maps[f"teacher{index}"]["kernel"], x.embedding)
                    for index, x in enumerate(found)
                ]
                metrics["embedding_loss"] = jnp.stack(each).mean()
        elif "teacher" in batch:
            targets = student.mixed(self._softened(batch["teacher"], heat))
        else:
            return Loss(self.criterion(logits, labels), updates=student.updates)
        # Labels count for the part of a mixture that has any. The teacher takes the rest.
        labelled = student.mixed(batch["labels"].max(1))
        labels = labels if multi_label else labels / jnp.maximum(labelled, 1e-6)[:, None]
        own = jax.vmap(self.criterion)(logits[:, None], labels[:, None])
        taught = jax.vmap(losses.cross_entropy, (0, 0, None))(logits / heat, targets, multi_label)
        share = (1 - options.weight) * labelled
        total = (share * own + (1 - share) * heat**2 * taught).mean()
        total += options.embedding_weight * metrics.get("embedding_loss", 0.0)
        return Loss(total, metrics | {"teacher_loss": taught.mean()}, student.updates)

    def search_space(self) -> list[str]:
        return ["augment.mixup=0:1"]

    def probabilities(self, logits: Array) -> Array:
        return jax.nn.sigmoid(logits) if self.spec.multi_label else jax.nn.softmax(logits)

    def exported(self, outputs: dict[str, Array]) -> dict[str, Array]:
        logits = outputs["logits"]
        scores = self.probabilities(logits)
        return {"scores": scores, "logits": logits, "embedding": outputs["embedding"]}

    def clip_scores(self, windows: Windows) -> np.ndarray:
        """A recording's probabilities, by a rule under which silence cannot drown a short sound.

        With several labels, each class takes its best window. With one, windows are averaged in
        proportion to their energy.
        """
        logits = windows.outputs["logits"].astype(np.float64)
        if self.spec.multi_label:
            return np.exp(-np.logaddexp(0, -logits.max(0)))
        scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return np.average(scores, axis=0, weights=windows.energies + 1e-12)

    def report(self, outcomes: Sequence[tuple[np.ndarray, np.ndarray]]) -> Report:
        scores = np.stack([clip for clip, _ in outcomes])
        truth = np.zeros(scores.shape, bool)
        for row, (_, labels) in zip(truth, outcomes, strict=True):
            row[labels] = True
        return report(scores, truth, self.spec.labels, self.spec.multi_label, self.spec.thresholds)

    def with_thresholds(self, spec: Spec, validation: Report) -> Spec:
        assert validation.clips
        return dataclasses.replace(spec, thresholds=fit_thresholds(*validation.clips[:2]))

    def decode(self, windows: Windows) -> dict[str, Any]:
        """With fitted thresholds, `present` lists the labels that reach theirs."""
        found = super().decode(windows)
        if limits := dict(zip(self.spec.labels, self.spec.thresholds, strict=False)):
            found["present"] = [x for x, score in found["scores"].items() if score >= limits[x]]
        return found

    def timeline(self) -> Timeline:
        return Timeline(self)

    def selection_metric(self, metrics: Mapping[str, Any]) -> list[float]:
        return [metrics["mAP" if self.spec.multi_label else "accuracy"] or 0.0, -metrics["loss"]]
