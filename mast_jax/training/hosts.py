"""Joining the hosts of a job. Nothing is detected or contacted unless the command asks for it."""

import os

import jax

from mast_input.errors import InputError


def simulate(devices: int) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)


def join(
    coordinator: str | None, count: int | None, index: int | None, tpu: bool, timeout: int
) -> bool:
    """Returns whether this is the first host. `timeout` is the seconds a host may be silent."""
    given = [value is not None for value in (coordinator, count, index)]
    if not tpu and not any(given):
        return True
    if not tpu and not all(given):
        raise InputError("--coordinator, --num-processes and --process-id go together")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"--coordinator: expected HOST:PORT, got {coordinator!r}")
    if count is not None and index is not None and not 0 <= index < count:
        raise InputError(f"--process-id: must be from 0 to {count - 1}, got {index}")
    # The training loop handles SIGTERM itself, the same way for one host as for many.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method=None if tpu else "deactivate",
        # By default the coordinator would listen on every interface.
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
        heartbeat_timeout_seconds=timeout,
        shutdown_timeout_seconds=timeout,
    )
    return jax.process_index() == 0
