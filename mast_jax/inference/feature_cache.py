"""A frozen front end's features: computed once, and keyed by the audio and all that shapes them."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from mast_input.audio.chunks import Spool
from mast_input.audio.identity import short_digest
from mast_input.errors import InputError
from mast_input.files import FULL_DISK, is_remote
from mast_input.loading.dataset import Dataset
from mast_input.parallel import map_ahead
from mast_input.progress import tqdm
from mast_input.records import tracks
from mast_jax.config import nest
from mast_jax.inference.frames import Enrolled, FrameRunner
from mast_jax.models.base import Weights, nested
from mast_jax.models.staged import Span
from mast_jax.runtime import cache_home
from mast_jax.tasks.timed import TimedTask

log = logging.getLogger(__name__)
_REVISION = 1  # Raise it when a front end's code changes its output.


def cache_folder(given: str = "") -> Path:
    """Holds all that is remembered of recordings. `given` is `data.cache_dir`."""
    if is_remote(given):
        raise InputError("data.cache_dir: features are memory-mapped, so it must be a local folder")
    return Path(given or cache_home() / "features").expanduser().absolute()


def _names(dataset: Dataset) -> list[str]:
    """An identity is that of the source's mono mix, and the features depend on what is heard."""
    catalog, rendition = dataset.catalog, dataset.reader.rendition
    audio = zip(
        catalog.identities.tolist(), (catalog.digests * dataset.stereo).tolist(), strict=True
    )
    return [f"{short_digest(repr((*keys, rendition)).encode()):016x}.npy" for keys in audio]


def _key(task: TimedTask, weights: Weights) -> str:
    dtype = task.compute.dtype if weights else ""
    options = nest(task.spec.settings)["frontend"]
    del options["clip_seconds"]
    about = [_REVISION, task.spec.settings["model.name"], options, dtype]
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    return digest.hexdigest()[:24]


def _fill(
    dataset: Dataset,
    folder: Path,
    make: Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]],
    enrolments: Mapping[int, Span],
) -> list[Path]:
    paths = [folder / name for name in _names(dataset)]
    for row, (start, end) in enrolments.items():
        paths[row] = paths[row].with_suffix(f".{start:.2f}-{end:.2f}.npy")

    def write(path: Path, row: int) -> None:
        tracks.write_track(path, make(Enrolled(dataset.stream(row), enrolments.get(row))))

    if absent := {path: row for row, path in enumerate(paths) if not tracks.is_whole(path)}:
        log.info(f"Computing the features of {len(absent):,} recordings, to keep in {folder}")
        done = map_ahead(lambda path: write(path, absent[path]), absent)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)  # They are as private as the audio.
            list(tqdm(done, "Features", len(absent), leave=False, unit="file", disable=None))
        except OSError as error:
            kind = OSError if error.errno in FULL_DISK else InputError
            raise kind(
                f"data.cache_dir: features cannot be kept in {folder.parent} ({error.strerror});"
                " give another folder as --config.data.cache_dir=PATH"
            ) from None
    return paths


def _scaled(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    spool = Spool(pieces)
    return (piece / max(spool.peak, 1e-5) for piece in spool)


def attach(
    dataset: Dataset, task: TimedTask, weights: Weights, training: Iterable[int] = ()
) -> Dataset:
    """The dataset with its features; with its waveforms too, if part of the front end learns.

    Only the `training` rows' labels may name a voice to follow, so that scores stay honest.
    """
    root, frozen = cache_folder(task.values["data.cache_dir"]), task.cacheable()
    parts = [x.removeprefix("params") for x in task.architecture.frozen]  # In any collection.
    weights = {name: weights[name] for name in task.shapes if any(x in name for x in parts)}
    runner = FrameRunner(frozen, ())
    variables = runner.place(nested(weights))
    enrolment, labels = task.architecture.enrolment, task.spec.labels
    enrolments = {row: x for row in training if (x := enrolment(dataset.events(row), labels))}
    folder = root / _key(frozen, weights)
    paths = _fill(dataset, folder, lambda x: runner.features(variables, x), enrolments)
    seconds = np.array([len(tracks.read_track(path)) for path in paths]) * task.frame_seconds
    return dataclasses.replace(
        dataset,
        catalog=dataclasses.replace(dataset.catalog, seconds=seconds),
        tracks=paths,
        waveforms=() if frozen is task else _fill(dataset, root / f"{task.rate}", _scaled, {}),
    )
