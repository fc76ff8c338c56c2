"""How many threads learning uses."""

import os
import sys
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, Any

from ..parallel.launcher import ranks_on_this_host

if TYPE_CHECKING:
    from .model import OnPolicyModel


def limited_threads(model: "OnPolicyModel") -> AbstractContextManager[Any]:
    """Choose the model's threads, and hold NumPy's BLAS to one, since its idle threads spin on other ranks' cores."""
    blas, agent = _thread_pools(), model._agent
    agent.threads = int(model.n_cpu_tf_sess or (1 if agent.network.architecture.is_dense else _cores_per_rank()))
    if "tensorflow" in sys.modules:  # an environment may use it before we do, after which it is too late
        from ..network.tensorflow_runtime import use_threads

        use_threads(agent.threads)
    return blas.limit(limits=1, user_api="blas")


def _cores_per_rank() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // ranks_on_this_host())


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
