"""The training loop. It knows nothing about the task."""

import collections
import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from mast_input.allocator import release_freed_memory
from mast_input.errors import Interrupted
from mast_input.outages import UnavailableError
from mast_input.parallel import delayed
from mast_jax.checkpoints.store import Store
from mast_jax.training.sharding import Layout
from mast_jax.training.signals import StopRequest
from mast_jax.training.step import State
from mast_jax.training.trackers import Trackers

log = logging.getLogger(__name__)
# What a host can ask of all. Only the first asks for saves, so the sum over hosts tells which.
_FLAGS = _, _SAVE, _STOP = 0, 1, 2
_LARGE_MODEL_BYTES = 1 << 25


class DivergedError(ArithmeticError):
    """The loss or the weights stopped being finite, or the task found its training broken."""


@dataclasses.dataclass
class Progress:
    """What steers a run besides its arrays. It is saved in every checkpoint."""

    step: int = 0
    best_step: int | None = None
    best_merit: list[float] | None = None  # Its selection metric, by the name that is stored.
    unlogged_loss: float = 0.0
    unlogged_steps: int = 0
    stale: int = 0  # Validations since the best one.
    halvings: int = 0

    def judge(self, selection: list[float], config: ConfigDict) -> None:
        """Takes in a validation's result. A tie keeps the later weights, but is no progress."""
        better = self.best_merit is None or selection > self.best_merit
        if better or selection == self.best_merit:
            self.best_step, self.best_merit = self.step, selection
        self.stale = 0 if better else self.stale + 1
        if config.optimizer.schedule == "plateau" and not better:
            self.halvings += self.stale % config.optimizer.patience == 0

    def rate_scale(self) -> np.ndarray:
        return np.array(0.5**self.halvings, np.float32)

    def exhausted(self, config: ConfigDict) -> bool:
        return 0 < config.train.patience <= self.stale


def steps_in_flight() -> int:
    """An accelerator stays busy while the host reads an earlier step's loss.

    On a CPU that would gain nothing, and each waiting step would hold its scratch memory.
    """
    return 0 if jax.default_backend() == "cpu" else 2


def with_reserve(batches: Iterator[Any], stop: StopRequest) -> Iterator[Any]:
    """Holds back the batches that all hosts need to agree on a stop, in case the data fails."""

    def until_outage() -> Iterator[Any]:
        try:
            yield from batches
        except UnavailableError as error:
            log.warning(f"Stopping, because {error}")
            stop.requested = True
            outages.append(error)

    outages: list[UnavailableError] = []
    yield from delayed(until_outage(), steps_in_flight() + 1)
    if outages:
        raise outages[0]


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.isfinite(sum(jnp.sum(leaf * 0) for leaf in jax.tree.leaves(tree)))


@contextlib.contextmanager
def _making_room(state: State) -> Iterator[bool]:
    """On a CPU, a large model's scratch memory gives way to other work, and does not add to it."""
    size = sum(array.nbytes for array in state.weights.values())
    if crowded := jax.default_backend() == "cpu" and size > _LARGE_MODEL_BYTES:
        release_freed_memory()
    yield crowded
    if crowded:
        release_freed_memory()


class _Timer:
    """Rings on the first host, once for each `seconds` without a restart."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds if seconds and not jax.process_index() else np.inf
        self.restart()

    def restart(self) -> None:
        self._due = time.monotonic() + self._seconds

    def rings(self) -> bool:
        if due := time.monotonic() >= self._due:
            self.restart()
        return due


class _Clock:
    """Splits the time since the last row among its uses."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start, self.steps = time.perf_counter(), 0
        self.spent: dict[str, float] = collections.defaultdict(float)

    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    @contextlib.contextmanager
    def on(self, use: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.spent[use] += time.perf_counter() - start


@dataclasses.dataclass
class Loop:
    config: ConfigDict
    layout: Layout
    step: Callable[..., tuple[State, dict[str, jax.Array]]]
    validate: Callable[[State, int], tuple[Mapping[str, Any], list[float]]] | None
    fault: Callable[[Mapping[str, float]], str]
    describe: Callable[[int], Mapping[str, Any]]
    store: Store
    trackers: Trackers
    share_of_peak: float  # Of one second at the hardware's peak, what one example needs.
    profile_folder: str

    def run(
        self, state: State, progress: Progress, batches: Iterator[Any], stop: StopRequest
    ) -> State:
        options, clock = self.config.train, _Clock()
        ahead, local = steps_in_flight(), jax.local_device_count()
        flags = {x: self.layout.put_batch(np.full(local, x / local, np.float32)) for x in _FLAGS}
        timer = _Timer(60 * options.checkpoint_minutes)
        running: collections.deque[dict[str, jax.Array]] = collections.deque()
        rate_scale = self.layout.put_state(progress.rate_scale())
        with contextlib.ExitStack() as profiler:
            for step in range(progress.step + 1, options.steps + 1):
                if step == options.profile_start:
                    profiler.enter_context(jax.profiler.trace(self.profile_folder))
                with clock.on("input"):
                    batch = next(batches)
                flag = _STOP if stop.requested else _SAVE if timer.rings() else 0
                state, metrics = self.step(state, batch, flags[flag], rate_scale)
                running.append(metrics)
                clock.steps += 1
                self.trackers.advance()

                last = step == options.steps
                evaluate = self.validate if last or step % options.eval_every == 0 else None
                write = last or bool(evaluate) or step % options.log_every == 0
                save = last or step % options.checkpoint_every == 0
                traced = (
                    options.profile_start
                    and step == options.profile_start + options.profile_steps - 1
                )
                # Every host reads the same flags after the same step, so all stop together.
                stopping, latest = False, dict[str, float]()
                while len(running) > (0 if write or save or traced or stopping else ahead):
                    latest = self._settle(running.popleft(), progress)
                    asked = round(latest.pop("stop"))
                    stopping, save = stopping or asked >= _STOP, save or asked > 0
                if traced:
                    profiler.close()
                if write:
                    row = latest | self._speed(clock, progress)
                    if evaluate:
                        with _making_room(state):
                            scores, selection = evaluate(state, step)
                        row |= {
                            f"validation_{k}": v
                            for k, v in scores.items()
                            if not isinstance(v, list)
                        }
                        progress.judge(selection, self.config)
                        rate_scale = self.layout.put_state(progress.rate_scale())
                        last |= progress.exhausted(self.config)
                        save |= last or progress.best_step == step
                    clock.restart()
                    with clock.on("bookkeeping"):
                        self.trackers.write({"step": step, **row})
                        self.store.check()
                    if fault := self.fault(latest):
                        self._fail(f"at step {step:,}, {fault}. Checkpoints so far are kept")
                if save or stopping:
                    with clock.on("bookkeeping"):
                        timer.restart()
                        self._save(state, progress)
                if last:
                    break
                if stopping:
                    self.store.wait()
                    raise Interrupted(f"Saved step {step:,}. The same command resumes from it.")
        self.store.wait()
        return state

    def _settle(self, metrics: dict[str, jax.Array], progress: Progress) -> dict[str, float]:
        values = {name: float(value) for name, value in jax.device_get(metrics).items()}
        progress.step += 1
        if not np.isfinite(values["loss"] + values["gradient_norm"]):
            self._diverged(f"the loss or its gradient is not finite at step {progress.step:,}")
        progress.unlogged_loss += values["loss"]
        progress.unlogged_steps += 1
        return values

    def _fail(self, message: str) -> None:
        self.store.wait()
        raise DivergedError(message)

    def _diverged(self, what: str) -> None:
        self._fail(f"{what}; checkpoints so far are kept. Lower optimizer.learning_rate")

    def _speed(self, clock: _Clock, progress: Progress) -> dict[str, float]:
        seconds = clock.elapsed()
        rate = clock.steps * self.config.train.batch_size / seconds
        loss = progress.unlogged_loss / progress.unlogged_steps
        progress.unlogged_loss, progress.unlogged_steps = 0.0, 0
        return {
            "loss": loss,
            "examples_per_second": rate,
            "model_flop_utilisation": rate * self.share_of_peak,
            "input_wait_fraction": clock.spent["input"] / seconds,
            "bookkeeping_fraction": clock.spent["bookkeeping"] / seconds,
            "seconds_left": (self.config.train.steps - progress.step) * seconds / clock.steps,
            "time": time.time(),
        }

    def _save(self, state: State, progress: Progress) -> None:
        if not _all_finite(state.params):
            self._diverged(f"the weights are not finite after step {progress.step:,}")
        self.trackers.publish()
        about = {
            "progress": dataclasses.asdict(progress),
            "keep": [progress.best_step] if progress.best_step else [],
            "model": self.describe(progress.step),
        }
        with _making_room(state) as crowded:
            self.store.save(progress.step, state.weights, state.training, about)
            if crowded:
                self.store.wait()
