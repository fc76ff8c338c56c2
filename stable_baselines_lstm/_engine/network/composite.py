"""The distribution of an action with several parts: a Dict, a Tuple, or branches that depend on one another.

π(a) = Πₖ π(aₖ | a₁ … aₖ₋₁), over the factors in the space's order. The head holds each factor's parameters, given the
earlier parts of one action. So the KL and the Fisher matrix are sums along that action, and their means over the
policy's actions are the exact ones.
"""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import DTypeLike

from .. import numpy_ops
from ..aliases import Action, Nest
from ..ops import Array, Ops, on_host
from ..trees import rebuilt, with_paths
from .distributions import Categorical, Choice, Exploration, Gaussian, Part, plain_distribution
from .scope import Scope

_CONDITIONING_WIDTH = 128
# Entries of a mask that is indexed by earlier choices: by the last one, and by more than that.
_LARGEST_TABLE = 2**16
_LARGEST_DEEPER_TABLE = 2**12


class Factor(NamedTuple):
    """A part of the space, or one branch of a MultiDiscrete."""

    name: str
    distribution: Categorical | Gaussian
    columns: slice  # of an action
    parents: tuple["Factor", ...]  # the choices just before it, by which its mask may be indexed

    @property
    def mask_shape(self) -> tuple[int, ...]:
        return *(parent.distribution.mask_size for parent in self.parents), self.distribution.mask_size

    @property
    def is_one_choice(self) -> bool:
        return isinstance(self.distribution.space, spaces.Discrete)


class Composite:
    """Its methods are those of `Categorical`. In a row that has real numbers too, indices are floats."""

    def __init__(self, space: Space, exploration: Exploration) -> None:
        self.space = space
        leaves = dict(with_paths(space))
        if not leaves:
            raise ValueError(f"the action space is {space}; expected at least one part in it")
        distributions = [plain_distribution(leaf, exploration) for leaf in leaves.values()]
        columns = _slices(one.action_size for one in distributions)
        self._parts = [Part(*fields) for fields in zip(leaves, distributions, columns, strict=True)]
        self.factors = _factors(self._parts, exploration.autoregressive)
        self.is_autoregressive = exploration.autoregressive and len(self.factors) > 1
        self._has_reals = any(isinstance(one, Gaussian) for one in distributions)
        self.action_dtype: DTypeLike = np.float32 if self._has_reals else np.int32
        self.action_size = columns[-1].stop
        self.encoded_size = sum(one.encoded_size for one in distributions)
        self.head_size = sum(factor.distribution.head_size for factor in self.factors)
        self.noise_size = sum(factor.distribution.noise_size for factor in self.factors)
        self.mask_size = sum(math.prod(factor.mask_shape) for factor in self.factors)

    def parts(self) -> list[Part]:
        return self._parts

    # The head

    def conditional_head(self, scope: Scope, latent: Array, legal: Array | None, choice: Choice) -> Array:
        ops = scope.ops
        tables = [None] * len(self.factors) if legal is None else self.tables(ops, legal)
        codes: dict[str, Array] = {}  # of the earlier factors' actions
        heads = []
        for factor, table, noise in zip(self.factors, tables, self._noises(ops, choice.noise), strict=True):
            own = scope.within(f"action/{factor.name}")
            features = latent
            if codes:
                mixed = ops.relu(own.linear(ops.concat([latent, *codes.values()]), "given", _CONDITIONING_WIDTH))
                features = ops.concat([latent, mixed])
            mask = None if table is None else _row_of(ops, table, [codes[parent.name] for parent in factor.parents])
            heads.append(factor.distribution.head(own, features, mask))
            if self.is_autoregressive and factor is not self.factors[-1]:
                if choice.actions is None:
                    actions = factor.distribution.choose(ops, heads[-1], noise)
                else:
                    actions = choice.actions[:, factor.columns]
                codes[factor.name] = factor.distribution.encode(ops, actions)
        return ops.concat(heads)

    def tables(self, ops: Ops, legal: Array) -> list[Array]:
        """Each factor's mask, as floats [R, *mask_shape]. A choice that leaves the next one nothing is ruled out."""
        flat = ops.split(ops.to_float(legal), [math.prod(factor.mask_shape) for factor in self.factors])
        tables = [
            ops.reshape(entries, (-1, *factor.mask_shape)) if factor.distribution.mask_size else None
            for factor, entries in zip(self.factors, flat, strict=True)
        ]
        for index, factor in reversed(list(enumerate(self.factors))):
            if factor.parents:
                earlier = len(factor.parents[-1].mask_shape) - len(factor.parents)
                possible = ops.minimum(ops.total(tables[index]), 1.0)
                tables[index - 1] = tables[index - 1] * ops.reshape(possible, (-1, *[1] * earlier, *possible.shape[1:]))
        return tables

    def is_legal(self, actions: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """[R]."""
        is_legal = np.ones(len(actions), bool)
        for factor, table in zip(self.factors, self.tables(numpy_ops, legal), strict=True):
            if table is not None:
                codes = [parent.distribution.encode(numpy_ops, actions[:, parent.columns]) for parent in factor.parents]
                mask = on_host(_row_of(numpy_ops, table, codes))
                is_legal &= factor.distribution.is_legal(actions[:, factor.columns], mask)  # type: ignore[union-attr]
        return is_legal

    # Sampling

    def noise(self, rng: np.random.Generator, rows: tuple[int, ...]) -> np.ndarray:
        return np.concatenate([factor.distribution.noise(rng, rows) for factor in self.factors], axis=-1)

    def choose(self, ops: Ops, head: Array, noise: Array | None) -> Array:
        """With the `noise` that settled the head's earlier parts, it arrives at those again."""
        chosen = [
            factor.distribution.choose(ops, own, own_noise)
            for (factor, own), own_noise in zip(self._heads(ops, head), self._noises(ops, noise), strict=True)
        ]
        return ops.concat([ops.to_float(x) for x in chosen] if self._has_reals else chosen)

    # Sums over the factors

    def log_probability(self, ops: Ops, head: Array, actions: Array) -> Array:
        return sum(x.distribution.log_probability(ops, own, actions[:, x.columns]) for x, own in self._heads(ops, head))

    def entropy(self, ops: Ops, head: Array) -> Array:
        return sum(factor.distribution.entropy(ops, own) for factor, own in self._heads(ops, head))

    def entropy_along(self, ops: Ops, head: Array, actions: Array) -> Array:
        """The same value. Its gradient also knows that an earlier choice decides how much entropy comes after it."""
        if not self.is_autoregressive or actions is None:
            return self.entropy(ops, head)
        entropy: Array = 0.0
        weight: Array = 1.0
        for factor, own in self._heads(ops, head):
            entropy = entropy + weight * factor.distribution.entropy(ops, own)
            log_probability = factor.distribution.log_probability(ops, own, actions[:, factor.columns])
            weight = weight * ops.exp(log_probability - ops.stop_gradient(log_probability))
        return entropy

    def kl(self, ops: Ops, head: Array, other: Array) -> Array:
        pairs = zip(self._heads(ops, head), self._heads(ops, other), strict=True)
        return sum(factor.distribution.kl(ops, own, theirs) for (factor, own), (_, theirs) in pairs)

    def metric(self, ops: Ops, head: Array, tangent: Array) -> Array:
        pairs = zip(self._heads(ops, head), self._heads(ops, tangent), strict=True)
        return ops.concat([factor.distribution.metric(ops, own, along) for (factor, own), (_, along) in pairs])

    def cloning_error(self, ops: Ops, head: Array, actions: Array) -> Array:
        return sum(x.distribution.cloning_error(ops, own, actions[:, x.columns]) for x, own in self._heads(ops, head))

    # Conversions

    def encode(self, ops: Ops, actions: Array) -> Array:
        return ops.concat([part.distribution.encode(ops, actions[:, part.columns]) for part in self._parts])

    def to_space(self, actions: np.ndarray) -> Action:
        return rebuilt(self.space, [part.distribution.to_space(actions[:, part.columns]) for part in self._parts])

    def from_space(self, actions: Action) -> np.ndarray:
        """From one action, a batch that is nested like the space, or a list of single actions."""
        is_list = isinstance(actions, list) and bool(self._parts[0].path)
        rows = [
            part.distribution.from_space(
                [_pick(x, part.path) for x in actions] if is_list else _pick(actions, part.path)
            )
            for part in self._parts
        ]
        if len(counts := {len(part) for part in rows}) > 1:
            raise ValueError(f"the parts of the actions have {sorted(counts)} rows; expected actions of {self.space}")
        return np.concatenate(rows, axis=1).astype(self.action_dtype)

    def probabilities(self, head: np.ndarray) -> Nest:
        """Nested like the space, each part in the form of upstream's `proba_step`."""
        found = {x.name: x.distribution.probabilities(on_host(own)) for x, own in self._heads(numpy_ops, head)}
        by_part = ([found[factor.name] for factor in self.factors_of(part)] for part in self._parts)
        return rebuilt(
            self.space, [x if self.is_split(part) else x[0] for part, x in zip(self._parts, by_part, strict=True)]
        )

    def described(self, ops: Ops, head: Array) -> dict[str, Array]:
        return {
            f"{kind}/{factor.name}": array
            for factor, own in self._heads(ops, head)
            for kind, array in factor.distribution.described(ops, own).items()
        }

    def factors_of(self, part: Part) -> list[Factor]:
        return [factor for factor in self.factors if part.columns.start <= factor.columns.start < part.columns.stop]

    def is_split(self, part: Part) -> bool:
        """Whether each of its branches is a factor."""
        return self.factors_of(part)[0].distribution is not part.distribution

    def _heads(self, ops: Ops, head: Array) -> Iterator[tuple[Factor, Array]]:
        return zip(self.factors, ops.split(head, [x.distribution.head_size for x in self.factors]), strict=True)

    def _noises(self, ops: Ops, noise: Array | None) -> list[Array]:
        sizes = [factor.distribution.noise_size for factor in self.factors]
        return [None] * len(sizes) if noise is None else ops.split(noise, sizes)


def _slices(sizes: Iterator[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _factors(parts: list[Part], is_autoregressive: bool) -> list[Factor]:
    factors: list[Factor] = []

    def add(path: tuple[Any, ...], distribution: Categorical | Gaussian, columns: slice) -> None:
        factor = Factor("/".join(map(str, path)), distribution, columns, parents=())
        factors.append(factor._replace(parents=_parents(factors, factor)) if is_autoregressive else factor)

    for path, distribution, columns in parts:
        if is_autoregressive and isinstance(distribution.space, spaces.MultiDiscrete):
            for branch, size in enumerate(distribution.sizes):
                column = columns.start + branch
                add((*path, branch), Categorical(spaces.Discrete(size)), slice(column, column + 1))
        else:
            add(path, distribution, columns)
    return factors


def _parents(earlier: list[Factor], factor: Factor) -> tuple[Factor, ...]:
    parents: tuple[Factor, ...] = ()
    entries = factor.distribution.mask_size
    for other in reversed(earlier):
        entries *= other.distribution.mask_size
        if not other.is_one_choice or not 0 < entries <= (_LARGEST_DEEPER_TABLE if parents else _LARGEST_TABLE):
            break
        parents = (other, *parents)
    return parents


def _row_of(ops: Ops, table: Array, codes: list[Array]) -> Array:
    """[R, size] of booleans, from a mask [R, ..., size] and the one-hot choices that index it."""
    for code in codes:
        rows = ops.reshape(table, (-1, code.shape[1], math.prod(table.shape[1:]) // code.shape[1]))
        table = ops.total(ops.transpose(rows, (0, 2, 1)) * code[:, None, :])
    return table > 0.5


def _pick(actions: Action, path: tuple[Any, ...]) -> Action:
    try:
        return reduce(getitem, path, actions)
    except (LookupError, TypeError):
        raise ValueError(f"got an action without the part {'/'.join(map(str, path))!r}: {actions!r:.200}") from None
