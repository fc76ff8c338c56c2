"""Write a function in LLVM's text form."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

FLOAT = "float"
INT = "i32"
INDEX = "i64"
BOOL = "i1"
BYTE = "i8"
POINTER = "ptr"
_TYPES = {"float32": FLOAT, "int32": INT, "int64": INDEX, "bool": BOOL, "uint8": BYTE}


def type_of(dtype: np.dtype) -> str:
    return _TYPES[dtype.name]


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@dataclass(frozen=True)
class Value:
    """A register or a literal: a scalar, or a vector of any length, which LLVM splits to suit the machine."""

    writer: "Writer"
    text: str
    element: str
    lanes: int = 1
    depth: int = 0  # how many of the enclosing loops it may vary with

    def __str__(self) -> str:
        return f"{vector(self.element, self.lanes)} {self.text}"

    def like(self, other: object) -> "Value":
        return other if isinstance(other, Value) else self.writer.literal(other, self.element, self.lanes)

    def binary(self, instruction: str, other: object, result: str | None = None) -> "Value":
        other = self.like(other)
        return self.writer.compute(
            f"{instruction} {self}, {other.text}", result or self.element, self.lanes, self, other
        )

    def cast(self, instruction: str, element: str) -> "Value":
        return self.writer.compute(f"{instruction} {self} to {vector(element, self.lanes)}", element, self.lanes, self)

    def intrinsic(self, name: str, *others: object) -> "Value":
        operands = [self, *map(self.like, others)]
        text = f"call {vector(self.element, self.lanes)} @llvm.{name}({', '.join(map(str, operands))})"
        return self.writer.compute(text, self.element, self.lanes, *operands)

    def select(self, chosen: "Value", other: object) -> "Value":
        other = chosen.like(other)
        return self.writer.compute(f"select {self}, {chosen}, {other}", chosen.element, self.lanes, self, chosen, other)

    def lane(self, index: int) -> "Value":
        if self.lanes == 1:
            return self
        return self.writer.compute(f"extractelement {self}, i32 {index}", self.element, 1, self)

    def shuffled(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector, after which come the `other`'s."""
        if len(lanes) == 1:
            return self.lane(lanes[0])
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        other = other or self
        text = f"shufflevector {self}, {other}, <{len(lanes)} x i32> <{mask}>"
        return self.writer.compute(text, self.element, len(lanes), self, other)

    def __add__(self, other: object) -> "Value":
        return self.binary("fadd" if self.element == FLOAT else "add", other)

    def __sub__(self, other: object) -> "Value":
        return self.binary("fsub" if self.element == FLOAT else "sub", other)

    def __mul__(self, other: object) -> "Value":
        return self.binary("fmul" if self.element == FLOAT else "mul", other)

    def __truediv__(self, other: object) -> "Value":
        return self.binary("fdiv", other)


class Writer:
    """Puts each instruction outside every loop that it does not vary with, so that LLVM needs no optimising pass."""

    def __init__(self, pointers: int) -> None:
        self.pointers = [Value(self, f"%p{index}", POINTER) for index in range(pointers)]
        self._levels: list[list[str]] = [[]]
        self._known: list[dict[str, Value]] = [{}]
        self._names = 0

    def text(self) -> str:
        """All that follows the function's name."""
        return "\n".join([f"({', '.join(map(str, self.pointers))}) nounwind {{", *self._levels[0], "ret void", "}"])

    def literal(self, number: Any, element: str, lanes: int = 1) -> Value:
        text = f"0x{struct.pack('>d', np.float32(number)).hex()}" if element == FLOAT else str(int(number))
        return Value(self, text if lanes == 1 else f"splat ({element} {text})", element, lanes)

    def compute(self, text: str, element: str, lanes: int, *operands: Value) -> Value:
        """An instruction without effects. A load counts as one, since only `reload` reads what has been written."""
        depth = max((operand.depth for operand in operands), default=0)
        if text not in self._known[depth]:
            self._known[depth][text] = value = Value(self, self._name(), element, lanes, depth)
            self._levels[depth].append(f"{value.text} = {text}")
        return self._known[depth][text]

    def do(self, text: str) -> None:
        self._levels[-1].append(text)

    def joined(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        whole = Value(self, "poison", scalars[0].element, len(scalars))
        is_uniform = len(set(scalars)) == 1
        for lane, one in enumerate(scalars[:1] if is_uniform else scalars):
            whole = self.compute(f"insertelement {whole}, {one}, i32 {lane}", whole.element, whole.lanes, whole, one)
        return whole.shuffled([0] * whole.lanes) if is_uniform else whole

    def moved(self, pointer: Value, element: str, count: Value | int) -> Value:
        count = count if isinstance(count, Value) else self.literal(count, INDEX)
        if count.text == "0":
            return pointer
        stored = BYTE if element == BOOL else element
        return self.compute(f"getelementptr {stored}, {pointer}, {count}", POINTER, 1, pointer, count)

    def load(self, pointer: Value, element: str, lanes: int = 1) -> Value:
        if element == BOOL:
            return self.load(pointer, BYTE, lanes).binary("icmp ne", 0, BOOL)
        return self.compute(f"load {vector(element, lanes)}, {pointer}, align 1", element, lanes, pointer)

    def reload(self, pointer: Value, element: str, lanes: int) -> Value:
        """A load that keeps its place among the stores."""
        value = Value(self, self._name(), element, lanes, len(self._levels) - 1)
        self.do(f"{value.text} = load {vector(element, lanes)}, {pointer}, align 1")
        return value

    def store(self, pointer: Value, value: Value) -> None:
        self.do(f"store {value.cast('zext', BYTE) if value.element == BOOL else value}, {pointer}, align 1")

    def loop(self, steps: range, body: Callable[..., Any], *state: Value) -> Sequence[Value]:
        """`state = body(index, *state)` for each index, which is an int if there is only one."""
        if len(steps) < 2:
            return body(steps[0], *state) if steps else state
        before, head, latch, after = (self._name() for _ in range(4))
        self._levels.append([])
        self._known.append({})
        initial = [self.literal(steps.start, INDEX), *state]
        depth = len(self._levels) - 1
        current = [Value(self, self._name(), one.element, one.lanes, depth) for one in initial]
        state = body(*current) or ()
        following = [current[0] + steps.step, *state]
        goes_on = following[0].binary("icmp slt", steps.stop, BOOL)
        self._known.pop()
        inner = self._levels.pop()
        lines = self._levels[-1]
        lines += [f"br label {before}", f"{before[1:]}:", f"br label {head}", f"{head[1:]}:"]
        for now, first, then in zip(current, initial, following, strict=True):
            sources = f"[{first.text}, {before}], [{then.text}, {latch}]"
            lines.append(f"{now.text} = phi {vector(now.element, now.lanes)} {sources}")
        lines += [*inner, f"br label {latch}", f"{latch[1:]}:", f"br {goes_on}, label {head}, label {after}"]
        lines.append(f"{after[1:]}:")
        return [Value(self, one.text, one.element, one.lanes, depth - 1) for one in state]

    def _name(self) -> str:
        self._names += 1
        return f"%v{self._names}"
