"""What every kind of source gives: a catalog, and a way to fetch each clip."""

import abc
import dataclasses
import functools
import hashlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mast_input import audio
from mast_input.audio import Sound
from mast_input.audio.identity import Hasher, Identity, identify, short_digest
from mast_input.catalog import Catalog, standard_text
from mast_input.errors import InputError
from mast_input.records.mels import Mels

MAX_CLIP_SECONDS = 3600
NO_AUDIO = "the data holds log-mels, and this needs the audio; prepare it with --codec pcm"
_WHOLE = (0.0, np.inf)


@dataclasses.dataclass(frozen=True)
class Stored:
    """A clip in memory as it was stored, which a runner can send to a device without converting.

    To any other code it is a recording like the rest: the pieces of a waveform.
    """

    content: Sound | Mels
    mel_settings: Mapping[str, Any] | None = None

    def __iter__(self) -> Iterator[np.ndarray]:
        if isinstance(self.content, Mels):
            raise InputError(NO_AUDIO)
        yield self.content.waveform

    def part(self, start: int, samples: int) -> "Stored":
        if isinstance(clip := self.content, Mels):
            frames = (start + clip.hop // 2) // clip.hop, -(-samples // clip.hop)
            return Stored(clip.part(*frames), self.mel_settings)
        return Stored(Sound(clip.samples[start : start + samples], clip.gain))


class Reader(abc.ABC):
    @property
    def rendition(self) -> str:
        """What was done to the audio since it got its identity, such as resampling."""
        return ""

    @property
    def mel_settings(self) -> Mapping[str, Any] | None:
        """If it holds log-mels and no audio, the settings of the front end that made them."""
        return None

    def read_mels(self, row: int) -> Mels:
        raise TypeError("this reader holds audio")

    def stored(self, row: int, rate: int) -> Stored:
        settings = self.mel_settings
        return Stored(self.read_mels(row) if settings else self.read(row, rate), settings)

    @abc.abstractmethod
    def read(self, row: int, rate: int) -> Sound: ...

    @abc.abstractmethod
    def digest(self, row: int) -> int:
        """64 bits from the clip's stored bytes, which are found without decoding them."""

    @abc.abstractmethod
    def identity(self, row: int) -> Identity: ...

    def read_identified(self, row: int, rate: int) -> tuple[Sound, Identity]:
        return self.read(row, rate), self.identity(row)

    def stamp(self, rows: Sequence[int]) -> int:
        """Changes whenever the audio of `rows` does, and is as cheap as that allows."""
        return short_digest(repr([self.digest(row) for row in rows]).encode())


class Source(NamedTuple):
    catalog: Catalog
    reader: Reader
    lenient: bool = False  # Broken clips are normal here, and are left out.
    missing: Sequence[str] = ()  # Clips that the lists name and no file holds.
    # For whole recordings: each one's events, as rows of start, end and class.
    events: Sequence[np.ndarray] | None = None


class _File:
    """What all the clips of one file share, found once however many threads ask."""

    def __init__(self, path: str) -> None:
        self._path, self._lock = path, threading.Lock()
        self._identities: dict[tuple[float, float, int], Identity] = {}
        self._digest = b""

    def digest(self) -> bytes:
        with self._lock:
            if not self._digest:
                with open(self._path, "rb") as file:
                    self._digest = hashlib.file_digest(file, "sha256").digest()
            return self._digest

    def identity(self, start: float, end: float, track: int) -> Identity:
        with self._lock:
            if (key := (start, end, track)) not in self._identities:
                self._identities[key] = identify(audio.blocks(self._path, start, end, track=track))
            return self._identities[key]


@functools.lru_cache(maxsize=64)
def _file(path: str, _state: tuple[int, ...]) -> _File:
    return _File(path)


def _state(path: str) -> tuple[int, ...]:
    """An editor can restore a file's size and time of modification, but not its time of change."""
    try:
        status = os.stat(path)
    except OSError:  # Reading it will say why.
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclasses.dataclass(frozen=True)
class Files(Reader):
    """Clips that are files, or stretches of files: `spans` holds (start, end) in seconds."""

    paths: Sequence[str]
    spans: np.ndarray | None = None
    track: int = 0

    def span(self, row: int) -> tuple[float, float]:
        start, end = _WHOLE if self.spans is None else self.spans[row]
        return float(start), float(end)

    def recording_span(self, row: int) -> tuple[float, float]:
        """The stretch of the file that is the clip's recording."""
        return _WHOLE

    def _decode(
        self, row: int, rate: int, span: tuple[float, float], hasher: Hasher | None
    ) -> Sound:
        (start, end), path = span, self.paths[row]
        blocks = audio.blocks(path, start, min(end, start + MAX_CLIP_SECONDS + 1), track=self.track)
        pieces = list(audio.resampled(hasher.through(blocks) if hasher else blocks, rate))
        if sum(map(len, pieces)) > MAX_CLIP_SECONDS * rate:
            raise InputError(f"{path}: a labelled clip may last one hour at most")
        return Sound(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))

    def read(self, row: int, rate: int) -> Sound:
        return self._decode(row, rate, self.span(row), None)

    def read_identified(self, row: int, rate: int) -> tuple[Sound, Identity]:
        if (span := self.span(row)) != self.recording_span(row):
            return super().read_identified(row, rate)
        return self._decode(row, rate, span, hasher := Hasher()), hasher.identity

    def stream(self, row: int, rate: int, stereo: bool) -> Iterator[np.ndarray]:
        return audio.stream(self.paths[row], rate, *self.span(row), stereo=stereo, track=self.track)

    def excerpt(self, row: int, rate: int, start: float, end: float) -> np.ndarray:
        first = self.span(row)[0]
        return self._decode(row, rate, (first + start, first + end), None).samples

    def digest(self, row: int) -> int:
        path = self.paths[row]
        try:
            whole = _file(path, _state(path)).digest()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        return short_digest(whole + repr(Files.span(self, row)).encode() + bytes(self.track))

    def identity(self, row: int) -> Identity:
        path, span, whole = self.paths[row], self.span(row), self.recording_span(row)
        found = _file(path, _state(path)).identity(*whole, self.track)
        return found if span == whole else found.cut(*span)

    def stamp(self, rows: Sequence[int]) -> int:
        states = [(_state(self.paths[row]), Files.span(self, row)) for row in rows]
        return short_digest(repr((states, self.track)).encode())


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every visible file under `folder`, in order. Links are followed, but not round a loop."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as scan:
        entries = sorted((e.name, e.is_dir()) for e in scan if not is_hidden(e.name))
    # MIDI beside a recording of the same name is its score, and no further recording.
    scores = {name for name, _ in entries if name.lower().endswith(audio.midi.SUFFIXES)}
    if scores:
        stems = {name: standard_text(os.path.splitext(name)[0]) for name, _ in entries}
        sounds = [name for name in stems.keys() - scores if audio.is_audio(name)]
        heard = {stem for name in sounds for stem in (stems[name], standard_text(name))}
        entries = [e for e in entries if e[0] not in scores or stems[e[0]] not in heard]
    for name, is_folder in entries:
        if is_folder:
            yield from walk(os.path.join(folder, name), above | {real})
        else:
            yield os.path.join(folder, name)


class RecordPath(str):
    """The name of a clip in a prepared dataset. It stands where a file's path would."""

    __slots__ = ("reader", "row")
    reader: Reader
    row: int


def record_paths(folder: str, source: Source) -> Iterator[RecordPath]:
    for row in range(len(source.catalog)):
        path = RecordPath(f"{folder.rstrip('/')}/{source.catalog.name(row)}")
        path.reader, path.row = source.reader, row
        yield path
