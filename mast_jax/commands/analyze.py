"""Report how the time in lesson recordings was spent.

It needs no training and no network. The report refers to the recording, and holds no sound.
"""

import argparse
import re
import sys

from mast_input.errors import InputError
from mast_jax.commands import common

DEFAULT = "builtin:voices"
_TIME = r"\s*((?:\d{1,4}:){0,2}\d{1,7}(?:\.\d+)?)\s*"


def _stretch(text: str) -> tuple[float, float]:
    if match := re.fullmatch(f"{_TIME}[-\u2013]{_TIME}", text):
        parts = (reversed(time.split(":")) for time in match.groups())
        start, end = (sum(float(x) * 60**i for i, x in enumerate(time)) for time in parts)
        if end - start >= 1:
            return start, end
    raise argparse.ArgumentTypeError(
        f"expected START-END at least a second apart, such as 65-72 or 1:05-1:12, got {text!r}"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", nargs="+", help="audio or video files, or folders of them")
    parser.add_argument("--out", required=True, help="the folder for the report")
    parser.add_argument(
        "--model",
        default=DEFAULT,
        help=f"a model that labels frames or clips (default: {DEFAULT})",
    )
    parser.add_argument(
        "--teacher",
        type=_stretch,
        metavar="START-END",
        help="where the teacher alone speaks, in seconds or m:ss (default: whoever talks most)",
    )
    common.add_precision(parser)
    common.add_track(parser)
    parser.add_argument(
        "--period", type=common.within(0.1, 600), default=5.0, metavar="MINUTES", help="default: 5"
    )
    parser.add_argument(
        "--threshold",
        type=common.within(0, 100),
        default=10.0,
        metavar="PERCENT",
        help="point out periods with less interaction than this (default: 10)",
    )
    parser.add_argument(
        "--interaction",
        action="append",
        default=[],
        metavar="LABEL",
        help="a label that counts as interaction; repeat for several (default: the usual ones)",
    )


def run(options: argparse.Namespace) -> int:
    from pathlib import Path

    from mast_input import files
    from mast_input.catalog import standard_text

    out = Path(options.out).expanduser()
    if files.is_remote(options.out) or (out.exists() and not out.is_dir()):
        raise InputError(f"{options.out}: --out must be a local folder")
    paths, model = common.audio_files(options.recording), common.open_model(options)
    if model.task.overlapping or not model.task.model:
        raise InputError(f"{options.model}: analyze needs one network that labels frames or clips")
    if options.teacher and not model.takes_enrolment:
        raise InputError(
            f"--teacher: {options.model} does not follow one voice; use --model builtin:lesson"
        )
    from mast_jax.lessons.analysis import Request, analyze
    from mast_jax.lessons.figures import Reading
    from mast_jax.lessons.playback import COPY_SUFFIX
    from mast_jax.lessons.term import PAGE
    from mast_jax.models.staged import Span

    paths = [x for x in paths if x in options.recording or not x.endswith(COPY_SUFFIX)]
    if options.teacher and len(paths) > 1:
        raise InputError("--teacher: names a stretch of one recording, so analyse each by itself")
    interaction = list(map(standard_text, options.interaction))
    reading = Reading.of(model.labels, interaction, options.period, options.threshold)
    failures: list[InputError] = []
    bundled = options.model if options.model.startswith("builtin:") else ""
    teacher = options.teacher and Span(*options.teacher)
    request = Request(model, out, reading, bundled, options.track, teacher)
    results = analyze(request, paths, options.recording)
    for name, _, figures in common.successes(results, len(paths), failures):
        spent = sorted(figures.minutes.items(), key=lambda item: -item[1])[:9]
        unit, size = ("minutes", 60) if figures.seconds >= 60 else ("seconds", 1)
        parts = ", ".join(f"{reading.name(x)} {minutes * 60 / size:.1f}" for x, minutes in spent)
        print(common.printable(f"{name}: {figures.seconds / size:.1f} {unit}; {parts}"))
    if len(failures) < len(paths):
        print(f"Open {common.printable(str(out / PAGE))}", file=sys.stderr)
    return 1 if failures else 0
