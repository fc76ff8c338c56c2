"""From whatever a user calls an environment to the one batched interface."""

import cloudpickle

from ..aliases import Env
from .batch import BatchFace, Environments, SerialEnvs
from .functional_envs import is_functional, rules_of
from .gym_compat import instantiate, is_gym_vector, is_vec_env
from .vector import GymnasiumVectorAdapter, VecEnvAdapter


def as_environments(env: Env) -> Environments:
    """From an environment, an id, a list of those or of factories, a VecEnv, or a vector or compiled environment."""
    _refuse_lookalikes(env)
    if is_gym_vector(env):
        return GymnasiumVectorAdapter(env)
    if is_vec_env(env):
        own = env._own_batch() if isinstance(env, BatchFace) else None
        return VecEnvAdapter(env) if own is None else own
    members = [instantiate(one) for one in (env if isinstance(env, list | tuple) else [env])]
    return _compiled(members) if is_functional(members) else SerialEnvs(members)


def _refuse_lookalikes(env: Env) -> None:
    """SuperSuit's vector environments derive from gymnasium's, but keep an older API."""
    if type(env).__module__.startswith("supersuit.") and hasattr(env, "num_envs"):
        raise TypeError(
            f"got SuperSuit's {type(env).__name__}, which follows neither gymnasium's vector API nor VecEnv's; pass "
            "the parallel game itself to common.games.TeamPlay(game, n_games), with any of SuperSuit's other wrappers"
        )


def _compiled(members: list[Env]) -> Environments:
    from .compiled_envs import CompiledEnvs

    members = [tuple(members)] if len(members) == 2 and not is_functional(members[1]) else members
    if any(one is not members[0] and cloudpickle.dumps(one) != cloudpickle.dumps(members[0]) for one in members):
        raise ValueError("the compiled environments in the list differ; expected N of one kind, with equal parameters")
    return CompiledEnvs(rules_of(members[0], None), len(members))
