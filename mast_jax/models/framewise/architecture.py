"""The framewise classifiers and their feature sets, as the task sees them."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from mast_input.errors import InputError
from mast_jax.features.augment import Augmentation
from mast_jax.features.spectrogram import mel_filters
from mast_jax.models.base import Foreign, Layer, Tree, Weights
from mast_jax.models.encoders import importing, mast, whisper
from mast_jax.models.framewise.classifier import Classifier
from mast_jax.models.framewise.network import FLOOR_DB, RATE, Features, FrameClassifier, is_heard
from mast_jax.models.framewise.settings import Augment, Encoders, Frontend, Network, Options
from mast_jax.models.staged import StagedArchitecture
from mast_jax.registry import MODELS

_MOST_CONTEXT = 60_000
_CHUNK = 12 * RATE  # A multiple of every hop.


@MODELS.register("framewise")
class FrameNetwork(Options, StagedArchitecture):
    module: FrameClassifier
    rate = RATE
    adjustable = ("frontend.clip_seconds",)

    def setup(self) -> None:
        sound, options = Frontend.of(self.values), Network.of(self.values)
        dtype, kind = self.compute.dtype, options.classifier
        self.frontend = front = self._frontend()
        self.head = options.build(Classifier, self.classes, mel_steps=front.mel_steps, dtype=dtype)
        self.module = FrameClassifier(front, self.head, options.relative_level)
        self.frame_hop = self.timeline_hop = front.hop
        self.window = max(round(sound.clip_seconds * RATE / front.hop), 1) * front.hop
        self.margin, self.needs_peak = front.margin, "pase" in front.features
        self.chunk = whisper.WINDOW if {"pase", "whisper"} & set(front.features) else _CHUNK
        # The BiGRU hears a third of a window more on each side, and forgets the rest.
        self._overlap = self.frames // 3 if kind == "bigru" else 0
        self.training_context, self.context = self.head.context, self.head.context + self._overlap
        self.state_shape = (self.head.layers, self.head.width) if kind == "gru" else ()
        last = ("prior",) if kind == "majority" else ("output.kernel", "output.bias")
        self.label_tensors = tuple(f"params.head.{name}" for name in last)
        self._tunes_pase = "pase" in front.features and Encoders.of(self.values).tune_pase
        others = "params.frontend.whisper.", "params.frontend.mast."
        self.frozen = others if self._tunes_pase else ("params.frontend.",)
        self._check()

    def _frontend(self) -> Features:
        front = Frontend.of(self.values).build(Features, dtype=self.compute.dtype)
        if (
            not mel_filters(RATE, front.mel_window, front.mels, 0.0, front.max_frequency)
            .any(0)
            .all()
        ):
            raise InputError("frontend.mels: some bands would be empty; lengthen mel_window")
        return front

    def _check(self) -> None:
        front, head = self.frontend, self.head
        if head.stem and (front.features != ("mel",) or head.classifier == "majority"):
            raise InputError("model.stem: needs mel as the only feature set, and a network")
        windowed = front.features == ("mel",) and head.classifier in ("bigru", "dnn")
        if self.module.relative_level and not windowed:
            raise InputError(
                "model.relative_level: needs mel as the only feature set, and the BiGRU or the DNN"
            )
        if head.classifier == "bigru" and head.width % 2:
            raise InputError("model.width: must be even, as each direction takes half")
        if head.context > _MOST_CONTEXT:
            raise InputError(
                f"model.dilation: gives {head.context:,} frames of context on each side, and the"
                f" limit is {_MOST_CONTEXT:,}"
            )

    def cacheable(self) -> dict[str, Any]:
        rest = tuple(name for name in self.frontend.features if name != "pase")
        return {"frontend.features": rest} if self._tunes_pase else {}

    def features(self, variables: Tree, padded: Array, peak: Array) -> Array:
        own = {kind: tree["frontend"] for kind, tree in variables.items() if "frontend" in tree}
        features: Any = self.frontend.apply(own, padded, peak)
        return features

    def run_window(
        self, variables: Tree, features: Array, padding_mask: Array, state: Array | None
    ) -> dict[str, Array]:
        inner = padding_mask[:, self.head.context : padding_mask.shape[1] - self.head.context]
        outputs: Any = self.module.apply(
            variables, features, False, state, inner, method="classify"
        )
        own = slice(self._overlap, self._overlap + self.frames)
        outputs |= {name: outputs[name][:, own] for name in ("logits", "timeline")}
        return outputs | {"embedding": outputs["timeline"].mean(1, where=inner[:, own, None])}

    def _augmented(self, augment: Augmentation, key: Array, features: Array) -> Array:
        """Changes the level and the colour of the features that allow it."""
        widths, (batch, frames, _) = self.frontend.widths, features.shape
        cuts = np.cumsum(list(widths.values()))[:-1]
        sets = dict(zip(widths, jnp.split(features, cuts, -1), strict=True))
        gain_key, warp_key = jax.random.split(key)
        gain = augment.gain(gain_key, jnp.ones((batch, 1)))[..., None]
        if "mel" in sets:
            mel = sets["mel"].reshape(batch, -1, self.frontend.mels)
            louder = jnp.maximum(mel + 20 * jnp.log10(gain), FLOOR_DB)
            mel = jnp.where(is_heard(mel), louder, mel)
            if augment.echo:
                rate = RATE * self.frontend.mel_steps / self.frame_hop
                echoed = augment.echoed(jax.random.fold_in(key, 2), mel, rate)
                mel = jnp.where(is_heard(mel), echoed, mel)
            sets["mel"] = augment.warp(warp_key, mel, FLOOR_DB).reshape(batch, frames, -1)
        if "prosody" in sets:
            sets["prosody"] *= gain ** jnp.array([[[0, 0.6, 0]]])
        return jnp.concatenate(list(sets.values()), -1)

    def train_window(
        self, variables: Tree, batch: Mapping[str, Any], key: Array
    ) -> tuple[Array, Tree]:
        outputs, updates = self.train_outputs(variables, batch, key)
        return outputs["logits"], updates

    def train_outputs(
        self, variables: Tree, batch: Mapping[str, Any], key: Array
    ) -> tuple[Tree, Tree]:
        options, context = Augment.of(self.values), self.head.context
        silenced, augment = options.waveform_dropout, options.build(Augmentation)
        key, dropout = jax.random.split(key)

        def network(bound: FrameClassifier) -> Tree:
            features, mask = batch["features"], batch["padding_mask"]
            if "samples" in batch:
                kept = jax.random.bernoulli(key, 1 - silenced, batch["samples"].shape)
                samples = jnp.where(kept, batch["samples"] / (1 - silenced), 0)
                features = jnp.concatenate([bound.encode(samples, True), features], -1)
            if augment != Augmentation():
                features = self._augmented(augment, jax.random.fold_in(key, 1), features)
            inner = mask[:, context : mask.shape[1] - context]
            return bound.classify(features, True, None, inner)

        outputs, updates = self.module.apply(
            variables, rngs={"dropout": dropout}, method=network, mutable="batch_stats"
        )
        return outputs, dict(updates)

    def fit(self, offset: np.ndarray, spread: np.ndarray, events: np.ndarray, seed: int) -> Weights:
        start, end, kind = events.T
        seconds = np.bincount(kind.astype(int), end - start, self.classes) + 1e-3
        prior = np.log(seconds / seconds.sum()).astype(np.float32)
        learnt = (sum(self.frontend.widths.values()) - len(offset), 0)  # PASE+ scales itself.
        return {
            "constants.offset": np.pad(offset, learnt),
            "constants.spread": np.pad(spread, learnt, constant_values=1),
            self.label_tensors[-1]: prior * (self.head.classifier == "majority"),
        }

    def layers(self) -> list[Layer]:
        if self.head.classifier == "majority":
            return [Layer("frontend.", 0), Layer("head.", 4)]
        return [
            Layer("frontend.", 0),
            Layer("head.stem.", 0),
            Layer("head.input_norm.", 0),
            *(Layer(f"head.layer{i}.", min(i + 1, 3)) for i in range(self.head.layers)),
            Layer("head.hidden.", 4),
            *(
                Layer(f"head.{x}.", 4)
                for x in ("embedding_norm", "embedding")
                if self.head.embedding
            ),
            Layer("head.output.", 4),
        ]

    def search_space(self) -> list[str]:
        space, kind = ["model.dropout=0:0.4"], self.head.classifier
        if self.values["init_from"]:
            return space
        space.append("model.width=" + ("32,64,128" if kind == "dtcnn" else "64,128,256,384"))
        space.append("model.layers=" + {"dtcnn": "4:8", "dnn": "2:5"}.get(kind, "1:3"))
        if kind in ("dnn", "dtcnn"):
            space.append("model.norm=layer,batch,instance,affine_instance")
        return space + ["model.dilation=1.5:3"] * (kind == "dtcnn")

    @classmethod
    def import_parts(
        cls, config: ConfigDict, open_foreign: Callable[[str], Foreign]
    ) -> tuple[dict[str, Any], dict[str, Weights]]:
        features, sources = config.frontend.features, Encoders.of(config)
        settings, parts = dict[str, Any](), {}
        if "pase" in features and sources.pase:
            parts["encoders.pase"] = importing.read_pase(open_foreign(sources.pase))
        elif "pase" in features and not sources.tune_pase:
            raise InputError(
                "encoders.pase: give the path of PASE+'s FE_e199.ckpt, or set encoders.tune_pase"
                " to train the encoder from scratch"
            )
        if "whisper" in features:
            source = open_foreign(sources.whisper)
            settings, parts["encoders.whisper"] = importing.read_whisper(source)
        if "mast" in features:
            if not sources.mast:
                raise InputError("encoders.mast: give a model, as from `self_supervised_small`")
            own, parts["encoders.mast"] = mast.read_mast(open_foreign(sources.mast))
            settings |= own
        return settings, parts
