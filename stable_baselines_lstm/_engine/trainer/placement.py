"""Where a model computes: on which device, and on how many threads."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from ..backends import gpus, probe
from ..config.config import Config
from ..network.bound import BoundNetwork
from ..parallel import host
from ..parallel.group import Group

# Weights times environments. A core then spends some 2 ms on each step of theirs, ten times a round trip to a GPU.
_WORTH_A_GPU = 2**23


def check_device(device: str, backend: str | None) -> None:
    if device == "gpu" and backend not in (None, "pjrt"):
        raise ValueError(f'backend={backend!r} runs only on the CPU, but device is "gpu"; leave backend at None')
    if device == "gpu" and (lack := gpus.lack()):
        raise RuntimeError(f'device is "gpu", but {lack}')


def placed(config: Config, n_envs: int, bound: BoundNetwork, group: Group) -> AbstractContextManager[object]:
    """Collective. Meanwhile NumPy's BLAS is held to one thread, since its idle ones spin on other ranks' cores."""
    compiler = bound.compiler
    is_dense = bound.network.architecture.is_dense
    wins = config.backend in (None, "pjrt") and (not is_dense or bound.flat.size * n_envs >= _WORTH_A_GPU)
    requested = group.gather(config.device if config.device != "auto" or (wins and gpus.lack() is None) else None)
    if "gpu" in requested and not set(requested) <= {"gpu", "auto"}:  # the ranks' weights would drift apart
        raise ValueError('device is "gpu" on some ranks only; give all the same')
    compiler.device = "gpu" if set(requested) <= {"gpu", "auto"} and _is_trusted(requested, group) else "cpu"
    compiler.threads = int(config.n_cpu_tf_sess or host.own_cores())
    compiler.xla_threads = int(config.n_cpu_tf_sess or (1 if is_dense else compiler.threads))
    if sys.modules.get("tensorflow"):  # an environment may use it before we do, after which it is too late
        from ..backends.tensorflow_runtime import use_threads

        use_threads(compiler.xla_threads)
    return _thread_pools().limit(limits=1, user_api="blas")


def _is_trusted(requested: Sequence[object], group: Group) -> bool:
    """Collective. Whether every rank's GPU works. If not, that is an error only where one was asked for by name."""
    is_optional = "gpu" not in requested
    faults = [(rank, fault) for rank, fault in enumerate(group.gather(probe.fault_of("gpu"))) if fault is not None]
    if not faults:
        from ..backends.pjrt import device

        device("gpu").may_fall_back = is_optional
        return True
    message = "the GPU of rank {} cannot be used, since {}".format(*faults[0])
    if not is_optional:
        raise RuntimeError(f'{message}; pass device="cpu"')
    warnings.warn(f"{message}; training on the CPU", stacklevel=1)
    return False


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
