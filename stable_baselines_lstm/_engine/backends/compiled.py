"""One way to run a traced function, `function(ops, *settings, *arrays)`, whatever makes its machine code.

TensorFlow traces and differentiates it, unless it is a `JaxFunction`. Each backend in turn is then offered the trace,
until one takes it.
"""

import platform
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..addresses import EachStep, aligned, at_step
from ..garbage import without_garbage_collection
from ..trees import arrays_in, mapped, with_paths
from . import cache
from .code_key import digest_of, key_of, versions
from .native.graph import Unsupported

_HAS_TESTED_NATIVE_CODE = (platform.system(), platform.machine()) in (("Linux", "x86_64"), ("Linux", "aarch64"))
_MOST_KEPT = 128


@dataclass
class Request:
    """A function to compile."""

    function: Any
    settings: tuple[Any, ...]
    specs: Any  # nested like the arrays: each one's shape and type, as an array that holds no memory
    in_place: tuple[tuple[int, int], ...]  # results that overwrite arguments, by their numbers
    threads: int
    device: str

    @property
    def question(self) -> Any:
        shapes = [(path, None if x is None else (x.shape, x.dtype)) for path, x in with_paths(self.specs)]
        return self.function, self.settings, shapes, self.in_place

    @property
    def is_jax(self) -> bool:
        return hasattr(self.function, "apply")

    @cached_property
    def traced(self) -> Any:
        if self.is_jax:
            return self.function
        from .tracing import Traced

        return Traced(self.function, self.settings, self.specs, self.threads)


class Executable(Protocol):
    @property
    def results(self) -> list[cache.Spec]: ...

    def bind(self, arguments: Sequence[object], results: Sequence[object]) -> Callable[..., object]:
        """A call that reads `arguments` as they are by then, and overwrites `results`."""


def _kept_on_disk(question: object, make: Callable[[], cache.Code]) -> cache.Code:
    """A process that finds all it needs there never imports TensorFlow."""
    key = key_of(question)
    if key is not None and (code := cache.load(key)) is not None:
        return code
    code = make()
    if key is not None and key == key_of(question):  # the source may have been edited during the trace
        cache.store(key, code)
    return code


def _native(request: Request) -> Executable:
    from .native import hlo
    from .native.program import Program, code_for, machine

    def make() -> cache.Code:
        try:
            graph, results = hlo.read(request.traced.lowered())
            return code_for(graph, results, in_place=request.in_place)
        except RecursionError:
            raise Unsupported("a formula of hundreds of operations") from None

    return Program(_kept_on_disk((request.question, machine(), versions()), make))


def _xla(request: Request) -> Executable:
    return _pjrt(request) if request.is_jax else request.traced


def _pjrt(request: Request) -> Executable:
    """HLO suits any machine, so its key names none, and a folder of it serves where TensorFlow is not installed."""
    from .jax_runtime import from_hlo
    from .pjrt import Function

    if request.is_jax:
        return Function(request.function.apply, request.function.results, request.device)

    def make() -> cache.Code:
        return cache.Code(
            _in_full_precision(request.traced.lowered()).SerializeToString(), 0, [], request.traced.results
        )

    code = _kept_on_disk(("hlo", request.question[:3]), make)
    return Function(from_hlo(code.content, code.results), code.results, request.device)


def _in_full_precision(module: Any) -> Any:
    """A GPU would otherwise multiply in TF32, and acting, learning and `predict` would disagree."""
    for computation in module.computations:
        for instruction in computation.instructions:
            if instruction.opcode in ("dot", "convolution"):
                config = instruction.precision_config
                config.operand_precision[:] = [config.HIGHEST] * 2
    return module


# Each raises Unsupported for what it cannot run.
BACKENDS: dict[str, Callable[[Request], Executable]] = {"native": _native, "xla": _xla, "pjrt": _pjrt}


class Compiled(NamedTuple):
    executable: Executable
    choice: str  # which backend, and why


class Bound(NamedTuple):
    run: Callable[..., Any]  # of the step, if any array is an `EachStep`
    results: list[Any]  # the arrays that the function returns; each `run` overwrites them


@dataclass
class Compiler:
    """One model's compiled functions. Those with none of a user's code in them are shared with other models."""

    backend: str | None = None  # None chooses
    device: str = "cpu"  # "gpu" implies the backend "pjrt"
    threads: int = 1  # for shards of native code
    xla_threads: int = 1
    report: Callable[[str], Any] = lambda _: None
    _own: list[tuple[object, Compiled]] = field(default_factory=list)

    def bind(
        self,
        function: Any,
        settings: tuple[object, ...],
        *arrays: object,
        into: Sequence[object] = (),
    ) -> Bound:
        """`arrays` may be nested, and are not copied, so each run sees what they hold by then.

        The first results overwrite the arrays `into`, which may be among the arguments. Any may be an `EachStep`.
        """
        arguments = [x for x in arrays_in(arrays) if at_step(x).size]
        in_place = tuple((i, j) for i, out in enumerate(into) for j, x in enumerate(arguments) if x is out)
        specs = mapped(
            lambda x: x if x is None else np.broadcast_to(at_step(x).dtype.type(0), at_step(x).shape), arrays
        )
        request = Request(function, settings, specs, in_place, self.xla_threads, self.device)
        executable = self._compiled(request).executable
        results = [*into, *(aligned(*spec) for spec in executable.results[len(into) :])]
        arguments = [x if isinstance(x, EachStep) or x.flags.c_contiguous else x.copy() for x in arguments]
        return Bound(executable.bind(arguments, results), results)

    def keeping(self, *arrays: Any) -> AbstractContextManager[object]:
        """Meanwhile a device holds these arrays, and the host does not see what compiled code writes there."""
        return nullcontext() if self._device is None else self._device.keeping(arrays_in(arrays))

    def refresh(self, array: np.ndarray) -> None:
        """The host has changed an array that a device may be holding."""
        if self._device is not None:
            self._device.refresh(array)

    @property
    def prefers_native(self) -> bool:
        return self._names[0] == "native"

    @property
    def _names(self) -> list[str]:
        if self.device != "cpu" or self.backend is not None:
            return [self.backend or "pjrt"]
        return ["native", "xla"] if _HAS_TESTED_NATIVE_CODE else ["xla"]

    @property
    def _device(self) -> Any:
        if self.backend != "pjrt" and self.device == "cpu":
            return None
        from .pjrt import device

        return device(self.device)

    def _compiled(self, request: Request) -> Compiled:
        question = (self._names, self.device, request.question)
        for known, compiled in self._own:
            if known == question:
                return compiled
        digest = digest_of(question)
        compiled = _shared.pop(digest) if digest in _shared else self._first_taker(request)
        if digest is not None:
            _shared[digest] = compiled
            for oldest in list(_shared)[:-_MOST_KEPT]:
                del _shared[oldest]
        self._own[:] = [*self._own[-_MOST_KEPT:], (question, compiled)]  # in place, for copies with another backend
        self.report(f"{request.function.__name__.strip('_')} runs on {compiled.choice}")
        return compiled

    @without_garbage_collection()
    def _first_taker(self, request: Request) -> Compiled:
        global compilations
        compilations += 1
        reason = "as asked" if self.backend else "the first choice"
        for name in self._names:
            where = f"{name} on the GPU" if self.device == "gpu" else name
            try:
                return Compiled(BACKENDS[name](request), f"{where}, {reason}")
            except Unsupported as lack:
                reason = f"since {name} does not take {lack}"
        raise ValueError(f"{name} cannot run {request.function.__name__}, {reason}; leave backend at None, on the CPU")


_shared: dict[str | None, Compiled] = {}  # the one used last comes last
compilations = 0  # how many functions have been compiled so far, or read from disk


def run_together(calls: Sequence[Callable[..., object]]) -> bool:
    """Whether `in_turn` needs no Python between them."""
    return len(set(map(type, calls))) == 1 and hasattr(calls[0], "in_turn")


def in_turn(calls: Sequence[Callable[..., object]], steps: int, flag: np.ndarray) -> Callable[[int, int], int]:
    """`rounds(first, end)` makes all the calls for each of those steps, until one of them sets the int32 `flag[0]`.

    It returns the step at which that happened, or else `end`. Only if they `run_together` may any but the first
    depend on the step.
    """
    if run_together(calls):
        return calls[0].in_turn(calls, steps, flag)  # type: ignore[attr-defined]

    def rounds(first: int, end: int) -> int:
        for t in range(first, end):
            for call in calls:
                call(t) if call is calls[0] else call()
                if flag[0]:
                    return t
        return end

    return rounds
