"""From a policy's `memory` argument to a stack."""

from collections.abc import Callable, Sequence

from .._engine import checks
from .attention import Attention
from .base import Memory
from .change import Change
from .delta import Delta
from .gru import Gru
from .linear import Gated, Lru
from .lstm import LayerNormLstm, Lstm
from .position import Position
from .traces import Traces

MemoryChoice = str | Memory | Sequence[str | Memory]

# Each makes a memory of the given width.
KINDS: dict[str, Callable[[int], Memory]] = {
    kind.name: kind for kind in (Lstm, Gru, Lru, Gated, Attention, Delta, Change, Traces)
}
KINDS[Position.name] = lambda _: Position()


def stack_of(choice: MemoryChoice, size: int, layer_norm: bool) -> tuple[Memory, ...]:
    kinds = KINDS | ({"lstm": LayerNormLstm} if layer_norm else {})
    stack = []
    for one in choice if isinstance(choice, list | tuple) and choice else [choice]:
        if not isinstance(one, Memory) and (not isinstance(one, str) or one not in kinds):
            raise checks.unknown("memory", one, [*kinds, "an instance of memory.Memory", "a list of those"])
        stack.append(one if isinstance(one, Memory) else kinds[one](size))
        checks.count(f"the state_size of {stack[-1]}", getattr(stack[-1], "state_size", None))
    if layer_norm and choice != "lstm" and not any(isinstance(one, LayerNormLstm) for one in stack):
        raise ValueError(f'layer_norm=True is for the memory "lstm", and {choice!r} has none; leave it out')
    return tuple(stack)
