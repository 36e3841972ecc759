"""Each platform's form of each layer, against PyTorch."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats

from mast_jax import runtime
from mast_jax.features.augment import Augmentation
from mast_jax.models import layers
from mast_jax.models.ops import cpu, cudnn

pytestmark = pytest.mark.usefixtures("strict", "optimised")
FORMS = [("cpu", "float32"), ("cpu", "bfloat16"), ("gpu", "float32"), ("gpu", "bfloat16")]


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def agree(ours, theirs, arrays, dtype="float32", activations=1):
    """Compares the output and every gradient. The first `activations` arrays are not weights."""
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = theirs(*tensors)
    (direction,) = normal(expected.shape)
    expected.backward(torch.from_numpy(direction))

    def loss(*arrays):
        with layers.computing_in(dtype) as storage:
            cast = (x.astype(storage) for x in arrays[:activations])
            y = ours(*cast, *arrays[activations:]).astype(jnp.float32)
        return (y * direction).sum(), y

    gradients, y = runtime.jit(jax.grad(loss, range(len(arrays)), has_aux=True))(*arrays)
    pairs = zip((y, *gradients), (expected.detach(), *(x.grad for x in tensors)), strict=True)
    errors = [np.linalg.norm(a - b.numpy()) / np.linalg.norm(b) for a, b in pairs]
    assert max(errors) < (1e-5 if dtype == "float32" else 0.02), errors
    return max(errors)


def conv2d(x, kernel, stride, groups=1):
    x, kernel = x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1)
    return F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2, 1, groups).permute(0, 2, 3, 1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("shape", "outputs", "stride"),
    [
        ((2, 9, 7, 8), 16, 1),
        ((1, 2, 3, 16), 24, 1),
        ((2, 7, 10, 8), 8, 2),
        ((2, 6, 5, 1), 4, 2),
        ((1, 5, 4, 40), 8, 2),
        ((1, 1, 1, 8), 2, 1),
    ],
)
def test_a_cpus_convolutions(shape, outputs, stride, dtype):
    arrays = normal(shape, (3, 3, shape[-1], outputs))
    agree(lambda *x: layers.conv(*x, stride), lambda *x: conv2d(*x, stride), arrays, dtype)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 16, 16), (40, 1, 9), (40, 9, 1), (8, 8, 8), (9, 33, 17)]
)
def test_a_cpu_rounds_linear_layers_of_any_shape(rows, inputs, outputs):
    arrays = normal((rows, inputs), (inputs, outputs), (outputs,))
    assert agree(layers.linear, lambda x, w, b: x @ w + b, arrays, "bfloat16") > 1e-4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("inputs", "outputs"), [(2, 2), (3, 7), (8, 2)])
def test_an_accelerators_narrow_linear_layers(trace_for, inputs, outputs, dtype):
    trace_for("gpu")
    arrays = normal((2, 5, 3, inputs), (inputs, outputs), (outputs,))
    agree(layers.linear, lambda x, w, b: x @ w + b, arrays, dtype)


def test_rounding_is_to_the_nearest_and_keeps_what_is_not_finite():
    (x,) = normal((4096,))
    x[:4] = np.inf, -np.inf, np.nan, 0
    found = jax.jit(cpu.operand, static_argnums=1)(x, jnp.bfloat16)
    np.testing.assert_array_equal(np.float32(found), torch.tensor(x).bfloat16().float())


@pytest.mark.parametrize(("platform", "dtype"), FORMS)
@pytest.mark.parametrize(("stride", "height", "width"), [(1, 4, 6), (2, 7, 4), (8, 2, 16)])
def test_a_pooled_branch(trace_for, platform, dtype, stride, height, width):
    trace_for(platform)

    def ours(x, scale, shift, kernel, bias, pool):
        return layers.Normed.of(x, scale, shift).pooled(kernel, bias, pool, stride)

    def theirs(x, scale, shift, kernel, bias, pool):
        y = F.layer_norm(x, (12,), scale, shift, 1e-6) @ kernel + bias
        return conv2d(y, pool[:, :, None], stride, 16)

    arrays = normal((2, height, width, 12), (12,), (12,), (12, 16), (16,), (3, 3, 16))
    agree(ours, theirs, arrays, dtype)


@pytest.mark.parametrize(("platform", "dtype"), FORMS)
def test_attention_gelu_and_a_gated_layer(trace_for, platform, dtype):
    trace_for(platform)
    gate = np.float32([0, 1.25]).reshape(2, 1, 1, 1)

    def ours(q, k, v, kernel, bias):
        hidden = layers.gelu(layers.attention(q * 0.3, k, v))
        return layers.gated_linear(hidden, kernel, bias, jnp.asarray(gate, hidden.dtype))

    def theirs(q, k, v, kernel, bias):
        x = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)), scale=0.3)
        return (F.gelu(x.transpose(1, 2)) @ kernel + bias) * torch.from_numpy(gate)

    arrays = normal((2, 9, 3, 11), (2, 12, 3, 11), (2, 12, 3, 8), (8, 10), (10,))
    agree(ours, theirs, arrays, dtype, activations=3)


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
@pytest.mark.parametrize(("stride", "height", "width"), [(1, 4, 6), (2, 7, 4), (4, 8, 9)])
def test_max_pooling_with_ties(trace_for, platform, stride, height, width):
    trace_for(platform)
    x = np.random.default_rng(0).integers(-2, 2, (2, height, width, 3)).astype(np.float32)

    def theirs(x):
        return F.max_pool2d(x.permute(0, 3, 1, 2), 3, stride, 1).permute(0, 2, 3, 1)

    agree(lambda x: layers.max_pool(x, stride), theirs, [x])


def test_dropout_draws_cells_independently_at_its_rate():
    def kept(seed):
        rngs = {"dropout": jax.random.key(seed)}
        return np.asarray(layers.Dropout(0.25, True).apply({}, jnp.ones((8, 256, 256)), rngs=rngs))

    first, second = kept(0), kept(1)
    assert set(np.unique(first)) == {0, np.float32(4 / 3)}
    assert first.mean() == pytest.approx(1, abs=0.004)
    for other in (second, first.swapaxes(1, 2), *(np.roll(first, 1, axis) for axis in range(3))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.006


@pytest.mark.parametrize("alpha", [0.1, 0.5, 10.0])
def test_mixups_shares_follow_the_beta_distribution_without_a_loop(alpha):
    draw = jax.jit(lambda key: Augmentation(mixup=alpha).shares(key, 20_000))
    levels = np.array([0.55, 0.6, 0.7, 0.9, 0.99])
    found = (np.asarray(draw(jax.random.key(0)))[:, None] < levels).mean(0)
    np.testing.assert_allclose(found, 2 * stats.beta.cdf(levels, alpha, alpha) - 1, atol=0.012)
    lowered = draw.trace(jax.random.key(0)).lower(lowering_platforms=("cuda",))
    assert "while" not in lowered.as_text()


@pytest.mark.parametrize("fault", ["", "output", "gradient", "refusal"])
def test_cudnn_is_used_only_once_it_has_agreed(monkeypatch, caplog, trace_for, fault):
    real, calls = jax.nn.dot_product_attention, []

    def stand_in(q, k, v, implementation, **options):
        assert implementation == "cudnn" and q.shape[-1] == v.shape[-1] == 16
        calls.append(len(q))
        if fault == "refusal":
            raise NotImplementedError("no kernel")
        k = jax.lax.stop_gradient(k) if fault == "gradient" else k
        out = real(*(x.astype(jnp.float32) for x in (q, k, v)), **options).astype(q.dtype)
        return out * (1.1 if fault == "output" else 1)

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    monkeypatch.setattr(cudnn, "log", logging.getLogger("test"))
    cudnn._agrees.cache_clear()
    trace_for("gpu", 9, True)
    shapes = (5, 10, 3, 11), (5, 6, 3, 11), (5, 6, 3, 8)
    arrays = [jnp.asarray(x, jnp.bfloat16) for x in normal(*shapes)]
    with caplog.at_level(logging.INFO):
        for _ in range(2):
            found = jax.jit(lambda *x: layers.attention(*x, fused=True))(*arrays)
    np.testing.assert_allclose(np.float32(found), np.float32(layers.attention(*arrays)), atol=0.06)
    assert calls == ([2] if fault else [2, 5, 5])
    assert ("plain attention" in caplog.text) == bool(fault)
