"""Recognising what kind of dataset a path holds."""

import dataclasses
import os

from etils import epath

from mast_input.annotations.timeline import Coding
from mast_input.errors import InputError
from mast_input.files import is_remote, locate
from mast_input.sources import annotated, audioset, folder_tables, manifest, published, synthetic
from mast_input.sources.base import Files, Source, walk
from mast_input.sources.folders import LooseFileError, UnlabelledError
from mast_input.sources.layout import Layout
from mast_input.sources.leftovers import say_passed_over


def open_records(folder: epath.Path) -> Source | None:
    if not any((folder / name).exists() for name in ("dataset_info.json", "plan.json")):
        return None
    from mast_input.sources import prepared, tfds  # These import TFDS, which is slow.

    if (folder / prepared.HEADER).exists():
        return prepared.read_prepared(folder)
    if (folder / prepared.PLAN).exists():
        raise InputError(f"{folder}: is only partly prepared; run `mast-jax prepare` again")
    return tfds.read_tfds(folder)


def check_path(path: str) -> None:
    if not path:
        raise InputError("data.path: is empty; give the data as --config.data.path=PATH")
    if path != synthetic.NAME and not locate(path).exists():
        raise InputError(f"{path}: no such file or folder")


def _read_table(path: str, coding: Coding, layout: Layout, timed: bool) -> Source:
    if dataset := published.find(path, [path]):
        return published.read_published(path, *dataset, layout, coding, timed)
    if not path.lower().endswith(manifest.SUFFIXES):
        raise InputError(f"{path}: expected a folder, or a CSV or JSON Lines manifest")
    return manifest.source_of(list(manifest.read_entries(path, layout)), path, coding, timed)


def _read_folder(
    root: str, coding: Coding, layout: Layout, clip_seconds: float | None, any_audio: bool
) -> Source:
    files, timed = list(walk(root)), clip_seconds is None
    if any(os.path.basename(file).lower() in audioset.SEGMENT_LISTS for file in files):
        return audioset.read_audioset(root, files)
    if dataset := published.find(root, files):
        return published.read_published(root, *dataset, layout, coding, timed)
    if source := published.read_speech_commands(root, files):
        return source
    if versions := [file for file in files if os.path.basename(file) == "dataset_info.json"]:
        if len(versions) > 1:
            raise InputError(f"{root}: holds several datasets; name one, as {versions[-1][:-18]}")
        return open_source(os.path.dirname(versions[0]))
    pairs = annotated.pair_files(files, coding.pitched)
    say_passed_over(root, files)
    if not annotated.is_annotated(pairs) or folder_tables.is_one_for_all(pairs, layout):
        try:
            return folder_tables.read_folder(root, files, layout, coding, timed)
        except LooseFileError:
            if not any_audio:
                raise
    if any_audio:
        return annotated.read_audio(root, pairs, layout)
    if clip_seconds is None:
        return annotated.read_recordings(root, pairs, coding, layout)
    return annotated.read_clips(root, pairs, coding, layout, clip_seconds)


def open_source(
    path: str,
    coding: Coding | None = None,
    clip_seconds: float | None = 10.0,
    layout: Layout | None = None,
    track: int = 0,
    unlabelled: bool = False,
    any_audio: bool = False,
) -> Source:
    """Lists a dataset without decoding it.

    Annotated recordings are cut to `clip_seconds`; for None they stay whole, with their events.
    With `unlabelled`, a flat folder of audio is data too. With `any_audio`, so is any other
    folder of it, and annotated recordings are taken whole, without their labels.
    """
    check_path(path)
    if path == synthetic.NAME:
        return synthetic.read_synthetic()
    location, coding, layout = locate(path), coding or Coding(), layout or Layout()
    if location.is_dir() and (source := open_records(location)):
        return source
    if is_remote(path):
        raise InputError(f"{path}: only prepared data can be read from gs://")
    if os.path.isfile(root := os.fspath(location)):
        source = _read_table(root, coding, layout, clip_seconds is None)
    else:
        try:
            source = _read_folder(root, coding, layout, clip_seconds, any_audio)
        except UnlabelledError as error:
            if not unlabelled:
                raise
            source = error.source
    if track and isinstance(source.reader, Files):
        return source._replace(reader=dataclasses.replace(source.reader, track=track))
    return source
