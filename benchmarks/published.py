"""The MobileNets and AST beside PyTorch, on ten-second clips.

Both sides start from the waveform. The AST peer is transformers' own model. The MobileNet peer is
our PyTorch export, which has the layers of the authors' network.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import peers
from samples import Samples
from timing import Job, Work, example_batch, fastest_precision, gpu_name, trainer_step, untrained

from mast_input.parallel import core_count

CLASSES = 527
MODELS = {
    "mn04": {"model.name": "mobilenet", "model.multiplier": 0.4},
    "mn10": {"model.name": "mobilenet", "model.multiplier": 1.0},
    "AST": {"model.name": "ast"},
}


def _untrained(name: str, dtype: str) -> tuple[Any, Any]:
    changes = MODELS[name] | {"optimizer.average": 0, "init_from": ""}
    return untrained("audioset", changes, CLASSES, dtype)


def ours(name: str, training: bool, size: int, dtype: str) -> Job:
    config, model = _untrained(name, dtype)
    batch = example_batch(model.task, size)
    if training:
        return trainer_step(config, model.task, model.saved.weights, batch)
    runner = model.runner
    return Job(lambda: list(runner.run_all(model.variables, zip(batch["samples"]))))


def peer(setting: peers.Setting, name: str, training: bool, size: int, _: str) -> Job:
    import torch

    from mast_jax.models.ast.torch_model import FilterBank
    from mast_jax.models.base import Compute, Spec
    from mast_jax.models.mobilenet.torch_model import EmphasisedLogMel, MobileNet
    from mast_jax.registry import MODELS as ARCHITECTURES

    if name == "AST":
        from transformers import ASTConfig, ASTForAudioClassification

        network = ASTForAudioClassification(ASTConfig(num_labels=CLASSES))
        samples = 164_080
        frontend = FilterBank({"mean": -4.3, "deviation": 4.6, "mels": 128}, samples)
    else:
        own = ARCHITECTURES.load("mobilenet")(Spec.of(MODELS[name]).values, CLASSES, Compute())
        network, samples = MobileNet(own.torch_config["sizes"], CLASSES), 320_000
        frontend = EmphasisedLogMel()
    torch.nn.init.uniform_(frontend.to(peers.device()).filters)
    waveform = torch.randn(size, samples, device=peers.device())
    labels = (torch.rand(size, CLASSES, device=peers.device()) < 0.01).float()

    class Logits(torch.nn.Sequential):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self[0](x)["logits"]

    def loss(logits: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), labels)

    job = peers.step(setting, Logits(network), frontend(waveform), loss if training else None)
    pool = ThreadPoolExecutor(core_count())
    if setting.streams:
        return Job(lambda: (list(pool.map(frontend, waveform.split(2))), job.step()))
    return job._replace(step=lambda: (frontend(waveform), job.step()))


def works(_: Samples) -> Iterator[Work]:
    dtype = fastest_precision()
    for name in MODELS:
        size = 32 if gpu_name() else 2 if name == "AST" else 8
        for training, mode in (True, "training"), (False, "inference"):
            found = peers.settings(dtype, training, size=size)
            found += [] if name == "AST" else [peers.Setting("eager", "float32")]
            contenders = peers.each("PyTorch", peer, found)
            title, arguments = f"{name} {mode}, batch {size}", (name, training, size, dtype)
            yield Work(title, ours, contenders, arguments, name != "mn10")
