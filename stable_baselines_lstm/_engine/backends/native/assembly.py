"""From steps to an LLVM module. Its `main` takes a table of addresses: scratch, then the arguments and results."""

from collections.abc import Callable
from typing import Any

from ...addresses import ALIGNMENT
from . import kernels, products
from .access import Access
from .steps import Assign, Multiply, Reduce, Repeat, Step, Together, terms_of
from .views import Buffer, View, views_in
from .writer import BYTE, POINTER, Value, Writer, type_of

_KERNELS: dict[type, Callable[[Access, Any, int], None]] = {
    Assign: kernels.assign,
    Reduce: kernels.reduce,
    Together: kernels.together,
    Multiply: products.multiply,
}
# Some x86 cores take a hundred times longer over a denormal number. TensorFlow too treats them as zero.
_FLUSH_DENORMALS = """%saved = alloca i32
%flushing = alloca i32
call void @llvm.x86.sse.stmxcsr(ptr %saved)
%mode = load i32, ptr %saved
%bits = or i32 %mode, u0x8040
store i32 %bits, ptr %flushing
call void @llvm.x86.sse.ldmxcsr(ptr %flushing)"""
_RESTORE_DENORMALS = "call void @llvm.x86.sse.ldmxcsr(ptr %saved)"


class Assembly:
    def __init__(self, steps: list[Step], lanes: int, is_x86: bool) -> None:
        self._lanes = lanes
        self._main = Writer(1)
        self._offsets, self.scratch_bytes = place(steps)
        self._kernels: dict[str, str] = {}  # by their text, since many are alike
        self._constants: dict[bytes, str] = {}
        self._main.do(_FLUSH_DENORMALS * is_x86)
        self._run(steps)
        self._main.do(_RESTORE_DENORMALS * is_x86)

    def text(self) -> str:
        lines = [f"define internal void {name}{text}" for text, name in self._kernels.items()]
        for content, name in self._constants.items():
            escaped = "\\" + content.hex("\\")
            lines.append(f'{name} = private constant [{len(content)} x i8] c"{escaped}", align {ALIGNMENT}')
        return "\n".join([*lines, f"define void @main{self._main.text()}"])

    def _run(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                self._main.loop(range(step.times), lambda _, body=step.body: self._run(body))
            else:
                self._call(kernels.with_fewest_axes(step) if isinstance(step, Assign) else step)

    def _call(self, step: Step) -> None:
        views = views_in(*terms_of(step))
        access = Access(views)
        _KERNELS[type(step)](access, step, self._lanes)
        name = self._kernels.setdefault(access.writer.text(), f"@kernel{len(self._kernels)}")
        self._main.do(f"call void {name}({', '.join(str(self._start_of(view)) for view in views)})")

    def _start_of(self, view: View) -> Value:
        main = self._main
        buffer = view.buffer
        if view.last >= buffer.size:
            raise AssertionError(f"a view of shape {view.shape} leaves its buffer of {buffer.size} elements")
        if buffer.content is not None:
            start = Value(main, self._constants.setdefault(buffer.content, f"@constant{len(self._constants)}"), POINTER)
        else:
            slot = 0 if buffer.position is None else 1 + buffer.position
            start = main.load(main.moved(main.pointers[0], POINTER, slot), POINTER)
            start = main.moved(start, BYTE, self._offsets.get(buffer, 0))
        return main.moved(start, type_of(view.dtype), view.offset)


def place(steps: list[Step]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset in bytes, and the size of the whole."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []  # start, end, and the time until which
    size = 0
    for buffer, (born, dies) in _lifetimes(steps).items():
        taken = sorted(block for block in taken if block[2] >= born)
        # The spare line keeps buffers from lying exactly a page apart, which a CPU mistakes for the same address.
        start = 0
        length = (-(-buffer.size * buffer.dtype.itemsize // ALIGNMENT) + 1) * ALIGNMENT
        for other_start, other_end, _ in taken:
            if start + length <= other_start:
                break
            start = other_end
        offsets[buffer] = start
        size = max(size, start + length)
        taken.append((start, start + length, dies))
    return offsets, size


def _lifetimes(steps: list[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and the last step during which each buffer holds something, in the order of the first."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    born_in: dict[Buffer, int] = {}  # the opening of that loop, or lone step
    time = 0
    for outer in steps:
        body = outer.body if isinstance(outer, Repeat) else [outer]
        opening = time
        closing = time + len(body) - 1
        for step in body:
            for view in views_in(*terms_of(step)):
                if view.buffer.position is None and view.buffer.content is None:
                    first = born_in.setdefault(view.buffer, opening)
                    # What is used both inside a loop and outside it must last through all of its iterations.
                    within = (lifetimes.get(view.buffer, (time,))[0], time)
                    lifetimes[view.buffer] = within if first == opening else (first, closing)
            time += 1
    return dict(sorted(lifetimes.items(), key=lambda item: item[1][0]))
