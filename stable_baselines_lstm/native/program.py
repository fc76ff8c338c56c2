"""Machine code for a graph, and calls of it on NumPy's own memory."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from .addresses import address_of, aligned
from .assembly import Assembly
from .graph import Graph, Node
from .schedule import schedule


class Program:
    """Raises Unsupported. `lanes`, the floats in a vector register, is by default this machine's."""

    def __init__(self, graph: Graph, results: list[Node], lanes: int | None = None) -> None:
        triple, features = llvm.get_process_triple(), _features()
        lanes = lanes or (16 if "+avx512f" in features else 8 if "+avx" in features else 4)
        assembly = Assembly(schedule(graph, results, lanes), lanes, triple.startswith("x86_64"))
        module = llvm.parse_assembly(assembly.text())
        module.triple = triple
        module.verify()
        target = llvm.Target.from_triple(triple)
        machine = target.create_target_machine(llvm.get_host_cpu_name(), ",".join(features), jit=True)
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self._main = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._engine.get_function_address("main"))
        self._scratch_bytes = assembly.scratch_bytes
        self._arguments = [(node.shape, node.dtype) for node in graph.arguments]
        self.results = [(node.shape, node.dtype) for node in results]

    def bind(self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> Callable[[], Any]:
        """A call that reads `arguments` as they are by then, and overwrites `results`.

        A result may be an argument's own array only if nothing but that result's own formula reads the argument.
        """
        arrays = [*arguments, *results]
        given = [(array.shape, array.dtype) for array in arrays]
        if given != self._arguments + self.results:
            raise ValueError(f"got arrays of {given}; expected {self._arguments + self.results}")
        if not all(array.flags.c_contiguous for array in arrays) or not all(one.flags.writeable for one in results):
            raise ValueError("expected contiguous arrays, and results that can be written")
        arrays.insert(0, aligned((self._scratch_bytes,), np.uint8, np.empty))
        call = partial(self._main, (ctypes.c_void_p * len(arrays))(*map(address_of, arrays)))
        call.keeps_alive = (self, arrays)  # type: ignore[attr-defined]
        return call


@cache
def _features() -> list[str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        return llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot tell on this system, and then uses what all its CPUs have
        return []
