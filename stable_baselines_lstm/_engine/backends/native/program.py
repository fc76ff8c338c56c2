"""Machine code for a graph, and calls of it on NumPy's own memory."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from ...addresses import EachStep, address_of, aligned, at_step
from ..cache import Code
from .assembly import Assembly
from .graph import Graph, Node
from .schedule import schedule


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
    module = llvm.parse_assembly(assembly.text())
    target = host.target()
    module.triple = host.triple
    module.data_layout = str(target.target_data)
    module.verify()
    specs = ([(node.shape, node.dtype) for node in nodes] for nodes in (graph.arguments, results))
    return Code(target.emit_object(module), assembly.scratch_bytes, *specs)


def _row_addresses(table: np.ndarray) -> range:
    return range(address_of(table), address_of(table) + table.nbytes, table.strides[0])


class Call:
    """`call(t)` runs machine code on the addresses in row `t` of a table."""

    def __init__(self, main: Any, table: np.ndarray, keeps_alive: object) -> None:
        self.main = main
        self._keeps_alive = (table, keeps_alive)
        self.rows = _row_addresses(table)

    def __call__(self, t: int = 0) -> None:
        self.main(self.rows[t])

    @staticmethod
    def in_turn(calls: Sequence["Call"], steps: int, flag: np.ndarray) -> Callable[[int, int], int]:
        """As `compiled.in_turn`."""
        columns = [(ctypes.cast(x.main, ctypes.c_void_p).value, np.resize(x.rows, steps)) for x in calls]
        table = np.column_stack([column for main, rows in columns for column in (np.full(steps, main), rows)])
        _, run = _adapter()
        width = len(calls)
        rows = _row_addresses(table)
        flag_address = address_of(flag)

        def rounds(first: int, end: int) -> int:
            wanted = rows[first:end]
            done = run(wanted.start, width * len(wanted), flag_address)
            return first + (done - 1) // width if flag[0] else end

        rounds.keeps_alive = (table, calls)  # type: ignore[attr-defined]
        return rounds


class Program:
    """Code that is loaded into this process."""

    def __init__(self, code: Code) -> None:
        object_file, self._scratch_bytes, self._arguments, self.results = code
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine().target())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()
        self._main = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._engine.get_function_address("main"))

    def bind(self, arguments: Sequence[Any], results: Sequence[Any]) -> Call:
        """A call that reads `arguments` as they are by then, and overwrites `results`."""
        given = [*arguments, *results]
        arrays = [at_step(one) for one in given]
        if (specs := [(array.shape, array.dtype) for array in arrays]) != self._arguments + self.results:
            raise ValueError(f"got arrays of {specs}; expected {self._arguments + self.results}")
        if not all(x.flags.c_contiguous for x in arrays) or not all(
            x.flags.writeable for x in arrays[len(arguments) :]
        ):
            raise ValueError("expected contiguous arrays, and results that can be written")
        arrays.insert(0, aligned((self._scratch_bytes,), np.uint8, np.empty))
        moving = {index: one for index, one in enumerate(given, start=1) if isinstance(one, EachStep)}
        steps = min((len(one.rows) * one.period for one in moving.values()), default=1)
        table = np.tile(np.array(list(map(address_of, arrays)), np.int64), (steps, 1))
        for index, one in moving.items():
            table[:, index] += np.arange(steps) // one.period * one.rows.strides[0]
        return Call(self._main, table, (self, arrays))


_IN_TURN = """
define i64 @main(ptr %calls, i64 %count, ptr %flag) {
entry:
  br label %next
next:
  %done = phi i64 [0, %entry], [%more, %call]
  %raised = load volatile i32, ptr %flag
  %is_clear = icmp eq i32 %raised, 0
  %has_more = icmp slt i64 %done, %count
  %goes_on = and i1 %is_clear, %has_more
  br i1 %goes_on, label %call, label %end
call:
  %pair = getelementptr [2 x ptr], ptr %calls, i64 %done
  %function = load ptr, ptr %pair
  %second = getelementptr ptr, ptr %pair, i64 1
  %table = load ptr, ptr %second
  call void %function(ptr %table)
  %more = add i64 %done, 1
  br label %next
end:
  ret i64 %done
}
"""


@cache
def _adapter() -> tuple[Any, Any]:
    target = machine().target()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_IN_TURN), target)
    engine.finalize_object()
    kind = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    return engine, kind(engine.get_function_address("main"))
