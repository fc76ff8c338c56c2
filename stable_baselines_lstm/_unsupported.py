"""Upstream's names that do not carry over, each with what to use instead."""

from collections.abc import Callable
from typing import Any, NoReturn

_OFF_POLICY = "this library has the on-policy PPO1, PPO2 and TRPO; Stable Baselines3 has {}"
ALGORITHMS = {
    "A2C": "use PPO2; with noptepochs=1 and nminibatches=1 it is close to A2C",
    "ACER": "use PPO2",
    "ACKTR": "use TRPO, which also follows the natural gradient",
    "GAIL": "use model.pretrain(ExpertDataset(...)) for behaviour cloning, or the `imitation` package",
    **{name: _OFF_POLICY.format(name) for name in ("DDPG", "DQN", "HER", "SAC", "TD3")},
}
GRAPH_ADVICE = (
    "there is no TensorFlow 1 graph or session here; use get_parameters() and load_parameters() for weights, "
    "policy_pi.step(), .proba_step() and .value() for outputs, and export() to deploy"
)
POLICY_ADVICE = (
    "a policy cannot be built from TensorFlow 1 placeholders here; subclass LstmPolicy or FeedForwardPolicy and "
    "describe the network with net_arch, cnn_extractor or features_extractor (a Keras layer)"
)


class UnsupportedAttributeError(AttributeError, NotImplementedError):
    """An AttributeError, so that `hasattr` and debuggers keep working."""


def unsupported_attribute(name: str, advice: str) -> Any:
    def refuse(self: object) -> NoReturn:
        raise UnsupportedAttributeError(f"{type(self).__name__}.{name} does not carry over: {advice}")

    return property(refuse)


def missing_algorithm(name: str) -> type:
    """A class that can be imported, as scripts import more algorithms than they run, but not used."""

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is not part of stable_baselines_lstm: {ALGORITHMS[name]}")

    return type(name, (), {"__init__": refuse, "load": staticmethod(refuse)})


def missing_names(module: str) -> Callable[[str], type]:
    """A module's `__getattr__`."""

    def lookup(name: str) -> type:
        if name in ALGORITHMS:
            return missing_algorithm(name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return lookup
