"""A trained model, as `mast_jax.load` returns it."""

import contextlib
import functools
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import flax.linen as nn
import numpy as np

from mast_input import audio
from mast_input.errors import InputError
from mast_input.files import AnyPath
from mast_input.parallel import map_ahead
from mast_input.sources.base import RecordPath
from mast_jax.checkpoints.folder import SavedModel, check_weights
from mast_jax.conversion.importing import read_source
from mast_jax.inference.embeddings import Embedded, Embedder
from mast_jax.inference.frames import Enrolled
from mast_jax.inference.runner import Runner, WindowRunner
from mast_jax.inference.runners import make_runner
from mast_jax.models.base import Compute, Tree, nested
from mast_jax.models.layers import rounded_once
from mast_jax.runtime import PRECISIONS
from mast_jax.tasks import build_predictor, build_task
from mast_jax.tasks.base import Task

_SEVERAL = "Its rows are taken as channels: for several sounds, call predict_batch or embed_batch"


def _primed(pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Decodes a recording's start now, and keeps any error for when it is read."""

    def fail(error: InputError) -> Iterator[np.ndarray]:
        raise error
        yield

    try:
        return itertools.chain(list(itertools.islice(pieces, 3)), pieces)
    except InputError as error:
        return fail(error)


def _from_record(path: RecordPath, rate: int, stereo: bool) -> Iterator[np.ndarray]:
    for piece in path.reader.stored(path.row, rate):
        yield piece[:, None].repeat(2, 1) if stereo else piece


def _name(sound: Any) -> str | None:
    name = sound if isinstance(sound, str | os.PathLike) else getattr(sound, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else None


def _is_encoded(sound: Any) -> bool:
    kinds = str | os.PathLike | bytes | bytearray | memoryview
    return isinstance(sound, kinds) or hasattr(sound, "read")


def _listed(sounds: Any) -> list[Any]:
    if _is_encoded(sounds) or not isinstance(sounds, Iterable) or getattr(sounds, "ndim", 2) < 2:
        raise InputError("a batch is a list of sounds; for one sound, call predict or embed")
    return list(sounds)


def _arrays(results: Iterable[Embedded | InputError]) -> list[dict[str, np.ndarray]]:
    found = []
    for result in results:
        if isinstance(result, InputError):
            raise result
        found.append(result.arrays())
    return found


class Model:
    """`module` and `variables` are plain Flax: `module.apply(variables, waveforms)`."""

    def __init__(
        self, saved: SavedModel, origin: object = "the model", precision: str = "float32"
    ) -> None:
        if precision not in PRECISIONS:
            raise InputError(f"precision: must be {' or '.join(PRECISIONS)}, got {precision!r}")
        self.saved, self._origin = saved, origin
        self.task = build_predictor(saved.spec, Compute(precision))
        check_weights(self.task, saved.weights, origin)
        weights = rounded_once(saved.weights, precision)
        self.variables: Tree = make_runner(self.task).place(nested(weights))

    @classmethod
    def open(cls, source: str, precision: str = "float32") -> "Model":
        return cls(read_source(source), source, precision)

    @functools.cached_property
    def _network(self) -> Task:
        return build_task(self.task.spec, self.task.compute)

    @functools.cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self._network, timestamps=True)

    @property
    def module(self) -> nn.Module:
        return self._network.module

    @property
    def labels(self) -> tuple[str, ...]:
        return self.task.spec.labels

    @property
    def segment_keys(self) -> tuple[str, ...]:
        """What each of a prediction's `segments` has. A clip model gives none."""
        return self.task.segment_keys

    @property
    def takes_enrolment(self) -> bool:
        """Whether it follows one voice, which a stretch of the recording may name."""
        return getattr(getattr(self.task, "architecture", None), "takes_enrolment", False)

    @property
    def sample_rate(self) -> int:
        return self.task.rate

    @property
    def clip_seconds(self) -> float:
        return self.task.window / self.task.rate

    @functools.cached_property
    def runner(self) -> Runner:
        return self.scorer()

    @functools.cached_property
    def predictor(self) -> Runner:
        """Unlike `runner`, it holds no more of a recording than its prediction needs."""
        return self.scorer(summary=True) if self.segment_keys else self.runner

    @functools.cached_property
    def timeline_runner(self) -> Runner:
        """Its windows cover all of a recording, even digital silence at the ends."""
        return self.predictor if self.segment_keys else make_runner(self.runner.task, ("logits",))

    @functools.cached_property
    def _segmenter(self) -> Runner:
        predictor = self.predictor
        if (timeline := self.task.timeline()) is self.task:
            return predictor
        return WindowRunner(timeline, timeline.decoded_outputs, 0, trim=False)

    def predicting(self, timeline: bool) -> Runner:
        """With `timeline`, its task decodes `segments` whatever the model."""
        return self._segmenter if timeline else self.predictor

    def scorer(self, batch_size: int = 0, summary: bool = False) -> Runner:
        if not self.labels:
            raise InputError(f"{self._origin}: is a backbone without labels; fine-tune it first")
        return make_runner(self.task, (), batch_size, summary)

    def stream(
        self, source: AnyPath | bytes, track: int = 0, name: str = ""
    ) -> Iterator[np.ndarray]:
        stereo = self.task.stereo
        if isinstance(source, RecordPath):
            return _from_record(source, self.sample_rate, stereo)
        return audio.stream(source, self.sample_rate, name=name, stereo=stereo, track=track)

    def _pieces(
        self, sound: Any, sample_rate: float | None, track: int, name: str = ""
    ) -> Iterator[np.ndarray]:
        """`name` is for the errors of a sound in a batch."""
        if not _is_encoded(sound):
            try:
                yield audio.from_array(sound, sample_rate, self.sample_rate, self.task.stereo)
            except InputError as error:
                advice = f". {_SEVERAL}" if "channels" in str(error) and not name else ""
                raise InputError(f"{name}: {error}" if name else f"{error}{advice}") from None
            return
        if sample_rate is not None and not name:
            what = _name(sound) or "the audio"
            raise InputError(f"{what}: a file has its own rate; sample_rate is for arrays")
        name = _name(sound) or name
        if isinstance(sound, io.TextIOBase):
            raise InputError(f"{name or 'the audio'}: is open as text; open it with mode 'rb'")
        if not isinstance(sound, str | os.PathLike):
            sound = bytes(sound.read() if hasattr(sound, "read") else sound)
        yield from self.stream(sound, track, name)

    def enrolled(
        self, pieces: Iterator[np.ndarray], enrolment: tuple[float, float] | None, name: str | None
    ) -> Iterable[np.ndarray]:
        """A recording for a runner, with the start and end of a stretch that names a voice."""
        if enrolment is None:
            return pieces
        if not self.takes_enrolment:
            raise InputError(f"{self._origin}: follows no voice, so none can be named")
        return Enrolled.checked(pieces, enrolment, self.sample_rate, name or "the audio")

    def _batch(
        self, sounds: list[Any], sample_rate: float | None, track: int
    ) -> Iterator[Iterator[np.ndarray]]:
        each = (self._pieces(x, sample_rate, track, f"sound {i}") for i, x in enumerate(sounds))
        return map_ahead(_primed, each)

    def _streams(self, paths: Iterable[AnyPath], track: int) -> Iterator[Iterable[np.ndarray]]:
        def opened(path: AnyPath) -> Iterable[np.ndarray]:
            if isinstance(path, RecordPath) and not self.task.stereo:
                with contextlib.suppress(InputError):  # The stream gives it as this clip's error.
                    return path.reader.stored(path.row, self.sample_rate)
            return _primed(self.stream(path, track))

        return map_ahead(opened, paths)

    def predict(
        self,
        sound: Any,
        sample_rate: float | None = None,
        track: int = 0,
        timeline: bool = False,
        enrolment: tuple[float, float] | None = None,
    ) -> dict[str, Any]:
        """Scores one sound: a path, bytes, an open file, or an array at `sample_rate`.

        With `timeline`, a tagger gives `segments` too, as the other tasks always do.
        `enrolment` is the start and end, in seconds, of a stretch with the voice to follow.
        """
        runner, pieces = self.predicting(timeline), self._pieces(sound, sample_rate, track)
        results = runner.run_all(self.variables, [self.enrolled(pieces, enrolment, _name(sound))])
        return {"file": _name(sound), **runner.task.decode(next(results))}

    def predict_batch(
        self,
        sounds: Iterable[Any],
        sample_rate: float | None = None,
        track: int = 0,
        timeline: bool = False,
    ) -> list[dict[str, Any]]:
        """`predict` for sounds of any lengths, or for an array's rows, in shared batches."""
        pieces = self._batch(sounds := _listed(sounds), sample_rate, track)
        runner = self.predicting(timeline)
        results = zip(sounds, runner.run_all(self.variables, pieces), strict=True)
        return [{"file": _name(sound), **runner.task.decode(found)} for sound, found in results]

    def predict_files(
        self, paths: Iterable[AnyPath], track: int = 0, timeline: bool = False
    ) -> Iterator[dict[str, Any] | InputError]:
        """Scores many files in shared batches. A file that cannot be read gives its error."""
        names, paths = itertools.tee(paths)
        runner = self.predicting(timeline)
        results = runner.run(self.variables, self._streams(paths, track))
        for name, result in zip(names, results, strict=True):
            if isinstance(result, InputError):
                yield result
            else:
                yield {"file": os.fspath(name), **runner.task.decode(result)}

    def embed(
        self, sound: Any, sample_rate: float | None = None, track: int = 0
    ) -> dict[str, np.ndarray]:
        """`embedding` for the whole sound; `timestamp_embeddings` at `timestamps`, in seconds."""
        pieces = [self._pieces(sound, sample_rate, track)]
        return _arrays(self._embedder.run(self.variables, pieces))[0]

    def embed_batch(
        self, sounds: Iterable[Any], sample_rate: float | None = None, track: int = 0
    ) -> list[dict[str, np.ndarray]]:
        """`embed` for sounds of any lengths, or for an array's rows, in shared batches."""
        pieces = self._batch(_listed(sounds), sample_rate, track)
        return _arrays(self._embedder.run(self.variables, pieces))

    def embed_files(
        self, paths: Iterable[AnyPath], track: int = 0
    ) -> Iterator[dict[str, np.ndarray] | InputError]:
        for result in self.spool_embeddings(paths, True, track):
            yield result if isinstance(result, InputError) else result.arrays()

    def spool_embeddings(
        self, paths: Iterable[AnyPath], timestamps: bool, track: int = 0
    ) -> Iterator[Embedded | InputError]:
        """`embed_files`, with the embeddings of the moments in a temporary file, or left out."""
        embedder = self._embedder if timestamps else Embedder(self._network, timestamps=False)
        return embedder.run(self.variables, self._streams(paths, track))
