"""Where a run's figures go: `metrics.jsonl`, TensorBoard, Weights & Biases and the terminal."""

import contextlib
import importlib
import json
import logging
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from etils import epath
from ml_collections import ConfigDict

from mast_input import files
from mast_input.errors import InputError
from mast_input.progress import tqdm
from mast_jax.checkpoints import workdir

log = logging.getLogger(__name__)
Row = Mapping[str, Any]


class Tracker(Protocol):
    def write(self, row: Row) -> None: ...

    def close(self) -> None: ...


def read_metrics(folder: epath.Path) -> list[dict[str, Any]]:
    """The rows of `metrics.jsonl`, without a last line that a kill cut short."""
    path = folder / workdir.METRICS
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}")]


class _JsonLines:
    def __init__(self, path: Path, earlier: list[dict[str, Any]]) -> None:
        with files.writing(path) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in earlier))
        self._file = path.open("a")

    def write(self, row: Row) -> None:
        print(json.dumps(row), file=self._file, flush=True)

    def close(self) -> None:
        self._file.close()


@contextlib.contextmanager
def _without_torch() -> Iterator[None]:
    """tensorboardX imports PyTorch if it can, which takes seconds and loads more of CUDA."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("torch", None)
    try:
        yield
    finally:
        if modules["torch"] is None:
            del modules["torch"]


class _TensorBoard:
    def __init__(self, folder: Path, start: int) -> None:
        with _without_torch():
            from tensorboardX.event_file_writer import EventsWriter
            from tensorboardX.proto import event_pb2

        folder.mkdir(exist_ok=True)
        self._events = event_pb2
        self._writer = EventsWriter(str(folder / "events"), f".{uuid.uuid4().hex[:8]}")
        # This makes TensorBoard drop what a killed run logged after its last checkpoint.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._writer.write_event(event_pb2.Event(step=start + 1, session_log=restart))

    def write(self, row: Row) -> None:
        event = self._events.Event(wall_time=row["time"], step=row["step"])
        for name, value in row.items():
            if name not in ("step", "time") and isinstance(value, int | float):
                event.summary.value.add(tag=name, simple_value=value)
        self._writer.write_event(event)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def import_wandb() -> Any:
    try:
        return importlib.import_module("wandb")
    except ImportError:
        raise InputError("train.wandb_project: needs mast-jax's wandb extra") from None


class _WeightsAndBiases:
    def __init__(self, folder: Path, config: ConfigDict, run_id: str) -> None:
        wandb = import_wandb()
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._run = wandb.init(
            project=config.train.wandb_project,
            id=run_id,
            resume="allow",
            dir=folder,
            config=config.to_dict(),
        )
        self._run.define_metric("*", step_metric="step")  # W&B's own step cannot go back.

    def write(self, row: Row) -> None:
        self._run.log(dict(row))

    def close(self) -> None:
        self._run.finish()


class _Terminal:
    """A progress bar on a terminal, and plain lines in a job's log."""

    def __init__(self, start: int, steps: int) -> None:
        self.bar = tqdm(desc="Training", initial=start, total=steps, unit="step", disable=None)
        self._steps = steps

    def write(self, row: Row) -> None:
        status = f"loss {row['loss']:.4f}, {row['examples_per_second']:,.1f} clips/s"
        self.bar.set_postfix_str(status, refresh=False)
        if self.bar.disable:
            log.info(
                f"step {row['step']:,}/{self._steps:,}: {status},"
                f" {row['model_flop_utilisation']:.0%} of peak FLOP/s,"
                f" {row['input_wait_fraction']:.0%} waiting for input,"
                f" {tqdm.format_interval(row['seconds_left'])} left"
            )
        scores = {k.removeprefix("validation_"): v for k, v in row.items() if "validation_" in k}
        if scores:
            log.info(f"step {row['step']:,} validation: {summary(scores)}")

    def close(self) -> None:
        self.bar.close()


def summary(metrics: Row) -> str:
    shown = {
        k: round(v, 4) for k, v in metrics.items() if isinstance(v, int | float) and "/" not in k
    }
    return ", ".join(f"{name} {value}" for name, value in shown.items())


class Trackers:
    """All of a run's trackers. With no folder it does nothing, as on every host but the first.

    A bucket cannot be appended to, so logs for one are kept locally and copied by `publish`.
    """

    def __init__(
        self, folder: epath.Path | None, config: ConfigDict, start: int, run_id: str
    ) -> None:
        self._folder, self._stack = folder, contextlib.ExitStack()
        self._all: list[Tracker] = []
        if folder is None:
            return
        remote = files.is_remote(folder)
        self._local = Path(
            self._stack.enter_context(tempfile.TemporaryDirectory()) if remote else folder
        )
        earlier = [row for row in read_metrics(folder) if row["step"] <= start]
        self._all.append(_JsonLines(self._local / workdir.METRICS, earlier))
        self._all.append(_TensorBoard(self._local / "tensorboard", start))
        if config.train.wandb_project:
            self._all.append(_WeightsAndBiases(self._local, config, run_id))
        self._terminal = _Terminal(start, config.train.steps)
        self._all.append(self._terminal)

    def advance(self) -> None:
        if self._all:
            self._terminal.bar.update()

    def write(self, row: Row) -> None:
        for tracker in self._all:
            tracker.write(row)

    def publish(self) -> None:
        if self._folder is not None and files.is_remote(self._folder):
            for file in self._logs():
                with files.writing(self._folder / file.relative_to(self._local)) as draft:
                    draft.write_bytes(file.read_bytes())

    def _logs(self) -> Iterator[Path]:
        yield self._local / workdir.METRICS
        yield from (self._local / "tensorboard").glob("events*")

    def close(self) -> None:
        with self._stack:
            for tracker in self._all:
                tracker.close()
            self.publish()
