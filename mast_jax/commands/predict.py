"""Say what is in recordings of any length."""

import argparse
import collections
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mast_input.errors import InputError
from mast_jax.commands import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_audio(parser)
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument(
        "--top", type=common.positive, help="labels for each file (default: 5 in a table, else all)"
    )
    parser.add_argument(
        "--timeline", action="store_true", help="a tagger's events with their times"
    )
    parser.add_argument(
        "--pictures", metavar="DIR", help="draw each file's segments over its spectrogram, as PNG"
    )
    parser.add_argument("--midi", metavar="DIR", help="write each file's notes as a MIDI file")


def _clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def _print_table(results: Iterable[dict[str, Any]]) -> None:
    for result in results:
        print(common.printable(result["file"]))
        for label, score in result["scores"].items():
            print(f"  {score:6.1%}  {common.printable(label)}")
        if "present" in result:
            print(f"  Present: {common.printable(', '.join(result['present'])) or 'none'}")
        for segment in result.get("segments", ()):
            times = f"{_clock(segment['start'])} to {_clock(segment['end'])}"
            name = common.printable(segment["label"])
            if "cents" in segment:
                name = f"{name:3}  {segment['cents']:+3} cents"
            if "syllable" in segment:
                name = f"{name:2}  {segment['syllable']:3}  {segment['length']:.2f} s"
            print(f"  {times}  {segment['score']:6.1%}  {name}")


def _print_csv(results: Iterable[dict[str, Any]], columns: Sequence[str]) -> None:
    from mast_input.tables import write_table

    print(",".join(["file", *(columns or ("label", "score"))]))
    for result in results:
        rows = (s.values() for s in result["segments"]) if columns else result["scores"].items()
        print(write_table([[result["file"], *row] for row in rows]), end="")


def _write_midi(path: os.PathLike[str], notes: Iterable[Mapping[str, Any]]) -> None:
    """A file that differs is kept, as it may hold someone's corrections."""
    from mast_input import files
    from mast_input.annotations.midi import to_midi_file

    content = to_midi_file((note["start"], note["end"], note["pitch"]) for note in notes)
    if files.locate(path).exists() and files.read_bytes(path) != content:
        raise InputError(f"{path}: exists with other notes; move it, or choose another folder")
    with files.writing(path) as draft:
        draft.write_bytes(content)


def _with_files(
    results: Iterable[dict[str, Any]], options: argparse.Namespace, failures: list[InputError]
) -> Iterator[dict[str, Any]]:
    """Writes each result's MIDI file and pictures as it passes."""
    from mast_input.files import locate

    used: collections.Counter[str] = collections.Counter()
    for result in results:
        name = os.path.basename(result["file"])
        used[name.casefold()] += 1
        name += f".{used[name.casefold()]}" if used[name.casefold()] > 1 else ""
        if options.midi:
            try:
                _write_midi(locate(options.midi) / f"{name}.mid", result["segments"])
            except InputError as error:
                print(f"error: {error}", file=sys.stderr)
                failures.append(error)
        if options.pictures:
            from mast_jax.evaluation.event_picture import write_pictures

            write_pictures(locate(options.pictures) / name, result, options.track)
        yield result


def run(options: argparse.Namespace) -> int:
    paths, model = common.audio_files(options.audio, True), common.open_model(options)
    top = options.top or (5 if options.format == "table" else None)
    columns = model.predicting(options.timeline).task.segment_keys
    failures: list[InputError] = []
    results: Iterable[dict[str, Any]] = (
        result | {"scores": dict(list(result["scores"].items())[:top])}
        for result in common.successes(
            model.predict_files(paths, options.track, options.timeline), len(paths), failures
        )
    )
    if options.pictures and not columns:
        raise InputError(f"--pictures: {options.model} scores whole clips; add --timeline")
    if options.midi and "pitch" not in columns:
        raise InputError(f"--midi: {options.model} gives no pitches, as builtin:notes does")
    results = _with_files(results, options, failures)
    if options.format == "csv":
        _print_csv(results, columns)
    else:
        (_print_table if options.format == "table" else common.print_json_list)(results)
    return 1 if failures else 0
