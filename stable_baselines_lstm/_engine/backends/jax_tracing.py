"""A function that is written in JAX, as a compiled environment is. The `Compiler` takes it like any other."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from ..ops import ArrayTree
from ..trees import arrays_in, mapped
from .jax_runtime import jax


def explaining_trace_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose errors under JAX's tracing say what to do. Their cause has the user's own line."""

    @wraps(function)
    def explained(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (jax.errors.JAXIndexError, TypeError) as error:
            raise TypeError(
                "the environment cannot be compiled: the line shown above fails on traced arrays. "
                f"{str(error).splitlines()[0]} Write it with jax.numpy, jnp.where and jax.lax, "
                "or make it an ordinary gymnasium.Env"
            ) from error

    return explained


@dataclass
class JaxFunction:
    """`function(*arrays)`, traced at once. Its code on disk goes by the trace, so a changed function is a new one."""

    digest: str

    def __init__(self, function: Callable[..., object], *arrays: Any) -> None:
        def apply(*given: object) -> list[ArrayTree]:
            remaining = iter(given)
            nested = mapped(lambda x: x if x is None or not x.size else next(remaining), arrays)
            return [one for one in arrays_in(function(*nested)) if one.size]

        self.__name__ = function.__name__
        self.apply = apply
        traced = jax.jit(apply, keep_unused=True).trace(*(x for x in arrays_in(arrays) if x.size))
        self._lowered = traced.lower(lowering_platforms=("cpu",))
        self.digest = hashlib.sha256(self._lowered.as_text().encode()).hexdigest()
        self.results = [(one.shape, np.dtype(one.dtype)) for one in self._lowered.out_info]

    def lowered(self) -> Any:
        """As an HloModuleProto."""
        from .tensorflow_runtime import hlo_pb2

        return hlo_pb2.HloModuleProto.FromString(self._lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
