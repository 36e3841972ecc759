"""Train a model, test it, and leave it in WORKDIR/model.

Running the same command again resumes.
"""

import argparse
import logging
import os
import shlex
import sys
from typing import Any

from mast_input.errors import InputError, Interrupted
from mast_jax.commands import common
from mast_jax.training.targets import CARDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_config(parser)
    parser.add_argument("--workdir", required=True, help="the run's folder, local or gs://")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check the data, fetch the initial weights and report memory, without training",
    )
    parser.add_argument(
        "--target",
        choices=CARDS,
        help="make the dry run for this GPU, which the machine need not have (the cuda extra)",
    )
    parser.add_argument(
        "--devices",
        type=common.positive,
        metavar="N",
        help="the number of --target's GPUs; without it, the CPU stands in for N devices",
    )
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    hosts.add_argument("--num-processes", type=common.positive, metavar="N")
    hosts.add_argument("--process-id", type=int, metavar="I", help="from 0 to N - 1")
    hosts.add_argument("--tpu-pod", action="store_true", help="ask Cloud TPU for the three above")
    hosts.add_argument(
        "--host-timeout",
        type=common.positive,
        default=100,
        metavar="SECONDS",
        help="how long a silent host may hold up the others (default: 100)",
    )


def _next_steps(options: argparse.Namespace, config: Any) -> None:
    from pathlib import Path

    from mast_input.files import is_remote
    from mast_input.sources.synthetic import NAME, write_sample
    from mast_jax.registry import MODELS, TASKS

    workdir, task = options.workdir, TASKS.load(config.task).saved_as or config.task
    model, sound = os.path.join(workdir, "model"), "SOUND.wav"
    if config.data.path == NAME and not is_remote(workdir):
        sound = os.path.join(workdir, "chirp.wav")
        write_sample(Path(sound).expanduser(), "chirp")
    # The environment may not be active, as when its Python was called by path.
    script = os.path.join(os.path.dirname(sys.executable), "mast-jax")
    on_path = os.path.dirname(script) in os.get_exec_path() or not os.path.exists(script)
    use = ["predict", model, sound]
    if not TASKS.options(config.task).needs_labels:
        use = ["train", "--config", "finetune", "--workdir", "TUNED"]
        use += [f"--config.init_from={model}", "--config.data.path=LABELLED"]
    command = shlex.join(["mast-jax" if on_path else script, *use])
    own = config.model.name not in MODELS.packages or task not in TASKS.packages
    for code in options.imports or [options.config] * (own and options.config.endswith(".py")):
        command += f" --import {shlex.quote(code)}"
    print(f"The model is in {model}. Next, try:\n  {command}", file=sys.stderr)


def run(options: argparse.Namespace) -> None:
    from mast_jax import logs, runtime
    from mast_jax.config import Request

    if options.target and (not options.dry_run or options.coordinator or options.tpu_pod):
        raise InputError(
            "--target: is for a --dry-run in one process; --devices gives the job's size"
        )
    request = Request.parse(options.config, options.overrides)
    runtime.configure_process(start=False)  # The hosts must meet first.
    from mast_jax.training import hosts

    if options.devices or options.target:
        hosts.simulate(1 if options.target else options.devices)
    first = hosts.join(
        options.coordinator,
        options.num_processes,
        options.process_id,
        options.tpu_pod,
        options.host_timeout,
    )
    for package in () if first else logs.PACKAGES:
        logging.getLogger(package).setLevel(logging.WARNING)
    from mast_jax.training.dry_run import dry_run
    from mast_jax.training.run import train

    if options.dry_run:
        results = dry_run(request, options.workdir, options.target, options.devices or 1)
    else:
        try:
            results = train(request, options.workdir)
        except Interrupted:
            hosts.leave()
            raise
    if first:
        common.print_json(common.briefly(results, os.path.join(options.workdir, "results.json")))
        sys.stdout.flush()
        if not options.dry_run:
            _next_steps(options, request.resolve())
