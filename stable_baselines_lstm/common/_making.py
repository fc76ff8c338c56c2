"""From a constructor's `policy` and `env` to what the trainer takes."""

from collections.abc import Mapping
from functools import partial

from .._engine.aliases import Env
from .._engine.envs.batch import BatchFace, Environments
from .._engine.envs.environments import as_environments
from .._engine.envs.functional_envs import is_functional
from .._engine.envs.gym_compat import instantiate, is_vector, layers
from .._engine.network.leaves import as_keys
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


def with_critic_only(policy_kwargs: object, env: Env) -> object:
    """With any entries that the environment keeps for the critic."""
    innermost = [env, *layers(env)][-1]
    if not isinstance(innermost, BatchFace) or not innermost._critic_only or not isinstance(policy_kwargs, Mapping):
        return policy_kwargs
    ignored = as_keys(policy_kwargs.get("ignore_keys", ()))
    return {"critic_only": [key for key in innermost._critic_only if key not in ignored], **policy_kwargs}


def environments(env: Env, needs_vec_env: bool) -> tuple[Env, Environments]:
    """What `get_env` will return, and the same behind the engine's interface."""
    made = instantiated(env)
    batch = as_environments(made)
    if is_functional(made):
        return CompiledVecEnv._of_compiled_envs(batch), batch
    if is_vector(made) or (made is env and not needs_vec_env):
        return made, batch
    vec_env = DummyVecEnv([partial(instantiate, one) for one in (made if isinstance(made, list) else [made])])
    return vec_env, as_environments(vec_env)


def instantiated(env: Env) -> Env:
    return [instantiate(one) for one in env] if isinstance(env, list | tuple) else instantiate(env)
