"""Running a timed task over recordings of any length, in constant memory."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

from mast_input.audio.chunks import Spool, chunks
from mast_input.errors import InputError
from mast_input.parallel import delayed, map_ahead, read_ahead
from mast_input.records.tracks import Encoded
from mast_jax import runtime
from mast_jax.inference.runner import Runner
from mast_jax.models.base import Tree
from mast_jax.models.staged import Span
from mast_jax.tasks.base import Windows
from mast_jax.tasks.timed import TimedTask, joined

_CPU_FRAMES, _ACCELERATOR_FRAMES = 24_000, 400_000  # In one batch.


@dataclasses.dataclass(frozen=True)
class Enrolled:
    """A recording, and a stretch of it that has the voice to follow."""

    pieces: Iterable[np.ndarray]
    enrolment: Span | None

    @classmethod
    def checked(cls, pieces: Iterable[np.ndarray], stretch: Any, rate: int, name: str) -> Self:
        """It fails, once it has been read, if the stretch does not begin inside it."""
        try:
            start, end = map(float, stretch)
        except TypeError, ValueError:
            start = end = 0
        if not 0 <= start < end < math.inf:
            raise InputError(f"enrolment: expected a start and a later end, got {stretch!r}")

        def counted() -> Iterator[np.ndarray]:
            seconds = 0.0
            for piece in pieces:
                seconds += len(piece) / rate
                yield piece
            if seconds <= start:
                raise InputError(
                    f"{name}: lasts {seconds:.1f} s, and the stretch that names the voice begins"
                    f" at {start:g} s"
                )

        return cls(counted(), Span(start, end))

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.pieces)


class FrameRunner(Runner):
    """A batch holds the windows of one recording, so no other can affect its scores."""

    task: TimedTask

    def __init__(
        self, task: TimedTask, outputs: Sequence[str], batch_size: int = 0, summary: bool = False
    ) -> None:
        self.task, self._gather = task, task.summary if summary else joined
        self._network = network = task.architecture
        frames = _CPU_FRAMES if jax.default_backend() == "cpu" else _ACCELERATOR_FRAMES
        fitting = max(frames // (network.frames + 2 * network.context), 1)
        fitting = min(fitting, network.widest_batch)
        self._batch_size = 1 if network.state_shape else batch_size or fitting

        def window(variables: Tree, *arguments: Any) -> tuple[dict[str, jax.Array], Any]:
            found = task.run_window(variables, *arguments)
            state = found["state"] if network.state_shape else None
            return {key: found[key] for key in outputs}, state

        self._features, self._window = runtime.jit(network.features), runtime.jit(window)

    def place(self, variables: Tree) -> Tree:
        return jax.device_put(variables, jax.local_devices()[0])

    def features(self, variables: Tree, pieces: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
        """A frame for each whole hop, and at least one."""
        enrolment = pieces.enrolment if isinstance(pieces, Enrolled) else None
        return self._network.in_context(self._first_stage(variables, pieces), enrolment)

    def _first_stage(self, variables: Tree, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        network, peak = self._network, 1.0
        if network.needs_peak:
            pieces = spool = Spool(pieces)
            peak = spool.peak
        cut = chunks(read_ahead(pieces), network.chunk, network.margin, "reflect", "constant")
        started = (
            (self._features(variables, chunk[None], np.full(1, peak, np.float32)), left)
            for chunk, left in cut
        )
        for index, (features, left) in enumerate(delayed(started, 1)):
            yield np.asarray(features)[0, : max(left // network.frame_hop, not index)]

    def _batches(self, variables: Tree, features: Iterable[np.ndarray]) -> Iterator[Any]:
        network = self._network
        cut = enumerate(chunks(features, network.frames, network.context, "edge", "symmetric"))
        places = np.arange(-network.context, network.frames + network.context)
        state = np.zeros((1, *network.state_shape), np.float32) if network.state_shape else None
        while batch := list(itertools.islice(cut, self._batch_size)):
            # Only two sizes are ever compiled.
            rows = np.resize(np.arange(len(batch)), self._batch_size if len(batch) > 1 else 1)
            x = np.stack([batch[row][1][0] for row in rows])
            padding_mask = [
                (places >= -i * network.frames) & (places < left) for i, (_, left) in batch
            ]
            outputs, state = self._window(variables, x, np.stack(padding_mask)[rows], state)
            yield outputs, [min(left, network.frames) for _, (_, left) in batch]

    def windows(self, variables: Tree, recording: Any) -> Iterator[Windows]:
        """One by one, with their frame counts as `energies`, and the `samples` read so far."""
        samples = 0

        def counted() -> Iterator[np.ndarray]:
            nonlocal samples
            for piece in recording:
                samples += len(piece)
                yield piece

        if isinstance(recording, Encoded):
            track, size = recording.features, self._network.frames
            features = (track[start : start + size] for start in range(0, len(track), size))
            samples = len(track) * self._network.frame_hop
        starts = itertools.count(0, self.task.window)
        heard = Enrolled(counted(), getattr(recording, "enrolment", None))
        source = features if isinstance(recording, Encoded) else self.features(variables, heard)
        for outputs, lengths in delayed(self._batches(variables, source), 1):
            outputs = jax.device_get(outputs)
            for row, frames in enumerate(lengths):
                own = {key: x[row : row + 1] for key, x in outputs.items()}
                yield Windows(np.array([next(starts)]), np.array([frames]), samples, own)

    def join_each[T](
        self, variables: Tree, recordings: Iterable[Any], join: Callable[[Iterator[Windows]], T]
    ) -> Iterator[T | InputError]:
        """Joins each recording's windows. This host's devices take the recordings in turn."""
        devices = jax.local_devices()
        placed = functools.cache(lambda device: jax.device_put(variables, device))

        def one(job: tuple[Tree, Any]) -> T | InputError:
            try:
                return join(self.windows(*job))
            except InputError as error:
                return error

        if len(devices) == 1:
            return (one((variables, recording)) for recording in recordings)
        turns = zip(recordings, itertools.cycle(devices))
        return map_ahead(one, ((placed(device), x) for x, device in turns), len(devices))

    def run(self, variables: Tree, recordings: Iterable[Any]) -> Iterator[Windows | InputError]:
        return self.join_each(variables, recordings, self._gather)
