"""The ways in which a PyTorch network can be run. A row meets the fastest of them."""

import functools
import importlib.util
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from timing import Job, gpu_name

from mast_input.parallel import core_count


class Setting(NamedTuple):
    runtime: str  # "eager", "compiled", "OpenVINO" or "ONNX Runtime".
    dtype: str
    streams: bool = False  # Each core runs a pair of examples by itself, as in our streams.
    graph: bool = False  # The whole step is replayed as one CUDA graph.


def settings(dtype: str, training: bool, compiles: bool = True, size: int = 1) -> list[Setting]:
    """Those that `dtype` allows. A recurrent network does not compile, and may prefer float32."""
    other = Setting("compiled", dtype) if compiles else Setting("eager", "float32")
    found = [Setting("eager", dtype), other]
    if gpu_name():
        found.append(other._replace(graph=True))
    elif not training:
        found.append(Setting("ONNX Runtime", "float32"))  # It has no bfloat16 kernels for a CPU.
        found += [Setting("OpenVINO", dtype)] if importlib.util.find_spec("openvino") else []
        if size >= 4:
            found += [x._replace(streams=True) for x in found if x.runtime != "ONNX Runtime"]
    return list(dict.fromkeys(found))


def each(name: str, build: Callable[..., Job], found: list[Setting]) -> dict[str, Any]:
    """A contender for each setting, which `build` takes first."""
    titles = (
        f"{name}, {x.runtime}, {x.dtype}{', in streams' * x.streams}{', as a graph' * x.graph}"
        for x in found
    )
    return {title: functools.partial(build, x) for title, x in zip(titles, found, strict=True)}


def device() -> str:
    import torch

    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    return "cuda" if gpu_name() else "cpu"


def _as_onnx(network: Any, example: Any) -> bytes:
    import torch

    program = torch.onnx.export(network, (example,), input_names=["x"], verbose=False)
    return program.model_proto.SerializeToString()


def _openvino(network: Any, example: Any, setting: Setting) -> Callable[[Any], list[Any]]:
    sys.modules["openvino_telemetry"] = None  # It would report to its makers.
    import openvino

    converted = openvino.Core().read_model(_as_onnx(network, example))
    hint = {"INFERENCE_PRECISION_HINT": "bf16" if setting.dtype == "bfloat16" else "f32"}
    hint |= {"NUM_STREAMS": str(core_count())} if setting.streams else {}
    model = openvino.Core().compile_model(converted, "CPU", hint)
    request = functools.cache(lambda _thread: model.create_infer_request())
    return lambda x: list(request(threading.get_ident()).infer(x, share_outputs=True).values())


def _onnx_runtime(network: Any, example: Any) -> Callable[[Any], list[Any]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    session = onnxruntime.InferenceSession(_as_onnx(network, example), options)
    return lambda x: session.run(None, {"x": x})


def _in_torch(setting: Setting, network: Any) -> Callable[[Any], Any]:
    import torch

    network = network.to(device(), memory_format=torch.channels_last)
    if setting.runtime == "compiled":  # Freezing folds the norms and packs the weights in advance.
        network = torch.compile(network, dynamic=False, options={"freezing": not network.training})
    return torch.autocast(device(), torch.bfloat16, setting.dtype == "bfloat16")(network.__call__)


def served(setting: Setting, network: Any, example: Any) -> Callable[[Any], Any]:
    """The network's forward pass, for inputs shaped like `example`."""
    import torch

    warnings.simplefilter("ignore")
    network.eval()
    if setting[:2] == ("eager", "bfloat16"):  # Autocast would round the weights on every call.
        forward = _in_torch(Setting("eager", "float32"), network.bfloat16())
        return torch.no_grad()(lambda x: forward(x.bfloat16()))
    if setting.runtime in ("eager", "compiled"):
        return torch.no_grad()(_in_torch(setting, network))
    run = (
        _openvino(network, example, setting)
        if setting.runtime == "OpenVINO"
        else _onnx_runtime(network, example)
    )

    def call(x: Any) -> Any:
        found = [torch.from_numpy(y) for y in run(x.contiguous().numpy())]
        return found if len(found) > 1 else found[0]

    return call


def _in_streams(setting: Setting, network: Any, x: Any) -> Job:
    import torch

    torch.set_num_threads(1)
    pairs, pool = x.split(2), ThreadPoolExecutor(core_count())
    forward = served(setting, network, pairs[0])
    forward(pairs[0])  # It compiles here, in one thread.
    return Job(lambda: list(pool.map(forward, pairs)))


def as_graph(run: Callable[[], object]) -> Callable[[], None]:
    import torch

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # Compiling and tuning cannot be recorded.
        run()
    with torch.cuda.graph(graph, stream=stream):
        run()
    return lambda _tensors=run: graph.replay()


def step(setting: Setting, network: Any, x: Any, loss: Callable[[Any], Any] | None) -> Job:
    """A step of fused AdamW on the `loss` of the outputs; without one, the forward pass."""
    import torch

    x = x.to(device(), memory_format=torch.channels_last if x.ndim == 4 else torch.preserve_format)
    if setting.streams:
        return _in_streams(setting, network, x)
    forward = _in_torch(setting, network.train()) if loss else served(setting, network, x)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True, capturable=x.is_cuda)

    def run() -> None:
        outputs = forward(x)
        if loss:
            loss(outputs).backward()
            optimizer.step()
            optimizer.zero_grad()

    wait = torch.cuda.synchronize if x.is_cuda else None
    return Job(as_graph(run) if setting.graph else run, wait=wait)
