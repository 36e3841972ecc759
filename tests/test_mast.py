import jax
import jax.numpy as jnp
import numpy as np
import pytest
import timm
import torch
from helpers import make_timm

from mast_jax.conversion.timm_import import rename
from mast_jax.models import layers
from mast_jax.models.mast.backbone import Backbone
from mast_jax.models.mast.network import MAST, fold, unfold
from mast_jax.settings import SIZES
from mast_jax.tasks.base import flat, nested

pytestmark = pytest.mark.usefixtures("strict")


def count(model, channels=3):
    shapes = jax.eval_shape(model.init, jax.random.key(0), jnp.zeros((1, 1000, 64, channels)))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 36_887_483),
        ({"fold_frames": 0}, 37_036_091),
        ({"frequency_enrichment": False}, 34_522_991 + 1_181_196),
        ({"time_enrichment": False, "frequency_enrichment": False}, 34_522_991),
    ],
)
def test_parameter_counts(options, expected):
    assert count(MAST(527, **options)) == expected


def test_the_single_channel_ablation_and_the_small_size():
    assert count(MAST(527), channels=1) == 36_887_483 - 2 * 49 * 96
    assert (
        9e6 < count(MAST(527, SIZES["small"]["model.width"], SIZES["small"]["model.depths"])) < 11e6
    )


def test_the_fold_follows_the_specification():
    features = np.random.default_rng(0).normal(size=(1, 1000, 64, 1)).astype(np.float32)
    image = np.asarray(fold(jnp.asarray(features), 256))[0, ..., 0]
    assert image.shape == (256, 256)
    assert image[64 * 2 + 5, 17] == features[0, 256 * 2 + 17, 5, 0]
    assert not image[192:, 1000 - 768 :].any()
    grid = jnp.arange(64.0).reshape(1, 8, 8, 1)
    assert unfold(grid, 2).shape == (1, 32, 2, 1)
    assert unfold(grid, 2)[0, 8 * 3 + 5, 1, 0] == grid[0, 2 * 3 + 1, 5, 0]


def _ours(state):
    weights = rename({name: value.detach().numpy() for name, value in state.items()}, "timm")
    return nested(weights)["params"]["mast"]["backbone"]


def _relative(found, expected):
    return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("platform", "depths", "side"), [("cpu", (1, 2, 11, 2), 256), ("tpu", (1, 1, 2, 1), 64)]
)
def test_the_backbone_and_its_gradients_match_timm(monkeypatch, platform, depths, side):
    monkeypatch.setattr(layers, "platform", lambda: platform)
    torch.manual_seed(0)
    paper = depths == (1, 2, 11, 2)
    reference = (
        timm.create_model("mvitv2_small", img_size=side)
        if paper
        else make_timm(depths, 96, img_size=side)
    )
    reference.eval().reset_classifier(0)
    with torch.no_grad():
        for parameter in reference.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    image = torch.randn(1, 3, side, side)
    expected = reference.forward_features(image)
    direction = torch.randn_like(expected)
    (expected * direction).sum().backward()

    def loss(params):
        out = Backbone(depths=depths).apply(
            {"params": params}, jnp.asarray(image.permute(0, 2, 3, 1).numpy())
        )
        return (out.reshape(expected.shape) * direction.numpy()).sum(), out

    gradient, out = jax.jit(jax.grad(loss, has_aux=True))(_ours(reference.state_dict()))
    assert _relative(out.reshape(expected.shape), expected.detach().numpy()) < 1e-4
    theirs = flat(_ours({name: p.grad for name, p in reference.named_parameters()}))
    for name, value in flat(gradient).items():
        if not name.endswith("key_norm.bias"):  # Softmax cancels it, so its gradient is rounding.
            assert _relative(value, theirs[name]) < 1e-4, name


@pytest.mark.parametrize(
    ("stride", "height", "width"), [(1, 4, 6), (2, 7, 4), (4, 8, 9), (8, 2, 16)]
)
@pytest.mark.parametrize("operation", ["conv", "pool"])
def test_cpu_forms_equal_the_plain_ones(monkeypatch, operation, stride, height, width):
    rng = np.random.default_rng(0)
    # Few distinct values make ties, where max-pooling's gradient is easiest to get wrong.
    x = jnp.asarray(rng.integers(-2, 2, (2, height, width, 3)), jnp.float32)
    kernel = jnp.asarray(rng.normal(size=(3, 3, 3)), jnp.float32)

    def outputs(platform):
        monkeypatch.setattr(layers, "platform", lambda: platform)

        def loss(x, kernel):
            conv = operation == "conv"
            y = layers.depthwise_conv(x, kernel, stride) if conv else layers.max_pool(x, stride)
            return (y * jnp.sin(jnp.arange(float(y.size))).reshape(y.shape)).sum(), y

        return jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1), has_aux=True))(x, kernel))

    for ours, plain in zip(outputs("cpu"), outputs("gpu"), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4)


def test_the_padding_for_fused_attention_changes_nothing(monkeypatch):
    real = jax.nn.dot_product_attention

    def unfused(q, k, v, implementation, **options):
        assert implementation == "cudnn" and q.shape[-1] == v.shape[-1] == 16
        return real(*(x.astype(jnp.float32) for x in (q, k, v)), **options)

    monkeypatch.setattr(layers, "platform", lambda: "gpu")
    monkeypatch.setattr(jax.nn, "dot_product_attention", unfused)
    rng = np.random.default_rng(0)
    shapes = ((2, 3, 5, 11), (2, 3, 7, 11), (2, 3, 7, 8))
    q, k, v = (jnp.asarray(rng.normal(size=shape), jnp.bfloat16) for shape in shapes)
    plain = layers.attention(q, k, v).astype(jnp.float32)
    np.testing.assert_allclose(layers.attention(q, k, v, fused=True), plain, atol=0.03)
