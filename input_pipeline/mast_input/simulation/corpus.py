"""Writing a folder of simulated recordings, in parallel, so that a rerun finishes the job."""

import contextlib
import json
import multiprocessing
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from etils import epath

from mast_input import audio, files
from mast_input.allocator import keep_freed_memory
from mast_input.catalog import TEST, TRAIN, VALIDATION
from mast_input.errors import InputError
from mast_input.locks import lock
from mast_input.parallel import core_count, exit_with_parent
from mast_input.progress import tqdm
from mast_input.sources.annotated import LISTS, UNFINISHED
from mast_input.sources.base import walk
from mast_input.sources.layout import Finder
from mast_input.tables import NoHeaderError, read_table, write_table

SETTINGS = "simulation.json"
SHARES = {TRAIN: 0.7, VALIDATION: 0.1, TEST: 0.2}
# From a generator, a split and a path without its suffix, writes a recording and its labels.
Maker = Callable[[np.random.Generator, str, str], tuple[str, str]]


def divide(count: int, shares: Mapping[str, float] = SHARES) -> list[str]:
    """A split for each of `count` things. From three on, every split gets one."""
    held = [max(round(count * shares[name]), count >= 3) for name in (VALIDATION, TEST)]
    return [TRAIN] * (count - sum(held)) + [VALIDATION] * held[0] + [TEST] * held[1]


def apportion(items: Sequence[Any], seed: int) -> dict[str, list[Any]]:
    """Deals the items out, so that none is heard in two splits."""
    order = np.random.default_rng(seed).permutation(len(items))
    dealt = list(zip(divide(len(items)), order, strict=True))
    return {name: [items[i] for split, i in dealt if split == name] for name in SHARES}


def sounds_in(folder: str) -> list[str]:
    if not os.path.isdir(folder):
        raise InputError(f"{folder}: no such folder")
    if not (found := [path for path in walk(folder) if audio.is_audio(os.path.basename(path))]):
        raise InputError(f"{folder}: holds no audio files")
    return found


def listed(folder: str, columns: Mapping[str, Sequence[str]]) -> dict[str, dict[str, str]]:
    """By path, the rows of every table under `folder` that has a file column and the first of
    `columns`. A row's `table` is the folder of its table.
    """
    aliases, rows = {"path": ("path", "file", "filename"), **columns}, {}
    tables, find = walk(folder) if os.path.isdir(folder) else (), Finder()
    for table in (path for path in tables if path.lower().endswith((".csv", ".tsv"))):
        home = os.path.dirname(table)
        with contextlib.suppress(NoHeaderError):
            for _, row in read_table(table, aliases, list(aliases)[:2]):
                if path := find(home, row["path"]):
                    rows[path] = row | {"table": os.path.relpath(home, folder)}
    return rows


def write_labels(stem: str, labels: Sequence[tuple[float, float, str]]) -> None:
    with files.writing(stem + ".txt") as draft:
        lines = (f"{start:.3f}\t{end:.3f}\t{label}\n" for start, end, label in labels)
        draft.write_text("".join(lines), encoding="utf-8")


def _start_worker() -> None:
    exit_with_parent()
    keep_freed_memory()


def _make(maker: Maker, folder: str, seed: int, index: int, split: str) -> list[str]:
    note = epath.Path(folder, UNFINISHED, f"{index}.json")
    if not note.exists():
        name = f"{split}/{index:05d}"
        # With the split in the seed, a smaller set tests in no room that a larger one trains in.
        rng = np.random.default_rng([seed, list(SHARES).index(split), index])
        suffix, group = maker(rng, split, f"{folder}/{name}")
        files.write_json(note, [name + suffix, split, group])
    return json.loads(note.read_text())


def write_corpus(
    path: str,
    maker: Maker,
    count: int,
    settings: Mapping[str, Any],
    group: str,
    shares: Mapping[str, float] = SHARES,
) -> None:
    """`group` names the column for what `maker` returns beside each recording's suffix."""
    folder = files.locate(path)
    if files.is_remote(path):
        raise InputError(f"{path}: simulations are written to a local folder")
    if not _is_finished(folder, settings):
        with lock(folder):
            if not _is_finished(folder, settings):  # Another job may have had the folder since.
                _fill(folder, maker, divide(count, shares), settings, group)


def _is_finished(folder: epath.Path, settings: Mapping[str, Any]) -> bool:
    """Refuses a folder that holds anything but this simulation."""
    if folder.is_dir() and (folder / SETTINGS).exists():
        if files.read_json(folder / SETTINGS) != settings:
            raise InputError(
                f"{folder}: holds a simulation with other settings; choose a new folder"
            )
        return (folder / LISTS[0]).exists() and not (folder / UNFINISHED).exists()
    if folder.exists() and (not folder.is_dir() or any(walk(str(folder)))):
        raise InputError(f"{folder}: is not empty; choose a new folder")
    return False


def _fill(
    folder: epath.Path, maker: Maker, splits: Sequence[str], settings: Mapping[str, Any], group: str
) -> None:
    (folder / UNFINISHED).mkdir(parents=True, exist_ok=True)
    files.write_json(folder / SETTINGS, settings)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(core_count(), len(splits)), context, _start_worker) as pool:
        jobs = [
            pool.submit(_make, maker, str(folder), settings["seed"], index, split)
            for index, split in enumerate(splits)
        ]
        try:
            rows = [job.result() for job in tqdm(jobs, "Simulating", leave=False, disable=None)]
        finally:
            pool.shutdown(cancel_futures=True)
    with files.writing(folder / LISTS[0]) as draft:
        draft.write_text(write_table([["path", "split", group], *rows]), encoding="utf-8")
    (folder / UNFINISHED).rmtree()
