"""MAST, as tasks and converters see it."""

import numpy as np

from mast_input.errors import InputError
from mast_jax.features.settings import Dropping
from mast_jax.models import torch_layout
from mast_jax.models.base import Foreign, Layer, Spec, Weights
from mast_jax.models.mast import resize, timm_import
from mast_jax.models.mast.backbone import plan_blocks
from mast_jax.models.mast.network import MAST, TOKEN_SPAN, round_up
from mast_jax.models.mast.settings import Network, Options
from mast_jax.models.tagger import ClipArchitecture
from mast_jax.registry import MODELS

MAX_CELLS = 1 << 19  # Frames times bands. Attention's memory grows with the square of this.


@MODELS.register("mast")
class Mast(Options, ClipArchitecture):
    network_name, stride = "mast", TOKEN_SPAN
    optional = ("params.mast.time_enrichment.", "params.mast.frequency_enrichment.")
    torch_module = "mast_jax.models.mast.torch_model"

    def build_network(self) -> MAST:
        options, front = Network.of(self.values), self.frontend
        frames = round_up(-(-self.window // front.hop), options.fold_frames or TOKEN_SPAN)
        if frames * round_up(front.mels, TOKEN_SPAN) > MAX_CELLS:
            raise InputError(
                f"frontend.clip_seconds: {frames:,} frames of {front.mels} bands is more than the"
                f" limit of {MAX_CELLS:,} cells"
            )
        self.spans = (options.fold_frames or frames) // TOKEN_SPAN
        drop_time = Dropping.of(self.values).drop_time
        return options.build(MAST, self.classes, drop_time=drop_time, **vars(self.compute))

    def layers(self) -> list[Layer]:
        blocks = plan_blocks(self.network.depths, self.network.key_strides)
        return [
            Layer("mast.backbone.patch_embedding.", 0),
            *(Layer(f"mast.backbone.{block.name}.", block.stage) for block in blocks),
            Layer("mast.backbone.norm.", 3),
            Layer("mast.time_enrichment.", 4),
            Layer("mast.frequency_enrichment.", 4),
            Layer("mast.classifier.", 4),
        ]

    @property
    def structure(self) -> list[str]:
        return ["model.width", "model.depths", "model.key_strides"]

    def resized(self, name: str, tensor: np.ndarray, fresh: np.ndarray, old: Spec) -> np.ndarray:
        return resize.resize(name, tensor, fresh, old, Spec.of(self.values))

    def search_space(self) -> list[str]:
        return ["model.drop_path=0:0.3"]

    @classmethod
    def import_model(cls, foreign: Foreign) -> tuple[Spec, Weights] | None:
        return timm_import.read_timm(foreign)

    def to_torch(self, weights: Weights) -> Weights:
        return torch_layout.to_torch(weights) | {torch_layout.FILTERS: self.frontend.filters()}

    def from_torch(self, state: Weights) -> Weights:
        return torch_layout.from_torch(state)
