"""Layers as pure functions of named weights."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from ..ops import Array, Ops
from ..parameters import Initializer, Role, constant, orthogonal

HIDDEN_GAIN = math.sqrt(2)
Lookup = Callable[[str, tuple[int, ...], Role, Initializer], Array]
ZERO = constant(0.0)
ONE = constant(1.0)


@dataclass(frozen=True)
class Scope:
    """An array library and a source of weights. The source either looks weights up, or notes which are asked for."""

    ops: Ops
    lookup: Lookup
    prefix: str = "model/"
    role: Role = Role.POLICY
    penalties: list[Array] = field(default_factory=list)  # the losses that a user's layers add

    def within(self, name: str) -> "Scope":
        return Scope(self.ops, self.lookup, f"{self.prefix}{name}/", self.role, self.penalties) if name else self

    def serving(self, role: Role) -> "Scope":
        return replace(self, role=role)

    def weight(self, name: str, shape: tuple[int, ...], initializer: Initializer = ZERO) -> Array:
        return self.lookup(f"{self.prefix}{name}:0", shape, self.role, initializer)

    def linear(self, x: Array, name: str, size: int, gain: float = HIDDEN_GAIN, bias: float = 0.0) -> Array:
        kernel = self.weight(f"{name}/w", (x.shape[1], size), orthogonal(gain))
        return self.ops.matmul(x, kernel) + self.weight(f"{name}/b", (size,), constant(bias))

    def conv(
        self,
        x: Array,
        name: str,
        filters: int,
        size: int | tuple[int, int],
        stride: int,
        gain: float = HIDDEN_GAIN,
        pad: str = "VALID",
        data_format: str = "NHWC",
        one_dim_bias: bool = False,
    ) -> Array:
        if data_format == "NCHW":
            x = self.conv(
                self.ops.transpose(x, (0, 2, 3, 1)), name, filters, size, stride, gain, pad, "NHWC", one_dim_bias
            )
            return self.ops.transpose(x, (0, 3, 1, 2))
        window = (size, size) if isinstance(size, int) else tuple(size)
        if len(x.shape) != 4 or (pad == "VALID" and (x.shape[1] < window[0] or x.shape[2] < window[1])):
            raise ValueError(
                f"the layer {name} got the shape {tuple(x.shape[1:])}; expected (height, width, channels) "
                f"of at least {window[0]}×{window[1]}"
            )
        kernel = self.weight(f"{name}/w", (*window, x.shape[3], filters), orthogonal(gain))
        bias = self.weight(f"{name}/b", (filters,) if one_dim_bias else (1, filters, 1, 1))
        return self.ops.conv(x, kernel, stride, pad) + self.ops.reshape(bias, (filters,))

    def flatten(self, x: Array) -> Array:
        return x if len(x.shape) == 2 else self.ops.reshape(x, (-1, math.prod(x.shape[1:])))


_current: ContextVar[Scope] = ContextVar("scope")


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    """Let a user's extractor, which calls upstream's `conv` and `linear`, find its weights."""
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Scope:
    scope = _current.get(None)
    if scope is None:
        raise NotImplementedError(
            "conv, linear and conv_to_fc work only inside a cnn_extractor; to shape the rest of a policy, "
            "use net_arch or features_extractor"
        )
    return scope
