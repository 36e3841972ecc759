"""Say what is in recordings of any length."""

import argparse
from collections.abc import Iterable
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


def _print_table(results: Iterable[dict[str, Any]]) -> None:
    for result in results:
        print(common.printable(result["file"]))
        for label, score in result["scores"].items():
            print(f"  {score:6.1%}  {common.printable(label)}")


def _print_csv(results: Iterable[dict[str, Any]]) -> None:
    from mast_input.tables import write_table

    print("file,label,score")
    for result in results:
        print(write_table([[result["file"], *item] for item in result["scores"].items()]), end="")


def run(options: argparse.Namespace) -> int:
    paths, model = common.audio_files(options.audio), common.open_model(options.model)
    top = options.top or (5 if options.format == "table" else None)
    failures: list[InputError] = []
    results = (
        result | {"scores": dict(list(result["scores"].items())[:top])}
        for result in common.successes(model.predict_files(paths), len(paths), failures)
    )
    {"table": _print_table, "csv": _print_csv, "json": common.print_json_list}[options.format](
        results
    )
    return 1 if failures else 0
