"""Process-wide settings. Commands apply them; importing the package never does."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mast_input.allocator import keep_freed_memory

PRECISIONS = ("float32", "bfloat16")


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mast-jax")


def configure_process(start: bool = True) -> None:
    """With `start`, it also refuses to go on without the accelerators that the job was given."""
    from mast_jax import accelerators

    accelerator = any(importlib.util.find_spec(name) for name in ("jax_plugins", "libtpu"))
    if not accelerator or os.environ.get("JAX_PLATFORMS") == "cpu":
        keep_freed_memory()
    cache_compilations()
    if start:
        accelerators.require()


def cache_compilations() -> None:
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_home() / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    # cuDNN's attention holds the address of a callback, which would make every key new.
    jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)


class Target(NamedTuple):
    platform: str
    capability: int = 0  # The major number of an NVIDIA GPU's compute capability.
    present: bool = False


@functools.cache
def _chosen() -> Any:
    import jax

    return jax.make_user_context(None)  # JAX's caches of traces tell its values apart.


def tracing_for(target: Target) -> contextlib.AbstractContextManager[None]:
    """Models and `jit` take the forms for hardware that this machine need not have."""
    return _chosen()(target)


def target() -> Target:
    """The hardware that is being traced for."""
    import jax

    if chosen := _chosen().value:
        return chosen
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return Target(jax.default_backend(), int(major) if major.isdecimal() else 0, present=True)


def platform() -> str:
    return target().platform


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Traces and runs on the CPU, unless `JAX_PLATFORMS` leaves that out."""
    import jax

    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        cpu = None
    with jax.default_device(cpu), tracing_for(Target("cpu", present=True) if cpu else target()):
        yield


def _cpu_has(instructions: str) -> bool:
    from numpy._core._multiarray_umath import __cpu_features__ as features

    return bool(features.get(instructions))


def has_bfloat16() -> bool:
    """Whether the hardware multiplies bfloat16 faster than float32."""
    return _cpu_has("AVX512BF16") if platform() == "cpu" else not 0 < target().capability < 8


def _compiler_options() -> dict[str, Any]:
    if platform() == "gpu":
        return {
            # XLA would compile dozens of Triton kernels for each product, to time them.
            "xla_gpu_enable_triton_gemm": False,
            # Merging two products that share an operand means copying the others side by side.
            "xla_gpu_dot_merger_threshold_mb": 0,
        }
    if platform() != "cpu":
        return {}
    # Convolutions stay with Eigen, as YNNPACK would run narrow ones on a single core. With AVX2
    # alone, Eigen's large products are a third faster too.
    narrow = _cpu_has("AVX2") and not _cpu_has("AVX512F")
    ynnpack = ("REDUCE",) if narrow else ("INDIVIDUAL_DOT", "REDUCE")
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_experimental_ynn_fusion_type": ",".join(
            f"LIBRARY_FUSION_TYPE_{kind}" for kind in ynnpack
        ),
        # That pass drops the barriers which `ops.cpu.stored` and rematerialisation rely on.
        "xla_disable_hlo_passes": "cse_barrier_expander",
    }


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, with the compiler settings that suit these models."""
    import jax

    # Accelerators would otherwise round float32 operands to TF32 or bfloat16.
    exact = jax.default_matmul_precision("float32")(function)
    return jax.jit(exact, compiler_options=_compiler_options(), **options)
