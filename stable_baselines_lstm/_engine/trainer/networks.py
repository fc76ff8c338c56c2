"""From a config to a policy, and to the options of its network."""

from collections.abc import Iterator
from contextlib import contextmanager

from gymnasium import Space

from ...losses.base import Loss
from .. import checks
from ..config.config import Config
from ..config.policy import Policy
from ..network.architecture import NetworkOptions
from ..unsupported import POLICY_ADVICE
from . import transfer


@contextmanager
def explaining_tensorflow_1() -> Iterator[None]:
    """A user's policy or extractor may reach for tf.layers, tf.variable_scope and the like."""
    try:
        yield
    except AttributeError as error:
        if not str(error).startswith("module 'tensorflow"):
            raise
        raise NotImplementedError(f"{error}: {POLICY_ADVICE}") from error


def with_default_normalizers(config: Config) -> Config:
    """The config with True or False for each of `normalize_observations` and `normalize_values` that is None."""
    defaults = config.default_normalizers()
    given = {name: getattr(config.checked, name) for name in transfer.NORMALIZERS}
    return config.with_values(**{name: defaults.get(name, False) if x is None else x for name, x in given.items()})


def make_policy(config: Config, observation_space: Space, action_space: Space, n_envs: int) -> Policy:
    options = config.policy_kwargs or {}
    return config.policy(None, observation_space, action_space, n_envs, 1, n_envs, reuse=False, **options)


def network_options(
    config: Config, policy: Policy, observation_space: Space, action_space: Space, saved: transfer.Arrays
) -> NetworkOptions:
    """Where neither the policy nor a setting says otherwise, they suit the `saved` parameters, if there are any."""
    separate_critic = policy.asks_for_separate_critic
    if separate_critic is None and saved:
        separate_critic = transfer.has_separate_critic(saved)
    elif separate_critic is None:
        separate_critic = policy.recurrent and config.recurrent_defaults.get("separate_critic", False)
    return NetworkOptions(
        separate_critic=separate_critic,
        normalize_observations=bool(config.normalize_observations),
        normalize_values=bool(config.normalize_values),
        value_weights=tuple(config.checked.streams().weights.tolist()),
        extra_heads=_extra_heads(config, observation_space, action_space) or transfer.extra_heads(saved),
    )


def _extra_heads(config: Config, observation_space: Space, action_space: Space) -> tuple[tuple[str, int], ...]:
    sizes = {}
    for loss in config.losses:
        if isinstance(loss, Loss):
            for name, size in loss.heads(observation_space, action_space).items():
                sizes[name] = checks.count(f"the size of the head {name!r}", size)
    return tuple(sizes.items())
