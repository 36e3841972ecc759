"""The commands, each timed from the start of its process."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from samples import WAV, Samples
from timing import Job, Work, fastest_precision, gpu_name, jax_call

from mast_input.audio import encoding

_PIPELINE = """
import sys, soundfile, soxr, transformers
sound, rate = soundfile.read(sys.argv[2], dtype="float32")
print(transformers.pipeline("audio-classification", sys.argv[1])(soxr.resample(sound, rate, 16000)))
"""


# What a user would write to serve our ONNX export: the same windows, decoded on every core.
_SERVER = """
import json, os, pathlib, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, onnxruntime, soundfile, soxr
folder = pathlib.Path(sys.argv[1])
config = json.loads((folder / "config.json").read_text())
rate, size, token = config["sample_rate"], config["window_samples"], 32 * config["frontend"]["hop"]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(folder / "model.onnx", options)
def score(path):
    sound, own = soundfile.read(path, dtype="float32")
    sound = soxr.resample(sound, own, rate) if own != rate else sound
    sound = np.pad(sound, (0, max(size - len(sound), 0)))
    starts = [*range(0, len(sound) - size, size // 2 // token * token), len(sound) - size]
    windows = np.stack([sound[start : start + size] for start in starts])
    return path.name, session.run(["scores"], {"waveform": windows})[0].mean(0).argmax()
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    print(*pool.map(score, sorted(pathlib.Path(sys.argv[2]).iterdir())))
"""


def run(*arguments: object, status: int = 0) -> None:
    command = [sys.executable, "-m", "mast_jax.main", *map(str, arguments)]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode != status:
        raise RuntimeError(done.stderr[-500:])


def usage(status: int, *arguments: str) -> Job:
    return Job(lambda: run(*arguments, status=status))


def one_clip(samples: Samples) -> Job:
    model, path = samples.model("audioset"), samples.file(10, 44_100, WAV)
    return Job(lambda: run("predict", model, path))


def _write_ast(folder: Path) -> None:
    from transformers import ASTConfig, ASTFeatureExtractor, ASTForAudioClassification

    ASTForAudioClassification(ASTConfig(num_labels=527)).save_pretrained(folder)
    ASTFeatureExtractor().save_pretrained(folder)


def pipeline(samples: Samples) -> Job:
    from timing import apart

    apart(_write_ast, folder := samples.folder / "ast")
    command = [sys.executable, "-c", _PIPELINE, folder, samples.file(10, 44_100, WAV)]
    return Job(lambda: subprocess.run(command, check=True, capture_output=True))


def many_clips(samples: Samples, preset: str, dtype: str) -> Job:
    command = "predict", "--precision", dtype, samples.model(preset)
    few = sorted(samples.clips().iterdir())[:40]
    return Job(lambda: run(*command, samples.clips()), warm=lambda: run(*command, *few))


def onnx_server(samples: Samples, preset: str, _: str) -> Job:
    run("convert", samples.model(preset), out := samples.folder / f"{preset}-onnx", "--to", "onnx")
    command = [sys.executable, "-c", _SERVER, out, samples.clips()]
    return Job(lambda: subprocess.run(command, check=True, capture_output=True), warm=lambda: None)


def bare_model(samples: Samples, preset: str, dtype: str) -> Job:
    """As many windows as those files have, in batches that are already on the device."""
    import mast_jax

    model = mast_jax.load(samples.model(preset), dtype)
    size = 2 ** int(np.log2(48 / model.clip_seconds))
    batch = samples.sound(size * model.clip_seconds, model.sample_rate).reshape(size, -1)
    one = jax_call(model.task.forward, model.variables, batch)
    batches = round(samples.window_count(preset) / size)
    return Job(lambda: [one.step() for _ in range(batches)], warm=one.step, wait=one.wait)


def lesson(samples: Samples) -> Job:
    path = samples.file(3600, 44_100, encoding.AAC)
    return Job(lambda: run("analyze", path, "--out", samples.folder / "report"))


def whole_run(samples: Samples, preset: str, steps: int, *changes: str) -> Job:
    """It logs and saves as often as the preset does. The shares leave out the first row."""
    data = samples.annotated() if preset.startswith(("classroom", "music")) else "synthetic:"
    flags = [f"--config.{x}" for x in (f"data.path={data}", f"train.steps={steps}", *changes)]

    def step() -> str:
        with tempfile.TemporaryDirectory() as work:
            run("--config", preset, "--workdir", work, *flags)
            rows = list(map(json.loads, Path(work, "metrics.jsonl").read_text().splitlines()))
        counts = np.diff([row["step"] for row in rows])
        seconds = counts / [row["examples_per_second"] for row in rows[1:]]
        wait, books, rate = (
            np.average([row[key] for row in rows[1:]], weights=seconds)
            for key in ("input_wait_fraction", "bookkeeping_fraction", "examples_per_second")
        )
        return f"{rate:,.0f} examples/s, input wait {wait:.1%}, logs and checkpoints {books:.1%}"

    return Job(step, warm=lambda: None)


def works(samples: Samples) -> Iterator[Work]:
    tagging = ("audioset:1", 300, "init_from=", "train.devices=0", "train.batch_size=128")
    runs = [tagging] if gpu_name() else [("quickstart", 300), ("esc50_small", 600)]
    for preset, steps, *changes in *runs, ("classroom_bigru", 400), ("music_yolo_tiny", 300):
        title = f"A whole run of `{preset}`, {steps} steps, cold"
        yield Work(title, whole_run, {}, (samples, preset, steps, *changes))
    if gpu_name():
        return
    yield Work("`--help`", usage, {}, (0, "--help"))
    yield Work("A misspelt key", usage, {}, (2, "--config=esc50", "--workdir=w", "--config.sed=1"))
    peers = {"transformers pipeline with AST": pipeline}
    yield Work("`predict`, one clip, 36M model, float32", one_clip, peers, (samples,), True)
    for preset, name in ("audioset", "36M model"), ("esc50_small", "`esc50_small`"):
        title, arguments = f"`predict`, 1,000 files, {name}", (samples, preset, fastest_precision())
        peers = {"soundfile, soxr and our ONNX export": onnx_server}
        yield Work(title, many_clips, peers, arguments, preset == "esc50_small")
        peers = {"our network alone": bare_model}
        yield Work(f"{title}, beside its network", many_clips, peers, arguments)
    yield Work("`analyze`, an hour of 44.1 kHz AAC, float32", lesson, {}, (samples,), True)
