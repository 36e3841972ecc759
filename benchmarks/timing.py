"""What the speed benchmarks share: each contender runs in a process of its own, in turns."""

import collections
import contextlib
import functools
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from mast_input.allocator import keep_freed_memory, without_gaps
from mast_input.parallel import core_count

_TURNS, _LONG_SECONDS = 4, 20  # Anything longer is timed once.
_IN_FLIGHT = 10  # A GPU gets this many steps before it is waited for, as in a training loop.
_UNTIL_EXIT = contextlib.ExitStack()


class Job(NamedTuple):
    step: Callable[[], object]  # If it returns text, the table shows that beside the time.
    flops: float = 0.0
    warm: Callable[[], object] | None = None  # A shorter warm-up than the step itself.
    wait: Callable[[], object] | None = None  # For a GPU, whose steps return before they end.


class Work(NamedTuple):
    """A row of the table. Every contender builds its `Job` from the same `arguments`."""

    name: str
    ours: Callable[..., Job]
    peers: Mapping[str, Callable[..., Job]]
    arguments: tuple[Any, ...] = ()
    headline: bool = False  # The table has it without --all.


class Timing(NamedTuple):
    seconds: float
    gigabytes: float
    flops: float
    note: str


@functools.cache
def gpu_name() -> str:
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True)
    return "" if found.returncode else found.stdout.partition("\n")[0]


def _peak_bytes() -> int:
    """The GPU's memory if this process used one; else that of the process, or of its child."""
    if gpu_name() and "torch" in sys.modules:
        return sys.modules["torch"].cuda.max_memory_allocated()
    if gpu_name() and "jax" in sys.modules:
        return sys.modules["jax"].local_devices()[0].memory_stats()["peak_bytes_in_use"]
    usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max(x.ru_maxrss for x in usage) * (1 if sys.platform == "darwin" else 1024)


_job: Job


def _build(build: Callable[..., Job], arguments: tuple[Any, ...]) -> None:
    global _job
    if not gpu_name():
        keep_freed_memory()  # It helps PyTorch too, so everyone gets it.
    _job = build(*arguments)
    (_job.warm or _job.step)()
    if _job.wait:
        _job.wait()


def _turn() -> Timing:
    """The fastest step in a turn of about half a second."""
    times, count = list[float](), _IN_FLIGHT if _job.wait else 1
    while sum(times) * count < 0.5:
        start = time.perf_counter()
        for _ in range(count):
            note = _job.step()
        if _job.wait:
            _job.wait()
        times.append((time.perf_counter() - start) / count)
    time.sleep(0.2)  # Its threads stop spinning before the next contender's turn.
    note = note if isinstance(note, str) else ""
    return Timing(min(times), _peak_bytes() / 1e9, _job.flops, note)


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Runs in a fresh process, so that imports, memory and pinned cores do not carry over."""
    with _process() as pool:
        return pool.submit(function, *arguments).result()


def _prepare(build: Callable[..., Job], arguments: tuple[Any, ...]) -> None:
    build(*arguments)


def measure(
    builds: Mapping[str, Callable[..., Job]], arguments: tuple[Any, ...], makes_files: bool
) -> dict[str, Timing]:
    """The contenders take turns, so that a change in the machine's load reaches them all.

    The first is ours. A peer drops out once it is clearly slower than another.
    """
    if makes_files:  # That takes memory, which must not count.
        apart(_prepare, next(iter(builds.values())), arguments)
    with contextlib.ExitStack() as stack:
        running = {name: stack.enter_context(_process()) for name in builds}
        with ThreadPoolExecutor(1 if makes_files else core_count()) as pool:
            list(
                pool.map(lambda x: running[x].submit(_build, builds[x], arguments).result(), builds)
            )
        best: dict[str, Timing] = {}
        for turn in range(_TURNS):
            for name, process in running.items():
                timing = process.submit(_turn).result()
                best[name] = min(timing, best.get(name, timing))
            ours, *peers = running
            if best[ours].seconds > _LONG_SECONDS:
                break
            fastest = min((best[name].seconds for name in peers), default=0)
            for name in peers if turn else ():
                if best[name].seconds > 1.5 * fastest:
                    running.pop(name).shutdown()
    return best


def _fastest_precision() -> str:
    from mast_jax import runtime

    return "bfloat16" if runtime.has_bfloat16() else "float32"


@functools.cache
def fastest_precision() -> str:
    """What `train.precision=auto` means here."""
    return apart(_fastest_precision)


def untrained(
    preset: str, changes: Mapping[str, Any], classes: int, dtype: str = "float32"
) -> tuple[Any, Any]:
    """A preset's config, and its model with initial weights."""
    from mast_jax import config, runtime
    from mast_jax.checkpoints.folder import SavedModel
    from mast_jax.inference.model import Model
    from mast_jax.tasks import build_task
    from mast_jax.training.plan import make_spec

    runtime.cache_compilations()
    options = config.Request.parse(preset).override(changes).resolve()
    spec = make_spec(options, tuple(map(str, range(classes))), preset == "audioset")
    return options, Model(SavedModel(spec, build_task(spec).initial_weights(0)), precision=dtype)


def example_batch(task: Any, size: int) -> dict[str, np.ndarray]:
    """Random inputs and targets, in the form that the task's loader gives."""
    rng, classes = np.random.default_rng(0), len(task.spec.labels)
    if task.spec.task == "tagging":
        samples = rng.normal(0, 0.1, (size, task.window)).astype(np.float32)
        labels = np.eye(classes, dtype=np.float32)[rng.integers(classes, size=size)]
        return {"samples": samples, "gain": np.ones(size, np.float32), "labels": labels}
    if task.spec.task == "framewise":
        shape = (
            size,
            task.architecture.frames + 2 * task.architecture.head.context,
            sum(task.architecture.frontend.widths.values()),
        )
        targets = {"labels": rng.integers(0, classes, (size, task.architecture.frames), np.int32)}
    else:
        shape = size, task.seen, task.architecture.frontend.rows * task.architecture.frontend.planes
        starts = rng.uniform(0, 0.9, (size, 32))
        events = np.stack([starts, starts + 0.05, starts * classes // 1], -1)
        targets = {"events": events.astype(np.float32)}
    features = rng.standard_normal(shape, np.float32)
    return targets | {"features": features, "padding_mask": np.ones(shape[:2], bool)}


def _jax_job(launch: Callable[[], Any], flops: float) -> Job:
    import jax

    if not gpu_name():
        return Job(lambda: jax.block_until_ready(launch()), flops)
    last = collections.deque[Any](maxlen=1)
    return Job(lambda: last.append(launch()), flops, wait=lambda: jax.block_until_ready(last.pop()))


def jax_call(function: Callable[..., Any], *arguments: Any) -> Job:
    import jax

    from mast_jax import runtime
    from mast_jax.training.flops import step_flops

    placed = jax.device_put(arguments)
    traced = runtime.jit(function).trace(*placed)
    compiled = traced.lower().compile()
    return _jax_job(lambda: compiled(*placed), step_flops(traced))


def trainer_step(config: Any, task: Any, weights: Any, batch: Mapping[str, np.ndarray]) -> Job:
    """The trainer's own step: loss, gradient, clipping and optimiser."""
    from mast_jax.training.flops import step_flops
    from mast_jax.training.sharding import Layout
    from mast_jax.training.step import Stepper

    layout = Layout()
    stepper = Stepper(config, task, layout)
    state, placed = stepper.start(weights), layout.put_batch(dict(batch))
    flags = layout.put_batch(np.zeros(1, np.float32)), layout.put_state(np.ones((), np.float32))
    traced = stepper.step.trace(state, placed, *flags)
    compiled = traced.lower().compile()
    _UNTIL_EXIT.enter_context(without_gaps())

    def step() -> Any:
        nonlocal state
        state, metrics = compiled(state, placed, *flags)
        return metrics

    return _jax_job(step, step_flops(traced))
