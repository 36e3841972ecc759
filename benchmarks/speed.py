"""Times all three tasks beside their fastest peers, on the device present, and prints one table.

    python benchmarks/speed.py [--all] [--only PATTERN] [--skip PATTERN] [--recording FILE]

It needs the `dev` extra and, on a CPU, `pip install openvino opensmile`; openSMILE's licence bars
commercial use. It downloads nothing. Patterns are searched for in "WORK PEER".
"""

import argparse
import itertools
import os
import platform
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import classroom
import commands
import detector
import frontends
import mast
import published
from samples import Samples
from timing import Timing, Work, apart, fastest_precision, gpu_name, measure

from mast_input.parallel import core_count


def _peak(dtype: str) -> float:
    from mast_jax.training.flops import measured_peak

    return max(measured_peak(dtype) for _ in range(10))


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _row(work: Work, ours: Timing, peers: dict[str, Timing], peak: float) -> str:
    fastest = sorted(peers.items(), key=lambda item: item[1].seconds)[:1]
    cells = [
        work.name,
        _time(ours.seconds) + (f"; {ours.note}" if ours.note else ""),
        *(f"{name}: {_time(x.seconds)} | {x.seconds / ours.seconds:.2f}" for name, x in fastest),
        *(() if fastest else ("", "")),
        f"{ours.flops / ours.seconds / peak:.0%}" if ours.flops else "",
        " / ".join(f"{x.gigabytes:.1f}" for x in (ours, *(t for _, t in fastest))),
    ]
    return f"| {' | '.join(cells)} |"


def configure() -> None:
    """For the contenders' processes, which share one GPU if there is any."""
    os.environ |= {"JAX_PLATFORMS": "cuda,cpu" if gpu_name() else "cpu", "HF_HUB_OFFLINE": "1"}
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="more sizes, peers and commands")
    parser.add_argument("--only", default="")
    parser.add_argument("--skip", default="^$")
    parser.add_argument("--recording", help="cut the test files from this, not synthetic sound")
    options, failed = parser.parse_args(arguments), False
    configure()

    def wanted(text: str) -> bool:
        return bool(re.search(options.only, text)) and not re.search(options.skip, text)

    fastest = fastest_precision()
    peaks = {dtype: apart(_peak, dtype) for dtype in dict.fromkeys((fastest, "float32"))}
    device = gpu_name() or f"{core_count()} {platform.machine()} cores"
    rates = " and ".join(f"{peak / 1e9:,.0f} GFLOP/s in {dtype}" for dtype, peak in peaks.items())
    print(f"{device}, in {fastest} unless a row says otherwise. The peak is {rates}.\n")
    print("| Work | Ours | Fastest peer | Times faster | Share of peak | Peak GB, ours / peer's |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        samples = Samples(Path(scratch), options.recording)
        parts = (
            part.works(samples)
            for part in (mast, published, frontends, classroom, detector, commands)
        )
        for work in itertools.chain.from_iterable(parts):
            peers = {k: v for k, v in work.peers.items() if wanted(f"{work.name} {k}")}
            if not (work.headline or options.all) or not (peers or wanted(work.name)):
                continue
            try:
                makes_files = any(argument is samples for argument in work.arguments)
                found = measure({"": work.ours, **peers}, work.arguments, makes_files)
                ours, peak = found.pop(""), peaks["float32" if "float32" in work.name else fastest]
                print(_row(work, ours, found, peak), flush=True)
                for name, timing in found.items():
                    print(f"  {name}: {_time(timing.seconds)}", file=sys.stderr)
            except Exception as error:  # Running out of memory ends a row, not the benchmark.
                print(f"{work.name}: {error!r}"[:600], file=sys.stderr)
                failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
