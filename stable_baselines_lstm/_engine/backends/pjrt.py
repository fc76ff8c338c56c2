"""Running on a device, through PJRT, which is XLA's interface to them. JAX supplies the client.

The device mirrors the host's allocations, and a call is a pure function of the mirrors. They cross before and after
each call, but for those that the host is `keeping` on the device. A whole epoch or rollout is one call.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..addresses import EachStep, address_of, allocation_of, at_step
from ..ops import ArrayTree
from .jax_runtime import device_of, jax

# No atomic additions, and no kernels that are chosen by timing them.
COMPILER_OPTIONS = {"xla_gpu_deterministic_ops": True}


class _Place(NamedTuple):
    """Where an array lies among the flat mirrors."""

    mirror: int
    start: int
    shape: tuple[int, ...]
    period: int = 0  # unless 0, step t has the row `t // period` of it


class _Plan(NamedTuple):
    """All that the code depends on."""

    calls: tuple[tuple[Callable[..., Any], tuple[_Place, ...], tuple[_Place, ...]], ...]
    flag: _Place | None  # if there is one, the calls are repeated


@dataclass
class Device:
    handle: Any
    may_fall_back: bool = False  # to the CPU, if it cannot compile a function
    _proven: set[_Plan] = field(default_factory=set)
    _kept: dict[int, ArrayTree] = field(default_factory=dict)  # mirrors, by the host's address; None until first used
    _ahead: set[int] = field(default_factory=set)  # those of them that the host has yet to get

    @contextmanager
    def keeping(self, arrays: Sequence[np.ndarray]) -> Iterator[None]:
        """After an error the host has what it had before."""
        own = {address_of(x): x for x in map(allocation_of, arrays) if x.size and address_of(x) not in self._kept}
        self._kept |= dict.fromkeys(own)
        try:
            yield
            for address in self._ahead.intersection(own):
                own[address][:] = self._kept[address]
        finally:
            for address in own:
                del self._kept[address]
            self._ahead.difference_update(own)

    def refresh(self, array: np.ndarray) -> None:
        if (address := address_of(allocation_of(array))) in self._kept:
            self._kept[address] = None

    def run(self, plan: _Plan, blocks: list[np.ndarray], first: int, end: int) -> int:
        if not self.may_fall_back or plan in self._proven:
            return self._run(plan, blocks, first, end)
        try:
            t = self._run(plan, blocks, first, end)
        except jax.errors.JaxRuntimeError as error:  # compiling comes first, so no mirror has changed
            warnings.warn(f"{self.handle.device_kind} has failed, so the CPU takes over: {error}", stacklevel=1)
            self.may_fall_back = False
            self.handle = device_of("cpu")
            self._kept = jax.device_put(self._kept, self.handle)
            return self._run(plan, blocks, first, end)
        self._proven.add(plan)
        return t

    def _run(self, plan: _Plan, blocks: list[np.ndarray], first: int, end: int) -> int:
        written = {place.mirror for _, _, results in plan.calls for place in results}
        given: tuple[dict[int, ArrayTree], ...] = ({}, {})
        try:
            for index, block in enumerate(blocks):
                given[index in written][index] = self._mirror(block)
            t, after = _run(plan, *given, jax.device_put(np.array([first, end], np.int32), self.handle))
            kept = {address_of(blocks[i]): after.pop(i) for i in written if address_of(blocks[i]) in self._kept}
            self._kept |= kept
            self._ahead.update(kept)
            t, after = jax.device_get((t, after))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) and "out of memory" not in str(error).lower():
                raise
            raise MemoryError(
                f"{self.handle.device_kind} has run out of memory; lower the minibatch, the rollout, the number of "
                'environments or the ranks that share it, or pass device="cpu"'
            ) from error
        for index, values in after.items():
            blocks[index][:] = values
        return int(t)

    def _mirror(self, block: np.ndarray) -> ArrayTree:
        if (address := address_of(block)) not in self._kept:
            return block
        if self._kept[address] is None:
            self._kept[address] = jax.device_put(block.copy(), self.handle)  # a CPU's client would share the memory
        return self._kept[address]


@cache
def device(kind: str) -> Device:
    return Device(device_of(kind))


class Function(NamedTuple):
    apply: Callable[..., Any]  # from JAX's arrays to a list of them
    results: list[tuple[tuple[int, ...], np.dtype]]
    kind: str

    def bind(self, arguments: Sequence[object], results: Sequence[object]) -> "Call":
        return Call(self, arguments, results)


class Call:
    def __init__(self, function: Function, arguments: Sequence[object], results: Sequence[object]) -> None:
        self.function = function
        self.arguments = arguments
        self.results = results
        self._plan, self._blocks = _planned([self], None)

    def __call__(self, t: int = 0) -> None:
        device(self.function.kind).run(self._plan, [at_step(one, t).reshape(-1) for one in self._blocks], 0, 0)

    @staticmethod
    def in_turn(calls: Sequence["Call"], steps: int, flag: np.ndarray) -> Callable[[int, int], int]:
        """As `compiled.in_turn`."""
        return partial(device(calls[0].function.kind).run, *_planned(calls, flag))


def _planned(calls: Sequence[Call], flag: np.ndarray | None) -> tuple[_Plan, list[Any]]:
    """And the host's side of each mirror. In a single call, only the step's own rows cross."""
    blocks: dict[Any, Any] = {}

    def place(array: Any) -> _Place:
        if isinstance(array, EachStep) and flag is None:
            blocks[id(array)] = array
            return _Place(list(blocks).index(id(array)), 0, at_step(array).shape)
        view, period = (array.rows, array.period) if isinstance(array, EachStep) else (array, 0)
        key = address_of(whole := allocation_of(view))
        blocks.setdefault(key, whole)
        start = (address_of(view) - key) // view.itemsize
        assert view.flags.c_contiguous and whole.dtype == view.dtype and 0 <= start <= len(whole) - view.size
        return _Place(list(blocks).index(key), start, view.shape, period)

    parts = tuple((x.function.apply, tuple(map(place, x.arguments)), tuple(map(place, x.results))) for x in calls)
    return _Plan(parts, None if flag is None else place(flag)), list(blocks.values())


@partial(jax.jit, static_argnums=0, donate_argnums=2, compiler_options=COMPILER_OPTIONS)
def _run(plan: _Plan, fixed: dict[int, ArrayTree], written: dict[int, ArrayTree], span: Any) -> ArrayTree:
    def start_of(place: _Place, t: ArrayTree) -> tuple[Any, tuple[int, ...]]:
        if not place.period:
            return place.start, place.shape
        return place.start + t // place.period * prod(place.shape[1:]), place.shape[1:]

    def read(now: dict[int, ArrayTree], place: _Place, t: ArrayTree) -> ArrayTree:
        start, shape = start_of(place, t)
        return jax.lax.dynamic_slice((fixed | now)[place.mirror], [start], [prod(shape)]).reshape(shape)

    def is_clear(now: dict[int, ArrayTree]) -> ArrayTree:
        return True if plan.flag is None or plan.flag.mirror not in now else read(now, plan.flag, 0)[0] == 0

    def one_round(state: ArrayTree) -> ArrayTree:
        t = state[0]
        now = dict(state[1])
        for apply, arguments, results in plan.calls:
            goes_on = is_clear(now) if any(x is apply for x in after_flag) else True
            with jax.default_matmul_precision("highest"):  # for a compiled environment's products
                values = apply(*(read(now, one, t) for one in arguments))
            for place, value in zip(results, values, strict=True):
                value = value if goes_on is True else jax.numpy.where(goes_on, value, read(now, place, t))
                now[place.mirror] = jax.lax.dynamic_update_slice(
                    now[place.mirror], value.ravel(), [start_of(place, t)[0]]
                )
        return t + is_clear(now), now

    setters = [i for i, (_, _, results) in enumerate(plan.calls) if plan.flag in results]
    after_flag = [apply for apply, _, _ in plan.calls[min(setters, default=len(plan.calls)) + 1 :]]
    if plan.flag is None:
        return one_round((span[0], written))
    return jax.lax.while_loop(lambda state: (state[0] < span[1]) & is_clear(state[1]), one_round, (span[0], written))
