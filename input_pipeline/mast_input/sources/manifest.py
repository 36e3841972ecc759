"""CSV and JSON Lines manifests, and ESC-50, whose list is one."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from mast_input.catalog import Catalog, Clip, standard_split, standard_text
from mast_input.errors import InputError, some
from mast_input.files import read_text
from mast_input.sources.base import Files, Source
from mast_input.tables import column_names, read_table

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")
ESC50_LIST = os.path.join("meta", "esc50.csv")
_COLUMNS = {
    "path": ("path", "filepath", "file", "filename", "audio"),
    "label": ("label", "labels", "category", "class"),
    "split": ("split",),
    "fold": ("fold",),
    "group": ("group",),
}
_Row = tuple[int, dict[str, Any]]


def _json_rows(path: str) -> Iterator[_Row]:
    for line, text in enumerate(read_text(path).split("\n"), 1):
        if not text.strip():
            continue
        try:
            record = json.loads(text)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {line}: not valid JSON ({error.msg})") from None
        names = column_names(record, _COLUMNS) if isinstance(record, dict) else []
        if not {"path", "label"} <= set(names):
            raise InputError(f"{path}, line {line}: expected an object with path and label")
        row: dict[str, Any] = dict.fromkeys(_COLUMNS, "")
        for name, value in zip(names, record.values(), strict=True):
            if value is not None:
                row[name] = value if name == "label" and isinstance(value, list) else str(value)
        yield line, row


def _labels(cell: str | list[Any]) -> list[str]:
    parts = cell if isinstance(cell, list) else re.split(r"[;|]", cell)
    labels = [standard_text(str(part).strip()) for part in parts if str(part).strip()]
    if not labels and not isinstance(cell, list):
        raise ValueError("the label is empty")
    return labels


def _clip(row: dict[str, Any], folder: str) -> tuple[str, Clip]:
    name = row["path"].strip()
    if not name:
        raise ValueError("the path is empty")
    spellings = (name, name.replace("\\", "/"))
    paths = [os.path.normpath(os.path.join(folder, os.path.expanduser(s))) for s in spellings]
    path = next(filter(os.path.isfile, paths), None)
    if path is None:
        raise ValueError(f"no such file: {paths[0]}")
    split = standard_split(row["split"]) if row["split"] else ""
    if split is None:
        raise ValueError(f"the split {row['split']!r} is not train, validation or test")
    fold = re.fullmatch(r"(?:fold[ _]?)?(\d{1,6})(?:[.,]0+)?", row["fold"], re.IGNORECASE)
    if row["fold"] and not fold:
        raise ValueError(f"the fold {row['fold']!r} is not a whole number")
    name, group = (standard_text(t) for t in (os.path.relpath(path, folder), row["group"].strip()))
    return path, Clip(name, _labels(row["label"]), split, int(fold[1]) if fold else -1, group)


def _source(path: str, folder: str, rows: Iterable[_Row], official: bool = False) -> Source:
    found: dict[str, Clip] = {}
    blank: dict[tuple[str, bool], int] = {}
    for line, row in rows:
        try:
            file, clip = _clip(row, folder)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        for column in ("split", "fold"):
            blank.setdefault((column, not row[column]), line)
        if earlier := found.get(file):  # Several rows for a file give it several labels.
            if earlier[2:] != clip[2:]:
                raise InputError(
                    f"{path}, line {line}: {clip.name} is listed before with another split, fold"
                    " or group"
                )
            clip = clip._replace(labels=[*earlier.labels, *clip.labels])
        found[file] = clip
    for column in ("split", "fold"):
        if (column, True) in blank and (column, False) in blank:
            raise InputError(f"{path}, line {blank[column, True]}: has no {column}, as others do")
    paths = sorted(found, key=lambda file: found[file].name)
    catalog = Catalog.of([found[file] for file in paths], path, official=official)
    known = set(catalog.classes)
    if lists := [c for c in catalog.classes if "," in c and set(re.split(r"\s*,\s*", c)) <= known]:
        raise InputError(f"{path}: {some(lists)} could be one label or several; separate with ';'")
    return Source(catalog, Files(paths))


def read_manifest(path: str) -> Source:
    is_json = path.lower().endswith((".jsonl", ".ndjson"))
    rows = _json_rows(path) if is_json else read_table(path, _COLUMNS, ("path", "label"))
    return _source(path, os.path.dirname(path), rows)


def read_esc50(root: str) -> Source:
    """Clips cut from one Freesound recording form a group."""
    path = os.path.join(root, ESC50_LIST)
    rows = read_table(path, {**_COLUMNS, "group": ("srcfile",)}, ("path", "label", "fold"))
    return _source(path, os.path.join(root, "audio"), rows, official=True)
