"""The formats that `convert` writes. Each writer returns a function that runs what it wrote."""

import contextlib
import functools
import importlib
import importlib.util
import io
import json
import logging
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from mast_input.errors import InputError
from mast_jax import models, runtime
from mast_jax.checkpoints import folder
from mast_jax.checkpoints.folder import SavedModel
from mast_jax.models.base import nested
from mast_jax.tasks.base import Task

Run = Callable[[np.ndarray], dict[str, np.ndarray]]
ONNX_FILE, STABLEHLO_FILE, TORCH_FILE = "model.onnx", "model.jaxexport", "model.py"
_BASE_IMPORT = "from mast_jax.models.torch_tagger import BaseTagger\n"


def _need(extra: str, *modules: str) -> None:
    if absent := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise InputError(f"--to {extra}: needs {absent[0]}; install mast-jax's {extra} extra")


def write_description(out: Path, model: SavedModel, task: Task, kind: str) -> None:
    content = folder.describe(model.spec, model.training)
    content |= {
        "exported_to": kind,
        "sample_rate": task.rate,
        "window_samples": task.input_shape[0],
    }
    content |= task.architecture.torch_config
    (out / folder.CONFIG).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _standing_alone(twin: Any) -> str:
    """The module's source, with the base class in the place of its import."""
    head, found, rest = Path(twin.__file__).read_text(encoding="utf-8").partition(_BASE_IMPORT)
    base = Path(models.__file__).with_name("torch_tagger.py").read_text(encoding="utf-8")
    if not found:
        return head
    imports = [x for x in head.splitlines(True) if x.startswith(("import ", "from "))]
    return base + "\n\n" + "".join(x for x in imports if x not in base) + rest


def _torch_module(out: Path, model: SavedModel, task: Task) -> Any:
    """Writes the PyTorch files, and loads them as a user would."""
    if not (name := task.architecture.torch_module):
        raise InputError(
            f"{model.spec.settings['model.name']} has no PyTorch form, which the PyTorch and ONNX"
            " exports need; --to stablehlo serves any network"
        )
    state, twin = task.architecture.to_torch(model.weights), importlib.import_module(name)
    folder.write_tensors(out / folder.WEIGHTS, state, {"format": "pt"})
    (out / TORCH_FILE).write_text(_standing_alone(twin), encoding="utf-8")
    return twin.Tagger.load(out)


def _running(module: Any) -> Run:
    import torch

    def run(waveform: np.ndarray) -> dict[str, np.ndarray]:
        with torch.inference_mode():
            return {name: x.numpy() for name, x in module(torch.from_numpy(waveform)).items()}

    return run


def write_torch(out: Path, model: SavedModel, task: Task) -> Run:
    _need("torch", "torch")
    return _running(_torch_module(out, model, task))


def write_transformers(out: Path, model: SavedModel, task: Task) -> Run:
    """The PyTorch export, under a model class that transformers loads as the folder's own code."""
    _need("transformers", "torch", "transformers")
    import transformers

    _torch_module(out, model, task)
    state = folder.read_tensors(out / folder.WEIGHTS)
    state |= {  # Or transformers would report the batch norms' counters as missing.
        name.replace("running_mean", "num_batches_tracked"): np.zeros((), np.int64)
        for name in state
        if name.endswith(".running_mean")
    }
    named = {f"tagger.{name}": value for name, value in state.items()}
    safetensors.numpy.save_file(named, out / folder.WEIGHTS, {"format": "pt"})
    shutil.copyfile(Path(__file__).with_name("transformers_model.py"), out / "modeling_tagger.py")
    labels, kind = model.spec.labels, "multi" if model.spec.multi_label else "single"
    classes = {
        "AutoConfig": "TaggerConfig",
        "AutoModelForAudioClassification": "TaggerForAudioClassification",
    }
    config = {
        "model_type": "mast_jax_tagger",
        "architectures": [classes["AutoModelForAudioClassification"]],
        "auto_map": {auto: f"modeling_tagger.{name}" for auto, name in classes.items()},
        "problem_type": f"{kind}_label_classification",
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
        "hop": task.hop,
        "tagger": json.loads((out / folder.CONFIG).read_text(encoding="utf-8")),
    }
    (out / folder.CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    # This extractor of transformers' own only pads waveforms, and says where they end.
    options = {"do_normalize": False, "return_attention_mask": True}
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=task.rate, **options).save_pretrained(out)
    transformers.logging.disable_progress_bar()
    auto = transformers.AutoModelForAudioClassification
    loaded = auto.from_pretrained(out, trust_remote_code=True, local_files_only=True)
    return _running(loaded.tagger)


def _quantise(path: Path) -> None:
    """The backbone's linear layers get 8-bit weights, and round their inputs as they run."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    network = onnx.load(path)
    del network.graph.value_info[:]  # The quantiser's own shape inference disputes some of it.
    sizes = {tensor.name: tensor.dims for tensor in network.graph.initializer}
    products = [x for x in network.graph.node if x.op_type == "MatMul" and x.input[1] in sizes]
    # The first is the mel filters, whose input spans 100 dB.
    chosen = [x.name for x in products[1:] if len(dims := sizes[x.input[1]]) == 2 and dims[0] >= 64]
    if not chosen:
        raise InputError("--to onnx-int8: this model has no layer wide enough to gain; use onnx")
    logging.disable(logging.WARNING)
    try:  # With the full range, sums would overflow on CPUs without VNNI.
        options = {"per_channel": True, "reduce_range": True, "nodes_to_quantize": chosen}
        quantize_dynamic(network, path, ["MatMul"], **options)
    finally:
        logging.disable(logging.NOTSET)


def write_onnx(out: Path, model: SavedModel, task: Task, int8: bool = False) -> Run:
    """Goes through the PyTorch module, whose exporter asks for no older version of anything."""
    _need("onnx", "torch", "onnxscript", "onnxruntime")
    import onnxruntime
    import torch

    with tempfile.TemporaryDirectory() as scratch:
        write_description(Path(scratch), model, task, "torch")
        tagger = _torch_module(Path(scratch), model, task)
    names = ["scores", "logits", "embedding"] if model.spec.labels else ["embedding", "timeline"]

    class Served(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tagger = tagger

        def forward(self, waveform: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs = self.tagger(waveform)
            return tuple(outputs[name] for name in names)

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program: Any = torch.onnx.export(
            Served().eval(),
            (torch.zeros(2, task.window),),
            input_names=["waveform"],
            output_names=names,
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
        )
    for node in program.model.graph:  # Their stack traces name the user's folders.
        node.metadata_props.clear()
    labels = json.dumps(model.spec.labels)
    program.model.metadata_props.update(labels=labels, sample_rate=str(task.rate))
    program.save(out / ONNX_FILE, external_data=False)
    if int8:
        _quantise(out / ONNX_FILE)
    session = onnxruntime.InferenceSession(out / ONNX_FILE, providers=["CPUExecutionProvider"])
    return lambda waveform: dict(
        zip(names, session.run(names, {"waveform": waveform}), strict=True)
    )


def write_stablehlo(out: Path, model: SavedModel, task: Task) -> Run:
    variables = jax.device_put(nested(model.weights))

    def forward(platform: str, waveform: jax.Array) -> dict[str, jax.Array]:
        with runtime.tracing_for(runtime.Target(platform)):
            return task.exported(task.forward(variables, waveform))

    @jax.jit
    def served(waveform: jax.Array) -> dict[str, jax.Array]:
        cpu, accelerator = (functools.partial(forward, name) for name in ("cpu", "tpu"))
        return jax.lax.platform_dependent(waveform, cpu=cpu, default=accelerator)

    shape = jax.ShapeDtypeStruct(
        (*jax.export.symbolic_shape("batch"), *task.input_shape), np.float32
    )
    with jax.default_matmul_precision("float32"):  # Not TF32, wherever it is served.
        exported = jax.export.export(served, platforms=("cpu", "cuda", "tpu"))(shape)
    (out / STABLEHLO_FILE).write_bytes(exported.serialize())
    return jax.export.deserialize(bytearray((out / STABLEHLO_FILE).read_bytes())).call


WRITERS: dict[str, Callable[[Path, SavedModel, Task], Run]] = {
    "torch": write_torch,
    "transformers": write_transformers,
    "onnx": write_onnx,
    "onnx-int8": functools.partial(write_onnx, int8=True),
    "stablehlo": write_stablehlo,
}
