"""A whole run: start or resume, train, then leave a model and its test results."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from mast_input import files
from mast_input.allocator import without_gaps
from mast_input.catalog import TEST, TRAIN, VALIDATION
from mast_input.errors import InputError
from mast_input.loading import loader, membership
from mast_input.locks import lock
from mast_jax.checkpoints import folder as model_folder
from mast_jax.checkpoints import store, workdir
from mast_jax.config import Request
from mast_jax.evaluation.scoring import score
from mast_jax.inference.runner import Runner
from mast_jax.inference.runners import make_runner
from mast_jax.models.base import Weights, nested
from mast_jax.tasks import build_task
from mast_jax.tasks.base import Report, of_model
from mast_jax.training import flops, hosts, trackers
from mast_jax.training.finishing import finish
from mast_jax.training.loop import Loop, Progress, with_reserve
from mast_jax.training.plan import Plan, make_plan
from mast_jax.training.signals import StopRequest
from mast_jax.training.step import State, Stepper

log = logging.getLogger(__name__)
Observer = Callable[[int, Mapping[str, Any]], None]  # Is told each validation's step and metrics.


def _resume(checkpoints: store.Store, stepper: Stepper) -> tuple[State, Progress] | None:
    """The newest checkpoint that every host can read."""
    steps = store.finished_steps(checkpoints.folder)
    for step in reversed(steps):
        path, found = checkpoints.path(step), None
        try:
            progress = Progress(**store.read_about(path)["progress"])
            halves = (store.read_arrays(path, item) for item in ("weights", "training"))
            found = stepper.abstract.filled(*halves), progress
        except store.DamagedCheckpointError as error:
            log.warning(str(error))
        if multihost_utils.process_allgather(np.array(found is not None)).all():
            return found
    if steps:
        raise InputError(
            f"{checkpoints.folder}: every checkpoint is damaged. Restore one from a copy, or start"
            " again in a new --workdir"
        )
    return None


def _scorer(plan: Plan) -> Runner:
    """In float32 however the run trains, so that its scores are those that `evaluate` gives."""
    return make_runner(build_task(plan.task.spec))


def _train(
    plan: Plan, folder: epath.Path, runner: Runner, stop: StopRequest, observe: Observer | None
) -> tuple[dict[str, Any], int]:
    """Brings the run to its end, and returns the weights to keep and their step."""
    if plan.finished:
        log.info("The run has finished. Its checkpoints are gone, and its model is kept.")
        return plan.finished.weights, plan.finished.training["step"]
    checkpoints = store.Store(folder / workdir.CHECKPOINTS, plan.config.train.keep_checkpoints)
    config, task, layout, first = plan.config, plan.task, plan.layout, not jax.process_index()
    stepper = Stepper(config, task, layout)
    if resumed := _resume(checkpoints, stepper):
        state, progress = stepper.resume(resumed[0]), resumed[1]
        del resumed
        if progress.step > config.train.steps:
            raise InputError(f"train.steps: the run is already at step {progress.step:,}")
        log.info(f"Resuming from step {progress.step:,}")
    else:
        state, progress = stepper.start(plan.initial_weights()), Progress()
    checkpoints.tidy(progress.step)
    if first:
        with files.writing(folder / model_folder.SPLITS) as draft:
            model_folder.write_tensors(draft, plan.stored_splits)
        files.write_json(folder / workdir.RUN, plan.info)
    multihost_utils.sync_global_devices("tidied")

    def validate(state: State, step: int) -> tuple[Mapping[str, Any], list[float]]:
        variables = nested(layout.local_copy(state.weights))
        metrics = score(runner, variables, plan.dataset, plan.splits[VALIDATION]).metrics
        if observe:
            observe(step, metrics)
        return metrics, task.selection_metric(metrics)

    if (steps := range(progress.step, config.train.steps)) and not progress.exhausted(config):
        count = sum(shape.size for name, shape in task.shapes.items() if name.startswith("params."))
        log.info(
            f"Compiling the step: {count:,} parameters, {task.compute.dtype},"
            f" {layout.mesh.size} {jax.default_backend()} device(s)"
        )
        traced = stepper.trace(plan.example())
        # A backward pass costs two forward ones, except where features are cached.
        needed = (
            flops.step_flops(traced) / config.train.batch_size
            if plan.dataset.timed
            else 3 * flops.forward_flops(task)
        )
        share = needed / flops.peak_flops(task.compute.dtype)
        workers = 0 if plan.dataset.in_memory else config.data.workers
        with contextlib.ExitStack() as stack:
            batches = stack.enter_context(
                loader.load(plan.batches, steps, workers, layout.put_batch)
            )
            compiled = traced.lower().compile()
            # A host that found the step in its cache would give up on those still compiling.
            multihost_utils.sync_global_devices("compiled")
            stack.enter_context(without_gaps())
            stack.enter_context(stop.deferred())
            tracking = trackers.Trackers(
                folder if first else None, config, progress.step, plan.info["id"]
            )
            stack.callback(tracking.close)
            stack.callback(checkpoints.wait)  # A failure still lets the last good save finish.
            loop = Loop(
                config,
                layout,
                compiled,
                validate if len(plan.splits[VALIDATION]) else None,
                task.fault,
                lambda step: model_folder.describe(task.saved_spec, plan.provenance(step)),
                checkpoints,
                tracking,
                share,
                str(folder / "tensorboard"),
            )
            state = loop.run(state, progress, with_reserve(batches, stop), stop)
    if progress.exhausted(config):
        log.info(
            f"Stopped at step {progress.step:,}: {progress.stale} validations without progress"
        )
    if (step := progress.best_step or progress.step) == progress.step:
        return jax.device_get(layout.local_copy(state.weights)), step
    log.info(f"Keeping step {step:,}, the best on the validation clips")
    return _weights_at(folder, step), step


def _weights_at(folder: epath.Path, step: int) -> dict[str, Any]:
    """From that step's checkpoint or, if it was deleted or damaged since, the finished model."""
    try:
        return store.read_arrays(folder / workdir.CHECKPOINTS / str(step), "weights")
    except store.DamagedCheckpointError:
        with contextlib.suppress(InputError):
            if (model := model_folder.read_folder(folder / workdir.MODEL)).training["step"] == step:
                return model.weights
        raise


def search_run(
    request: Request, folder: epath.Path, observe: Observer, stop: StopRequest
) -> dict[str, Any]:
    """Trains, and returns the kept weights' validation metrics. The test data is never scored."""
    with lock(folder):
        plan = make_plan(request, folder)
        if not len(rows := plan.splits[VALIDATION]):
            raise InputError("data.validation_fraction: a search needs validation data; set it")
        runner = _scorer(plan)
        weights, _ = _train(plan, folder, runner, stop, observe)
        return score(runner, nested(weights), plan.dataset, rows).metrics


def _test(plan: Plan, runner: Runner, weights: Weights) -> tuple[dict[str, Any], Report | None]:
    rows = membership.unseen(plan.dataset.catalog, plan.splits[TEST], plan.stored_splits)
    report = None
    if len(rows):
        report = score(runner, nested(weights), plan.dataset, rows, plan.splits[TRAIN])
        log.info(f"Test: {trackers.summary(report.metrics)}")
    results = dict(report.metrics) if report else {"examples": 0}
    if seen := plan.info["test_clips_seen_before"]:
        fate = ", so they are left out" if len(rows) < len(plan.splits[TEST]) else ""
        log.warning(f"The initial weights had learnt from {seen:,} of the test clips{fate}")
        results["examples_seen_by_init_from"] = seen
    return results, report


def train(request: Request, path: files.AnyPath) -> dict[str, Any]:
    """Runs `request` in the work folder at `path`, and returns the content of `results.json`."""
    folder, first = files.locate(path), not jax.process_index()
    hosts.check_devices(request.resolve().train.devices)
    stop = StopRequest()
    with stop.listening(), lock(folder) if first else contextlib.nullcontext():
        multihost_utils.sync_global_devices("locked")
        plan = make_plan(request, folder)
        spec, runner = plan.task.saved_spec, _scorer(plan)
        weights, step = _train(plan, folder, runner, stop, None)
        if runner.task.fits_thresholds and len(rows := plan.splits[VALIDATION]):
            validation = score(runner, nested(weights), plan.dataset, rows)
            spec = runner.task.spec = runner.task.with_thresholds(spec, validation)
        about = plan.provenance(step), plan.stored_splits
        model = model_folder.SavedModel(spec, of_model(weights), *about)
        results = finish(folder, model, lambda: _test(plan, runner, weights), {"step": step})
        multihost_utils.sync_global_devices("finished")
    return results
