"""Every source that `convert` and `init_from` accept."""

import dataclasses

import numpy as np
from etils import epath

from mast_input import files
from mast_input.errors import InputError
from mast_jax.checkpoints import folder, hub, reading, workdir
from mast_jax.checkpoints.folder import SavedModel
from mast_jax.conversion.foreign import Checkpoint
from mast_jax.registry import MODELS, TASKS
from mast_jax.tasks import build_predictor, build_task


def _average(work: epath.Path, steps: str) -> SavedModel:
    from mast_jax.checkpoints.store import finished_steps

    every = [str(step) for step in finished_steps(work / workdir.CHECKPOINTS)] or ["last"]
    names = every if steps == "all" else [step.strip() for step in steps.split(",")]
    paths = sorted({reading.find_step(work, name) for name in names}, key=lambda p: int(p.name))
    last = reading.read_checkpoint(paths[-1])
    if len(paths) == 1:
        return last
    total = {name: value.astype(np.float64) for name, value in last.weights.items()}
    for path in paths[:-1]:
        for name, value in reading.read_checkpoint(path).weights.items():
            total[name] += value
    weights = {name: (value / len(paths)).astype(np.float32) for name, value in total.items()}
    training = {**last.training, "averaged_steps": [int(path.name) for path in paths]}
    return dataclasses.replace(last, weights=weights, training=training)


def _recognised(foreign: Checkpoint) -> SavedModel:
    for name in (names := MODELS.names()):
        if found := MODELS.load(name).import_model(foreign):
            return SavedModel(*found)
    kind = foreign.config.get("model_type") or foreign.config.get("architecture")
    what = f"a {kind} model, and" if kind else "a checkpoint of"
    raise InputError(f"{foreign.name}: is {what} none of {', '.join(names)}")


def read_source(source: str) -> SavedModel:
    """`import_model`, for a caller that checks the weights itself."""
    work, at, steps = source.rpartition("@")
    if at and not work.startswith("hf://") and (files.locate(work) / workdir.RUN).exists():
        return _average(files.locate(work), steps)
    path = reading.locate_source(source, weights=False)
    if path.name in (folder.WEIGHTS, folder.CONFIG) and (path.parent / folder.CONFIG).exists():
        path = path.parent
    content = (foreign := Checkpoint(source, path)).config
    others = {"model_type", "architecture"} & content.keys()
    if others or not path.is_dir():
        return _recognised(foreign)
    if "format_version" not in content and hub.weight_files(foreign.whole()):
        return _recognised(foreign)
    if content.get("exported_to") == "torch":
        spec = folder.parse_spec(content, path / folder.CONFIG)
        if spec.labels and not TASKS.options(spec.task).needs_labels:  # It was given a classifier.
            spec = dataclasses.replace(spec, task=MODELS.options(spec.settings["model.name"]).task)
        weights = build_task(spec).architecture.from_torch(foreign.tensors())
        return SavedModel(spec, weights, content.get("training", {}))
    return reading.read_model(foreign.whole())


def import_model(source: str) -> SavedModel:
    """Reads a model, `WORKDIR@STEP[,STEP...]`, a PyTorch export, or another library's file."""
    if not source:
        raise InputError("the checkpoint's name is empty")
    model = read_source(source)
    folder.check_weights(build_predictor(model.spec), model.weights, source)
    return model
