"""From a constructor's `policy` and `env` to what the trainer takes, and from an environment to advised settings."""

from contextlib import closing, nullcontext
from functools import partial

from .._engine import checks
from .._engine.aliases import Arguments, Env, GivenArguments
from .._engine.config.config import Config
from .._engine.config.recommendation import Recommendation, advise
from .._engine.envs.batch import Environments
from .._engine.envs.environments import as_environments
from .._engine.envs.functional_envs import is_functional
from .._engine.envs.gym_compat import instantiate, is_vector
from .._engine.parallel.guard import collectively
from .._engine.rollout.survey import survey
from .._engine.unsupported import POLICY_ADVICE
from ._tower_policies import TowerPolicy
from .policies import ActorCriticPolicy, FeedForwardPolicy, LstmPolicy, get_policy_from_name
from .vec_env import CompiledVecEnv, DummyVecEnv


def policy_class(policy: object, base: type[ActorCriticPolicy], algorithm: str) -> type[ActorCriticPolicy]:
    if isinstance(policy, str):
        policy = get_policy_from_name(base, policy)
    if not (isinstance(policy, type) and issubclass(policy, ActorCriticPolicy)):
        raise TypeError(f"policy is {policy!r}; expected a name such as 'MlpLstmPolicy', or a policy's class")
    if policy._family != base._family:
        raise TypeError(
            f"{policy.__name__} is one of {policy._family}.policies, and {algorithm} takes those of "
            f"{base._family}.policies; import it from there, or pass its name"
        )
    if not issubclass(policy, FeedForwardPolicy | LstmPolicy | TowerPolicy):
        raise NotImplementedError(f"{policy.__name__} describes no network: {POLICY_ADVICE}")
    return policy


def environments(env: Env, needs_vec_env: bool) -> tuple[Env, Environments]:
    """What `get_env` will return, and the same behind the engine's interface."""
    made = _instantiated(env)
    batch = as_environments(made)
    if is_functional(made):
        return CompiledVecEnv._of_compiled_envs(batch), batch
    if is_vector(made) or (made is env and not needs_vec_env):
        return made, batch
    vec_env = DummyVecEnv([partial(instantiate, one) for one in (made if isinstance(made, list) else [made])])
    return vec_env, as_environments(vec_env)


def recommended(config_class: type[Config], env: Env, n_envs: int | None, given: GivenArguments) -> Arguments:
    """Collective. The constructor's arguments."""
    can_make_more = isinstance(env, str | type) or (callable(env) and not hasattr(env, "step"))
    if n_envs is not None and not can_make_more:
        raise ValueError(f"n_envs is {n_envs}, but env is ready; pass an id or a factory, or leave n_envs out")
    made = _instantiated(env)
    is_ours_to_close = can_make_more and hasattr(made, "close")
    with collectively(given.get("comm")) as group, closing(made) if is_ours_to_close else nullcontext():
        advice = group.broadcast(advise(survey(made)))
    if not can_make_more:
        return advised_settings(config_class, advice, as_environments(made).size, given) | {"env": made}
    count = checks.count("n_envs", config_class.recommended_n_envs(advice) if n_envs is None else n_envs)
    return advised_settings(config_class, advice, count, given) | {"env": [env] * count}


def advised_settings(
    config_class: type[Config], advice: Recommendation, n_envs: int, given: GivenArguments
) -> Arguments:
    """What is `given` replaces ours, and its `policy_kwargs` do so key by key."""
    ours = config_class.recommended(advice, n_envs, given)
    return {**ours, **given, "policy_kwargs": ours["policy_kwargs"] | dict(given.get("policy_kwargs") or {})}


def _instantiated(env: Env) -> Env:
    return [instantiate(one) for one in env] if isinstance(env, list | tuple) else instantiate(env)
