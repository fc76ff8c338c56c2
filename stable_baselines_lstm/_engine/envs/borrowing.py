"""Tell a collector that someone else has played on its environment, so that its episodes are no longer its own."""

import weakref

from ..aliases import Env
from .gym_compat import layers


def _innermost(env: Env) -> set[int]:
    if isinstance(env, list | tuple):
        return set().union(*map(_innermost, env))
    base = [env, *layers(env)][-1]
    members = getattr(base, "__dict__", {}).get("envs")
    return _innermost(members) if isinstance(members, list) else {id(base)}


class Claim:
    """`disturbed` turns True when `note_use` is given the same environment, under whatever wrappers."""

    def __init__(self, env: Env) -> None:
        self._env = env  # keeps the ids from being reused
        self.identities = _innermost(env)
        self.disturbed = False
        _claims.add(self)


_claims: "weakref.WeakSet[Claim]" = weakref.WeakSet()


def note_use(env: Env) -> None:
    used = _innermost(env)
    for claim in _claims:
        claim.disturbed |= not used.isdisjoint(claim.identities)


def shares_environments(env: Env, other: Env) -> bool:
    return not _innermost(env).isdisjoint(_innermost(other))
