"""Make annotated recordings to train and test on."""

import argparse
import importlib.util
import sys

from mast_input.errors import InputError
from mast_jax.commands import common


def _add_shared(parser: argparse.ArgumentParser, count: int) -> None:
    parser.add_argument("out", help="a new folder; running the same command again finishes it")
    parser.add_argument(
        "--count", type=common.within(1, 100_000, int), default=count, help=f"recordings ({count})"
    )
    parser.add_argument("--noise", default="", help="a folder of sounds without voices to mix in")
    parser.add_argument("--seed", type=common.within(0, 2**31 - 1, int), default=0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True)
    lessons = kinds.add_parser("lessons", help="lessons, from a folder of speech")
    lessons.add_argument("speech", help="a folder with at least 15 speakers")
    _add_shared(lessons, 60)
    lessons.add_argument(
        "--minutes", type=common.within(0.2, 120), default=15.0, help="of each (15)"
    )
    lessons.add_argument(
        "--labels",
        choices=("activities", "voices", "speakers", "roles"),
        default="activities",
        help="the nine activity codes (default), or scenes that train a part of the bundled models",
    )
    music = kinds.add_parser("music", help="stereo exercises, from a folder of single notes")
    music.add_argument("notes", help="INSTRUMENT/NOTE files such as flute/C4.wav, or a CSV of them")
    _add_shared(music, 1000)
    music.add_argument("--seconds", type=common.within(2, 600), default=15.0, help="of each (15)")
    music.add_argument("--labels", choices=("instrument", "pitch"), default="instrument")
    music.add_argument("--instruments", nargs="+", default=(), help="use only these")
    music.add_argument("--speech", default="", help="a folder of speech, for the background")
    singing = kinds.add_parser("singing", help="notes with exact pitches, from a folder of speech")
    singing.add_argument("speech", help="a folder with at least 3 speakers")
    _add_shared(singing, 1000)
    singing.add_argument("--seconds", type=common.within(3, 600), default=15.0, help="of each (15)")
    singing.add_argument(
        "--loose",
        type=common.within(0, 1),
        default=0.6,
        help="the share of singers who almost speak (0.6)",
    )
    singing.add_argument("--notes", default="", help="single notes, for instruments to play too")


def run(options: argparse.Namespace) -> None:
    if importlib.util.find_spec("pyroomacoustics") is None:
        raise InputError("simulate: needs pyroomacoustics; install mast-jax's simulate extra")
    shared = {name: getattr(options, name) for name in ("out", "count", "noise", "seed")}
    if options.kind == "lessons":
        from mast_input.simulation.lessons import simulate_lessons

        simulate_lessons(options.speech, minutes=options.minutes, labels=options.labels, **shared)
    elif options.kind == "singing":
        from mast_input.simulation.singing import simulate_singing

        simulate_singing(
            options.speech,
            seconds=options.seconds,
            loose=options.loose,
            instruments=options.notes,
            **shared,
        )
    else:
        from mast_input.simulation.music import simulate_music

        own = {name: getattr(options, name) for name in ("seconds", "instruments", "speech")}
        simulate_music(options.notes, labels=options.labels, **own, **shared)
    print(f"The recordings are in {common.printable(options.out)}", file=sys.stderr)
