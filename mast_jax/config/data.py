"""Opening and splitting data as a config says."""

import dataclasses
from collections.abc import Sequence

from ml_collections import ConfigDict

from mast_input.annotations.timeline import Coding
from mast_input.errors import InputError
from mast_input.loading.splits import SplitRule
from mast_input.sources import open_source
from mast_input.sources.base import Source
from mast_input.sources.layout import Layout
from mast_input.sources.pieces import in_pieces
from mast_jax.registry import TASKS

# The keys under `data` that say how to read it.
READING = (
    "tiers",
    "label_map",
    "label_priority",
    "scheme",
    "track",
    "columns",
    "audio_folder",
    "audio_extension",
    "label_separator",
)


def split_rule(config: ConfigDict) -> SplitRule:
    keys = (field.name for field in dataclasses.fields(SplitRule) if field.name != "seed")
    return SplitRule(config.seed, **{key: config.data[key] for key in keys if key in config.data})


def _pairs(entries: Sequence[str]) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (x.rpartition("=") for x in entries)}


def open_data(config: ConfigDict, path: str, unlabelled: bool = False) -> Source:
    """Lists the data at `path`, reading tables and cutting recordings as the config says."""
    data, task = config.data, TASKS.options(config.task)
    kind = data.get("scheme", 0), task.overlapping, task.pitched
    coding = Coding(data.tiers, _pairs(data.label_map), data.label_priority, *kind)
    layout = Layout(
        _pairs(data.columns), data.audio_folder, data.audio_extension, data.label_separator
    )
    cut = None if task.timed else config.frontend.clip_seconds
    if cut and not task.needs_labels:
        return in_pieces(open_source(path, coding, cut, layout, data.track, any_audio=True), cut)
    source = open_source(path, coding, cut, layout, data.track, unlabelled)
    if task.pitched and source.events is None:
        raise InputError(
            f"{path}: has no annotated notes; put a MIDI file, or a text file of start, end and"
            " pitch, beside each recording"
        )
    return source
