"""Everything that can be found out, and go wrong, before anything is compiled."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from mast_input.catalog import TEST, TRAIN, VALIDATION
from mast_input.errors import InputError, some
from mast_input.loading import dataset as datasets
from mast_input.loading import membership
from mast_input.loading import splits as splitting
from mast_input.loading.loader import Batches
from mast_input.loading.sampling import BalancedSampler, Sampler, ShuffledSampler
from mast_input.sources import check_path
from mast_jax import config as configs
from mast_jax import settings
from mast_jax.checkpoints import folder as model_folder
from mast_jax.checkpoints import store, workdir
from mast_jax.conversion import adapt, importing
from mast_jax.conversion.foreign import Checkpoint
from mast_jax.evaluation.scoring import load_for
from mast_jax.inference import feature_cache
from mast_jax.models.base import Compute, Spec, Weights
from mast_jax.registry import MODELS, TASKS
from mast_jax.tasks import build_task
from mast_jax.tasks.base import Run, Task
from mast_jax.training import rehearsal, run_info, teaching, trackers
from mast_jax.training.sharding import Layout

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Plan:
    config: ConfigDict
    info: dict[str, Any]
    dataset: datasets.Dataset
    splits: splitting.Splits
    task: Task
    layout: Layout
    batches: Batches
    adaptation: adapt.Adaptation | None
    pretrained: Weights
    stored_splits: membership.Stored
    finished: model_folder.SavedModel | None  # All that is left of a run without its checkpoints.

    def initial_weights(self) -> Weights:
        """Random weights, then the data's statistics, then whatever `init_from` gives."""
        task, seed = self.task, self.config.seed
        fitted = task.fit(self.batches.examples, self.dataset.catalog, self.splits[TRAIN])
        fitted = multihost_utils.broadcast_one_to_all(fitted)
        copied = self.adaptation.copied if self.adaptation else ()
        weights = task.initial_weights(seed, copied) | self.pretrained | fitted
        adaptation, self.adaptation = self.adaptation, None  # It holds a copy of the weights.
        if not adaptation:
            return weights
        weights = adaptation.apply(weights)
        refitted = task.refit(weights, self.batches.examples, self.splits[TRAIN])
        return weights | multihost_utils.broadcast_one_to_all(refitted)

    def example(self) -> dict[str, np.ndarray]:
        return self.batches.examples(int(self.batches.sampler(0, 1)[0]), [0])

    def provenance(self, step: int) -> dict[str, Any]:
        """What a saved model says of its training. Models get shared, so it holds no path."""
        keys = [field.name for field in dataclasses.fields(splitting.SplitRule)][1:]
        keys = [key for key in (*keys, *configs.READING) if key in self.config.data]
        if os.path.isabs(self.config.data.audio_folder):
            keys.remove("audio_folder")
        return {
            "step": step,
            "planned_steps": self.config.train.steps,
            "precision": self.task.compute.dtype,
            "clips": self.dataset.catalog.audio_fingerprints("splits", "folds"),
            "config": {"seed": self.config.seed, "data": {k: self.config.data[k] for k in keys}},
        }


def make_spec(config: ConfigDict, labels: tuple[str, ...] = (), multi_label: bool = False) -> Spec:
    return Spec.of(configs.flatten(config), labels, multi_label)


def open_origin(config: ConfigDict) -> tuple[model_folder.SavedModel, dict[str, Any]]:
    """The `init_from` model, and the settings that it hands on."""
    origin = importing.import_model(config.init_from)
    return origin, adapt.inherited_settings(origin.spec, config.train.recipe == "architecture")


def _open_parts(
    config: ConfigDict,
) -> tuple[dict[str, Any], dict[str, Weights], list[membership.Stored]]:
    """The settings and weights of pretrained parts, and the splits of any that trained here."""
    opened = list[Checkpoint]()

    def open_part(source: str) -> Checkpoint:
        opened.append(Checkpoint.open(source))
        return opened[-1]

    settings, parts = MODELS.load(config.model.name).import_parts(config, open_part)
    return settings, parts, [model_folder.read_splits(part.whole()) for part in opened]


def _pretrained(task: Task, parts: Mapping[str, Weights]) -> Weights:
    """A part's weights lie under the last word of its key, as `encoders.x` is under `.x.`."""
    for key, weights in parts.items():
        model_folder.check_weights(task, weights, key, f".{key.rpartition('.')[2]}.")
    return {name: w for weights in parts.values() for name, w in weights.items()}


def _check_splits(config: ConfigDict, dataset: datasets.Dataset, splits: splitting.Splits) -> None:
    catalog, sizes = dataset.catalog, {name: len(rows) for name, rows in splits.items()}
    if not sizes[TRAIN]:
        raise InputError(f"{config.data.path}: has no training clips")
    labelled = catalog.label_counts.any() or dataset.timed
    if not sizes[TEST] and config.data.test_fraction and labelled and not catalog.official:
        raise InputError(
            f"{config.data.path}: has too few clips or groups to hold any out for a test;"
            " add some, or set data.test_fraction=0"
        )
    log.info(
        f"{len(catalog.classes):,} classes; {sizes[TRAIN]:,} training, {sizes[VALIDATION]:,}"
        f" validation and {sizes[TEST]:,} test clips"
    )
    drawn = sizes[TEST] and not splitting.is_presplit(catalog)
    if (drawn or (sizes[VALIDATION] and VALIDATION.encode() not in catalog.splits)) and (
        together := splitting.kept_together(catalog, configs.split_rule(config))
    ):
        log.info(f"The drawn splits keep together {together}")
    if labelled and len(untrained := np.flatnonzero(catalog.class_counts(splits[TRAIN]) == 0)):
        log.info(f"No training clip has the label {some(catalog.classes[i] for i in untrained)}")


def _stored_frontend(folder: epath.Path, steps: list[int], task: Task) -> Weights:
    """A frozen encoder is the same in every checkpoint, so any that can be read will do."""
    if not steps or not any(".frontend." in name for name in task.shapes):
        return {}
    for step in steps[:0:-1]:
        with contextlib.suppress(store.DamagedCheckpointError):
            return store.read_arrays(folder / workdir.CHECKPOINTS / str(step), "weights")
    return store.read_arrays(folder / workdir.CHECKPOINTS / str(steps[0]), "weights")


def _finished_model(
    folder: epath.Path, earlier: Mapping[str, Any], config: ConfigDict
) -> model_folder.SavedModel:
    model = model_folder.read_folder(folder / workdir.MODEL)
    steps = model.training.get("planned_steps", earlier["config"]["train"]["steps"])
    if steps != config.train.steps:
        raise InputError(
            f"train.steps: is {config.train.steps:,}, but the run in {folder} finished with"
            f" {steps:,} and has no checkpoint to go on from. Use a new --workdir, with"
            f" --config.init_from={folder} to start from its model"
        )
    return model


def _split(
    config: ConfigDict,
    dataset: datasets.Dataset,
    earlier: membership.Stored | None,
    ancestors: Sequence[membership.Stored],
    teachers: teaching.Teachers | None,
) -> tuple[splitting.Splits, membership.Stored]:
    """A run keeps the splits that it began with. `ancestors` are those of its initial weights."""
    catalog, rule = dataset.catalog, configs.split_rule(config)
    if earlier is None:
        splits = splitting.assign(catalog, rule)
        inherited = membership.exposure(*ancestors)
    else:
        splits = membership.recall(catalog, rule, earlier)
        inherited = membership.marks(earlier, membership.INHERITED)
    if teachers:
        splits = teachers.split(catalog, splits)
    elif not TASKS.options(config.task).needs_labels:
        splits = splitting.with_unlabelled_training(catalog, splits)
    _check_splits(config, dataset, splits)
    return splits, membership.describe(catalog, splits, inherited)


def make_plan(request: configs.Request, folder: epath.Path, devices: Sequence[Any] = ()) -> Plan:
    """The plan is for `devices`, or else for those of this job."""
    config = request.resolve()
    check_path(config.data.path)  # Before anything is fetched.
    for key, value in configs.flatten(config).items():
        if value == settings.REQUIRED:
            raise InputError(f"{key}: this config needs it; give --config.{key}=PATH")
    if config.train.wandb_project:
        trackers.import_wandb()
    layout = Layout(config.train.fsdp, devices)
    host_rows = layout.host_rows(config.train.batch_size, config.train.accumulate)

    # A run that has saved anything takes what it inherited from `run.json`, and fetches nothing.
    earlier, origin, finished = run_info.read(folder), None, None
    steps, parts = store.finished_steps(folder / workdir.CHECKPOINTS), dict[str, Weights]()
    ancestors = list[membership.Stored]()
    if earlier:
        request = run_info.continued(earlier, request)
        inherited = run_info.inherited_settings(earlier)
        run_info.check_settings(earlier, request.resolve(inherited), folder)
        finished = None if steps else _finished_model(folder, earlier, config)
    elif config.init_from:
        log.info(f"Starting from {config.init_from}")
        origin, inherited = open_origin(config)
        ancestors.append(origin.splits)
    else:
        inherited, parts, ancestors = _open_parts(config)
    config = request.resolve(inherited)
    compute = Compute.for_training(config)
    build_task(make_spec(config))  # Checks the model before the data is read.

    opened = functools.cache(importing.import_model)
    teachers = teaching.open_teachers(config, opened)
    source = configs.open_data(config, config.data.path, unlabelled=bool(teachers))
    source = teachers.naming(source) if teachers else source
    rehearsing = (
        earlier.get("rehearsal", {}) if earlier else rehearsal.begin(config, origin, source.catalog)
    )
    labels = (*source.catalog.classes, *rehearsing.get("kept", ()))
    known_to_model = dataclasses.replace(source.catalog, classes=labels)
    known_to_model = teachers.deciding(config, known_to_model) if teachers else known_to_model
    multi_label = TASKS.load(config.task).is_multi_label(config, known_to_model)
    labels = labels if TASKS.options(config.task).needs_labels else ()
    run = Run(config, lambda name: (opened(name).spec, opened(name).weights))
    task = build_task(make_spec(config, labels, multi_label), compute, run)
    if mel_settings := source.reader.mel_settings:
        task.check_mels(mel_settings)
    task.frozen_state()  # Refuses a teacher that does not fit, before the audio is read.
    adaptation = adapt.Adaptation(origin, task) if origin else None
    if absent := [name for name in task.label_tensors if labels and name not in task.shapes]:
        raise InputError(f"{config.model.name}: its last layer must have the weight {absent[0]}")
    pretrained = _pretrained(task, parts)
    dataset = load_for(task, source, config.data.cache_gb * 1e9, config.data.get("cache_dir", ""))
    info = run_info.make(earlier, config, request.pinned, inherited, dataset)
    info["rehearsal"] = rehearsing
    splits, stored = _split(
        config, dataset, model_folder.read_splits(folder) if earlier else None, ancestors, teachers
    )
    if ancestors:
        unseen = membership.unseen(dataset.catalog, splits[TEST], stored)
        info["test_clips_seen_before"] = len(splits[TEST]) - len(unseen)

    exact: Any = build_task(task.spec, run=task.run)  # Features are kept in float32.
    if task.timed:
        model = origin or finished
        known = model.weights if model else _stored_frontend(folder, steps, task) or pretrained
        dataset = feature_cache.attach(dataset, exact, known, splits[TRAIN])
    if not len(rows := task.draws(dataset, splits[TRAIN])):
        raise InputError(f"{config.data.path}: nothing in the training recordings is labelled")
    sampler: Sampler = ShuffledSampler(rows, config.seed)
    if config.data.balanced:
        sampler = BalancedSampler(dataset.catalog, rows, config.seed, config.data.balance_offset)
    examples = task.examples(dataset, splits)
    if rehearsing.get("kept") and not finished:
        examples = rehearsal.rehearsed(examples, rehearsing, origin, exact, known, splits[TRAIN])
    threads = 1 if dataset.in_memory else config.data.threads
    batches = Batches(examples, sampler, config.seed, config.train.batch_size, host_rows, threads)
    start = adaptation, pretrained, stored, finished
    return Plan(config, info, dataset, splits, task, layout, batches, *start)
