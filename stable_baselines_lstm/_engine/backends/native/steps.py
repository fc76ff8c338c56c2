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
    """A matrix product whose columns come in P panels, each as wide as the registers can accumulate; or P products."""

    target: View  # [P, M, W]
    left: View  # [P, M, K]
    right: View  # [P, K, W]


class Repeat(NamedTuple):
    times: int
    body: list["Step"]


Step = Assign | Reduce | Multiply | Repeat


def terms_of(step: Step) -> list[Term]:
    """All that a step reads and writes."""
    if isinstance(step, Repeat):
        return [term for inner in step.body for term in terms_of(inner)]
    return list(step) if isinstance(step, Multiply) else [step.target, step.term]
