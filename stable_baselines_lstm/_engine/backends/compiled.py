"""One way to run a traced function, `function(ops, *settings, *arrays)`, whatever makes its machine code.

TensorFlow traces and differentiates it. Each backend in turn is then offered the trace, until one takes it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from .. import checks
from ..addresses import EachStep, aligned, at_step
from ..garbage import without_garbage_collection
from ..trees import arrays_in, mapped, with_paths
from .code_key import digest_of, key_of
from .native.graph import Unsupported

if TYPE_CHECKING:
    from .tracing import Traced

# Multiplications in one matrix product. XLA cuts large ones up, to fit the cache and to share them among threads.
_LARGE_FOR_ONE_CORE, _LARGE_FOR_THREADS = 2**30, 2**25
_MOST_KEPT = 128


@dataclass
class Request:
    """A function to compile."""

    function: Callable[..., Any]
    settings: tuple[Any, ...]
    specs: Any  # nested like the arrays: each one's shape and type, as an array that holds no memory
    in_place: tuple[tuple[int, int], ...]  # results that overwrite arguments, by their numbers
    threads: int
    is_forced: bool  # there is no other backend to leave it to

    @property
    def question(self) -> Any:
        shapes = [(path, None if x is None else (x.shape, x.dtype)) for path, x in with_paths(self.specs)]
        return self.function, self.settings, shapes, self.in_place, self.threads > 1, self.is_forced

    @cached_property
    def traced(self) -> "Traced":
        from .tracing import Traced

        return Traced(self.function, self.settings, self.specs, self.threads)


class Executable(Protocol):
    results: list[tuple[tuple[int, ...], np.dtype]]

    def bind(self, arguments: Sequence[Any], results: Sequence[Any]) -> Callable[..., Any]:
        """A call that reads `arguments` as they are by then, and overwrites `results`."""


def _native(request: Request) -> Executable:
    """Its code is kept on disk, so a process that finds all it needs there never imports TensorFlow."""
    from .native import cache, hlo
    from .native.program import Program, code_for

    key = key_of(request.question)
    if key is not None and (code := cache.load(key)) is not None:
        return Program(code)
    try:
        graph, results = hlo.read(request.traced.lowered())
        largest = _LARGE_FOR_THREADS if request.threads > 1 else _LARGE_FOR_ONE_CORE
        if graph.largest_product() > largest and not request.is_forced:
            raise Unsupported("a product so large that XLA runs it faster")
        code = code_for(graph, results, in_place=request.in_place)
    except RecursionError:
        raise Unsupported("a formula of hundreds of operations") from None
    if key is not None and key == key_of(request.question):  # the source may have been edited during the trace
        cache.store(key, code)
    return Program(code)


# Each raises Unsupported for what it cannot run. One for a device goes here too.
BACKENDS: dict[str, Callable[[Request], Executable]] = {"native": _native, "xla": lambda request: request.traced}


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
    threads: int = 1
    report: Callable[[str], Any] = lambda _: None
    _own: list[tuple[Any, Compiled]] = field(default_factory=list)

    def bind(
        self, function: Callable[..., Any], settings: tuple[Any, ...], *arrays: Any, into: Sequence[Any] = ()
    ) -> Bound:
        """`arrays` may be nested, and are not copied, so each run sees what they hold by then.

        The first results overwrite the arrays `into`, which may be among the arguments. Any may be an `EachStep`.
        """
        arguments = [x for x in arrays_in(arrays) if at_step(x).size]
        in_place = tuple((i, j) for i, out in enumerate(into) for j, x in enumerate(arguments) if x is out)
        specs = mapped(
            lambda x: x if x is None else np.broadcast_to(at_step(x).dtype.type(0), at_step(x).shape), arrays
        )
        request = Request(function, settings, specs, in_place, self.threads, self.backend is not None)
        executable = self._compiled(request).executable
        results = [*into, *(aligned(*spec) for spec in executable.results[len(into) :])]
        arguments = [x if isinstance(x, EachStep) or x.flags.c_contiguous else x.copy() for x in arguments]
        return Bound(executable.bind(arguments, results), results)

    def _compiled(self, request: Request) -> Compiled:
        question = (self.backend, request.question)
        for known, compiled in self._own:
            if known == question:
                return compiled
        digest = digest_of(question)
        compiled = _shared.pop(digest) if digest in _shared else self._first_taker(request)
        if digest is not None:
            _shared[digest] = compiled
            for oldest in list(_shared)[:-_MOST_KEPT]:
                del _shared[oldest]
        self._own = [*self._own[-_MOST_KEPT:], (question, compiled)]
        self.report(f"{request.function.__name__.strip('_')} runs on {compiled.choice}")
        return compiled

    @without_garbage_collection()
    def _first_taker(self, request: Request) -> Compiled:
        global compilations
        compilations += 1
        reason = "as asked" if self.backend else "the first choice"
        for name in [self.backend] if self.backend else ["native", "xla"]:
            try:
                return Compiled(BACKENDS[name](request), f"{name}, {reason}")
            except Unsupported as lack:
                reason = f"since {name} does not take {lack}"
        raise ValueError(f"backend={self.backend!r} cannot run {request.function.__name__}, {reason}; leave it at None")


_shared: dict[str | None, Compiled] = {}  # the one used last comes last
compilations = 0  # how many functions have been compiled so far, or read from disk


def in_turn(calls: Sequence[Callable[..., Any]], steps: int, flag: np.ndarray) -> Callable[[int, int], int]:
    """`rounds(first, end)` makes all the calls for each of those steps, until one of them sets the int32 `flag[0]`.

    It returns the step at which that happened, or else `end`. Only the first call depends on the step.
    """
    if all(hasattr(call, "rows") for call in calls):
        from .native import program

        return program.in_turn(calls, steps, flag)  # type: ignore[arg-type]

    def rounds(first: int, end: int) -> int:
        for t in range(first, end):
            for call in calls:
                call(t) if call is calls[0] else call()
                if flag[0]:
                    return t
        return end

    return rounds


def check_backend(backend: Any) -> None:
    if backend is not None and backend not in list(BACKENDS):
        raise checks.unknown("backend", backend, BACKENDS)
