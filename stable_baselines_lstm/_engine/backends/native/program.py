"""Machine code for a graph, and calls of it on NumPy's own memory."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from ...addresses import address_of, aligned
from .assembly import Assembly
from .graph import Graph, Node
from .schedule import schedule

Spec = tuple[tuple[int, ...], np.dtype]


class Code(NamedTuple):
    object_file: bytes
    scratch_bytes: int
    arguments: list[Spec]
    results: list[Spec]


class Machine(NamedTuple):
    """What code is made for, and by."""

    triple: str
    cpu: str
    features: str
    compiler: str

    def target(self) -> Any:
        return llvm.Target.from_triple(self.triple).create_target_machine(self.cpu, self.features, jit=True)


@cache
def machine() -> Machine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on this system, and then uses what all its CPUs have
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, llvmlite.__version__)


def code_for(graph: Graph, results: list[Node], lanes: int | None = None, in_place: Any = ()) -> Code:
    """Raises Unsupported. `lanes`, the floats in a vector register, is by default this machine's."""
    host = machine()
    features = host.features.split(",")
    lanes = lanes or (16 if "+avx512f" in features else 8 if "+avx" in features else 4)
    assembly = Assembly(schedule(graph, results, lanes, dict(in_place)), lanes, host.triple.startswith("x86_64"))
    module, target = llvm.parse_assembly(assembly.text()), host.target()
    module.triple, module.data_layout = host.triple, str(target.target_data)
    module.verify()
    specs = ([(node.shape, node.dtype) for node in nodes] for nodes in (graph.arguments, results))
    return Code(target.emit_object(module), assembly.scratch_bytes, *specs)


class Program:
    """Code that is loaded into this process."""

    def __init__(self, code: Code) -> None:
        object_file, self._scratch_bytes, self._arguments, self.results = code
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine().target())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()
        self._main = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._engine.get_function_address("main"))

    def bind(self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> Callable[[], Any]:
        """A call that reads `arguments` as they are by then, and overwrites `results`."""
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
