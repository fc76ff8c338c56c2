"""What a program does, in order. Each step but a loop becomes one kernel."""

from typing import NamedTuple

from .views import Term, View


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


class Repeat(NamedTuple):
    times: int
    body: list["Step"]


Step = Assign | Reduce | Multiply | Repeat


def terms_of(step: Step) -> list[Term]:
    """All that a step reads and writes."""
    if isinstance(step, Repeat):
        return [term for inner in step.body for term in terms_of(inner)]
    return list(step[:3]) if isinstance(step, Multiply) else [step.target, step.term]
