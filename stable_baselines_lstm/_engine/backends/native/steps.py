"""What a program does, in order. Each step but a loop becomes one kernel."""

from itertools import groupby
from typing import Any, NamedTuple

from .views import Term, View, views_in

_BEYOND_THE_FIRST_CACHE = 2**13  # elements


class Assign(NamedTuple):
    target: View
    term: Term


class Reduce(NamedTuple):
    """`term` has the shape `target.shape + (...)`, and is reduced over those last axes."""

    target: View
    term: Term
    op: str
    reduced: tuple[int, ...]


class Multiply(NamedTuple):
    """A matrix product at each position along the axes P. Its W columns are as many as the registers can accumulate."""

    target: View  # [*P, M, W]
    left: View  # [*P, M, *K]
    right: View  # [*P, *K, W]
    adds: bool = False  # to what the target holds, whose elements may then come more than once


class Together(NamedTuple):
    """Assignments to vectors of one length, in one pass over them."""

    parts: tuple[Assign, ...]


class Repeat(NamedTuple):
    times: int
    body: list["Step"]


Step = Assign | Reduce | Multiply | Together | Repeat


def terms_of(step: Step) -> list[Term]:
    """All that a step reads and writes."""
    if isinstance(step, Repeat | Together):
        return [term for inner in step[-1] for term in terms_of(inner)]
    return list(step[:3]) if isinstance(step, Multiply) else [step.target, step.term]


def in_fewer_passes(steps: list[Step]) -> list[Step]:
    """An optimiser's step would otherwise fetch its long vectors once for each of its results."""
    merged: list[Step] = []
    for length, group in groupby(steps, _length_in_step):
        parts: Any = tuple(group)
        merged += [Together(parts)] if length > _BEYOND_THE_FIRST_CACHE and len(parts) > 1 else parts
    return merged


def _length_in_step(step: Step) -> int:
    """Of an assignment in which element i is all that touches element i of any buffer of that length; or else 0."""
    if not isinstance(step, Assign) or len(shape := step.target.shape) != 1:
        return 0
    views = views_in(step.target, step.term)
    fit = (x == View.whole(x.buffer, shape) if x.buffer.size >= shape[0] else x.strides == (0,) for x in views)
    return shape[0] if step.target.buffer.size == shape[0] and all(fit) else 0
