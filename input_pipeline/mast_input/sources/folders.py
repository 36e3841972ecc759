"""A folder with one subfolder a class, optionally under train/, validation/ and test/.

The clips in a subfolder of a class, as in `class/source/clip.wav`, share a source.
"""

import os
import re
from collections.abc import Sequence

from mast_input.audio import is_audio
from mast_input.catalog import Catalog, Clip, standard_split, standard_text
from mast_input.errors import InputError, some
from mast_input.sources.base import Files, Source, is_hidden

_HELD_OUT = re.compile(
    r"(?<![a-z])(test(ing)?|val(id(ation)?)?|eval(uation)?|dev|h[eo]ld.?out|unlabell?ed)"
    r"(set|data)?(?![a-z])"
)


class LooseFileError(InputError):
    """A recording lies in no class folder."""


class UnlabelledError(LooseFileError):
    """A flat folder of audio, which is data only for those who need no labels."""

    source: Source


def _is_presplit(tops: set[str], names: Sequence[Sequence[str]]) -> bool:
    """Beside `car/` and `bus/`, `train/` is a class, whatever is nested in it."""
    split_like = {top for top in tops if standard_split(top) or _HELD_OUT.search(top.lower())}
    if all(map(standard_split, tops)):
        return True
    return len(split_like) > 1 and any(standard_split(n[0]) and len(n) > 2 for n in names)


def _sources(paths: Sequence[Sequence[str]], depth: int) -> list[str]:
    """Each clip's folder at the first level below the classes at which any class has a choice."""
    for level in range(depth + 1, max(map(len, paths)) - 1):
        found = [parts[level] if level < len(parts) - 1 else "" for parts in paths]
        choices = {(parts[depth], source) for parts, source in zip(paths, found, strict=True)}
        if len(choices) > len({label for label, _ in choices}):
            return found
    return [""] * len(paths)


def read_folders(root: str, files: Sequence[str]) -> Source:
    named = sorted(
        (standard_text(os.path.relpath(path, root)).split(os.sep), path)
        for path in files
        if is_audio(os.path.basename(path))
    )
    if not named:
        raise InputError(f"{root}: holds no audio files")
    tops = {parts[0] for parts, _ in named}
    splits = {top: standard_split(top) for top in tops}
    presplit = _is_presplit(tops, [parts for parts, _ in named])
    if presplit and (others := sorted(top for top in tops if not splits[top])):
        raise InputError(f"{root}: {some(others)} is beside split folders, but names no split")
    depth = 1 if presplit else 0
    if loose := [path for parts, path in named if len(parts) < depth + 2]:
        problem = (
            f"{loose[0]}: is in no class folder. Give one subfolder a class, a manifest, or an"
            " annotation file beside each recording"
        )
        if presplit or len(loose) < len(named):
            raise LooseFileError(problem)
        error = UnlabelledError(problem)
        unlabelled = Catalog.of([Clip(parts[0], []) for parts, _ in named], root)
        error.source = Source(unlabelled, Files(loose))
        raise error
    # A subfolder that holds nothing at all is a class whose clips went missing.
    for entry in os.scandir(root):
        if entry.is_dir() and not is_hidden(entry.name) and not os.listdir(entry):
            raise InputError(f"{entry.path}: the folder is empty")
    paths, clips = [parts for parts, _ in named], []
    for parts, source in zip(paths, _sources(paths, depth), strict=True):
        split = (splits[parts[0]] or "") if presplit else ""
        clips.append(Clip("/".join(parts), [parts[depth]], split, source=source))
    return Source(Catalog.of(clips, root), Files([path for _, path in named]))
