"""Where each scratch buffer lies. One whose last reader has run makes room for the next, which keeps the cache warm."""

from .addresses import ALIGNMENT
from .steps import Repeat, Step, terms_of
from .views import Buffer, views_in


def place(steps: list[Step]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset in bytes, and the size of the whole."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []  # start, end, and the time until which
    size = 0
    for buffer, (born, dies) in _lifetimes(steps).items():
        taken = sorted(block for block in taken if block[2] >= born)
        # The spare line keeps buffers from lying exactly a page apart, which a CPU mistakes for the same address.
        start, length = 0, (-(-buffer.size * buffer.dtype.itemsize // ALIGNMENT) + 1) * ALIGNMENT
        for other_start, other_end, _ in taken:
            if start + length <= other_start:
                break
            start = other_end
        offsets[buffer], size = start, max(size, start + length)
        taken.append((start, start + length, dies))
    return offsets, size


def _lifetimes(steps: list[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and the last step that use each buffer, in the order of the first."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    time = 0
    for outer in steps:
        body = outer.body if isinstance(outer, Repeat) else [outer]
        opening, closing = time, time + len(body) - 1
        for step in body:
            for view in views_in(*terms_of(step)):
                if view.buffer.position is None and view.buffer.content is None:
                    born = lifetimes.get(view.buffer, (time,))[0]
                    # What was there before a loop is needed again by its next iteration.
                    lifetimes[view.buffer] = (born, closing if born < opening else time)
            time += 1
    return lifetimes
