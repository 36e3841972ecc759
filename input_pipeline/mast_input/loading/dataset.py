"""A dataset that is ready to read: every clip checked, and small sets decoded once."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mast_input.audio import Sound
from mast_input.audio.identity import Identity, remembered
from mast_input.catalog import Catalog
from mast_input.errors import InputError, some
from mast_input.loading.sound_cache import SoundCache
from mast_input.parallel import map_ahead
from mast_input.progress import tqdm
from mast_input.records.mels import Mels
from mast_input.records.tracks import Encoded, read_track
from mast_input.sources.base import Files, Reader, Source, Stored

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, repr=False)
class Dataset:
    catalog: Catalog
    rate: int
    reader: Reader
    origins: np.ndarray  # Each row's number in the source, which may have had broken clips too.
    cache: SoundCache
    # The rest serves tasks that place labels in time, whose recordings are never held whole.
    timed: bool = False
    stereo: bool = False
    annotations: Sequence[np.ndarray] | None = None
    tracks: Sequence[Path] = ()  # Cached features.
    waveforms: Sequence[Path] = ()  # Cached samples, for the part of a front end that learns.

    def read(self, row: int) -> Sound:
        return self.cache.get(row) or self.reader.read(int(self.origins[row]), self.rate)

    def read_mels(self, row: int) -> Mels:
        return self.reader.read_mels(int(self.origins[row]))

    def stored(self, row: int, rate: int = 0) -> Stored:
        """At `rate`, if that is given, and not the dataset's."""
        if rate in (0, self.rate) and (sound := self.cache.get(row)):
            return Stored(sound)
        return self.reader.stored(int(self.origins[row]), rate or self.rate)

    @property
    def in_memory(self) -> bool:
        return bool(self.tracks) or len(self.cache) == len(self.catalog)

    def stream(self, row: int) -> Iterator[np.ndarray]:
        if isinstance(self.reader, Files):
            yield from self.reader.stream(int(self.origins[row]), self.rate, self.stereo)
        else:
            waveform = self.read(row).waveform
            yield waveform[:, None].repeat(2, 1) if self.stereo else waveform

    def excerpt(self, row: int, start: float, end: float) -> np.ndarray:
        if isinstance(self.reader, Files):
            return self.reader.excerpt(int(self.origins[row]), self.rate, start, end)
        return self.read(row).waveform[int(start * self.rate) : int(end * self.rate)]

    def recordings(self, rows: np.ndarray) -> Iterator[Any]:
        """Each of `rows` as a runner takes it: pieces of its waveform, or its cached features."""
        if self.tracks and not self.waveforms:
            return (Encoded(read_track(self.tracks[row])) for row in rows)
        if self.timed:
            return map(self.stream, rows)
        return map_ahead(self.stored, rows.tolist(), 16)

    def events(self, row: int) -> np.ndarray:
        """Rows of start, end, class and, for notes, pitch. A clip's label spans the clip."""
        if self.annotations is not None:
            return self.annotations[row]
        end = self.catalog.seconds[row] or np.inf
        return np.array([(0, end, label) for label in self.catalog.labels(row)]).reshape(-1, 3)

    def overlaps(self, row: int) -> bool:
        return self.annotations is None and len(self.catalog.labels(row)) > 1

    def truth(self, row: int, indices: np.ndarray) -> np.ndarray:
        """A row's labels, or its events, with each class replaced by its entry in `indices`."""
        if not self.timed:
            return indices[self.catalog.labels(row)]
        events = self.events(row)
        return np.column_stack([events[:, :2], indices[events[:, 2].astype(int)], events[:, 3:]])


class Fetched(NamedTuple):
    sound: Sound
    digest: int
    identity: Identity


def fetch(
    source: Source, row: int, rate: int, known: dict[int, Identity] | None = None
) -> Fetched | InputError:
    """`known` has identities by digest, and gains this one.

    Only a lenient source returns a clip's fault and does not raise it.
    """
    reader, known = source.reader, {} if known is None else known
    try:
        if (digest := reader.digest(row)) in known:
            return Fetched(reader.read(row, rate), digest, known[digest])
        sound, known[digest] = reader.read_identified(row, rate)
        return Fetched(sound, digest, known[digest])
    except InputError as error:
        if source.lenient:
            return error
        raise


def load_timed(source: Source, rate: int, stereo: bool, memo: Path | None = None) -> Dataset:
    """Identifies each recording. With `memo`, a folder, none is decoded for that a second time."""
    catalog, reader, rows = source.catalog, source.reader, np.arange(len(source.catalog))
    if source.lenient:
        return dataclasses.replace(load(source, rate, 0, memo), timed=True, stereo=stereo)
    if not catalog.digests.any():
        with remembered(memo) as known:

            def identify(row: int) -> tuple[int, ...]:
                if (digest := reader.digest(row)) not in known:
                    known[digest] = reader.identity(row)
                return digest, *known[digest]

            found = np.array(list(map_ahead(identify, rows.tolist())), np.uint64)
        catalog = dataclasses.replace(catalog, digests=found[:, 0], identified=found[:, 1:])
    return Dataset(catalog, rate, reader, rows, SoundCache(), True, stereo, source.events)


def load(source: Source, rate: int, cache_bytes: float, memo: Path | None = None) -> Dataset:
    """Decodes each clip once, unless `prepare` has, and keeps as many as fit in `cache_bytes`."""
    catalog, rows, cache = source.catalog, np.arange(len(source.catalog)), SoundCache(cache_bytes)
    if catalog.digests.any():
        source.reader.stored(0, rate)
        return Dataset(catalog, rate, source.reader, rows, cache)
    digests, seconds = catalog.digests.copy(), catalog.seconds.copy()
    identified = catalog.identified.copy()
    broken: list[str] = []
    with remembered(memo) as known:
        fetched = map_ahead(lambda row: fetch(source, row, rate, known), range(len(catalog)))
        for row, clip in enumerate(
            tqdm(fetched, "Reading", len(catalog), leave=False, unit="clip", disable=None)
        ):
            if isinstance(clip, InputError):
                broken.append(str(clip))
                continue
            digests[row], identified[row] = clip.digest, clip.identity
            seconds[row] = len(clip.sound.samples) / rate
            cache.append(clip.sound)
    if len(broken) == len(catalog):
        raise InputError(f"no clip can be decoded: {broken[0]}")
    if broken or source.missing:
        log.info(
            f"Left out {len(source.missing):,} missing and {len(broken):,} broken clips"
            + (f": {some(broken, 3)}" if broken else "")
        )
    rows = rows[seconds > 0]
    if cache_bytes and len(cache) < len(rows):
        log.info("The audio outgrows data.cache_gb. `mast-jax prepare` makes it fast to read.")
    catalog = dataclasses.replace(catalog, digests=digests, seconds=seconds, identified=identified)
    return Dataset(catalog.take(rows), rate, source.reader, rows, cache)
