"""A dataset that is ready to read: every clip checked, and small sets decoded once."""

import dataclasses
import logging
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from mast_input.audio import Sound
from mast_input.catalog import Catalog
from mast_input.errors import InputError, some
from mast_input.parallel import map_ahead
from mast_input.sources.base import Reader, Source

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    catalog: Catalog
    rate: int
    reader: Reader
    origins: np.ndarray  # Each row's number in the source, which may have had broken clips too.
    cache: dict[int, Sound]

    def read(self, row: int) -> Sound:
        return self.cache.get(row) or self.reader.read(int(self.origins[row]), self.rate)

    @property
    def in_memory(self) -> bool:
        return len(self.cache) == len(self.catalog)

    def recordings(self, rows: np.ndarray) -> Iterator[list[np.ndarray]]:
        """The waveforms of `rows`, read ahead."""
        return map_ahead(lambda row: [self.read(int(row)).waveform], rows, 16)


def fetch(source: Source, row: int, rate: int) -> tuple[Sound, int] | InputError:
    """A clip with its digest. Only a lenient source returns its fault and does not raise it."""
    try:
        return source.reader.read(row, rate), source.reader.digest(row)
    except InputError as error:
        if source.lenient:
            return error
        raise


def load(source: Source, rate: int, cache_bytes: float) -> Dataset:
    """Decodes each clip once, unless `prepare` has, and keeps as many as fit in `cache_bytes`."""
    catalog, rows = source.catalog, np.arange(len(source.catalog))
    if catalog.digests.any():
        source.reader.read(0, rate)
        return Dataset(catalog, rate, source.reader, rows, {})
    digests, seconds = catalog.digests.copy(), catalog.seconds.copy()
    cache: dict[int, Sound] = {}
    broken: list[str] = []
    fetched = map_ahead(lambda row: fetch(source, row, rate), range(len(catalog)))
    for row, clip in enumerate(
        tqdm(fetched, "Reading", len(catalog), leave=False, unit="clip", disable=None)
    ):
        if isinstance(clip, InputError):
            broken.append(str(clip))
            continue
        sound, digests[row] = clip
        seconds[row] = len(sound.samples) / rate
        fitted, cache_bytes = cache_bytes > 0, cache_bytes - sound.samples.nbytes
        if cache_bytes > 0:
            cache[row - len(broken)] = sound
        elif fitted:
            log.info("The audio outgrows data.cache_gb. `mast-jax prepare` makes it fast to read.")
    if len(broken) == len(catalog):
        raise InputError(f"no clip can be decoded: {broken[0]}")
    if broken or source.missing:
        log.info(
            f"Left out {len(source.missing):,} missing and {len(broken):,} broken clips"
            + (f": {some(broken, 3)}" if broken else "")
        )
    rows = rows[seconds > 0]
    catalog = dataclasses.replace(catalog, digests=digests, seconds=seconds).take(rows)
    return Dataset(catalog, rate, source.reader, rows, cache)
