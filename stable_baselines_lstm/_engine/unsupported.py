"""Upstream's names and modules that do not carry over, each with what to use instead."""

import sys
from collections.abc import Callable, Hashable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

PACKAGE = "stable_baselines_lstm"
GRAPH_ADVICE = (
    "there is no TensorFlow 1 graph or session here; use get_parameters() and load_parameters() for weights, "
    "policy_pi.step(), .proba_step() and .value() for outputs, and export() to deploy"
)
POLICY_ADVICE = (
    "a policy cannot be built from TensorFlow 1 placeholders here; subclass LstmPolicy or FeedForwardPolicy and "
    "describe the network with net_arch, cnn_extractor or features_extractor (a Keras layer)"
)
RUNNER_ADVICE = "use common.runners.traj_segment_generator for rollouts of your own, or a callback's `locals`"

_RUNNER_NAMES = dict.fromkeys(("AbstractEnvRunner", "Runner", "swap_and_flatten"), RUNNER_ADVICE)
_BASE_NAMES = {
    "SetVerbosity": "set model.verbose, or call logger.set_level",
    "TensorboardWriter": 'pass tensorboard_log= to the model; a callback finds the writer in locals["writer"]',
    "_UnvecWrapper": "PPO1 and TRPO take a VecEnv as it is; for one of its environments, use venv.envs[0]",
}
_HINDSIGHT_ADVICE = "HER changes the goals itself, when it draws from the buffer"
_CONSOLE_ADVICE = "use logger.logkv and logger.dumpkvs for tables"
_DATASET_ADVICE = "use gail.ExpertDataset for pretraining, or index arrays by np.random.permutation"
_DDPG_GRAPH = (
    "normalize",
    "denormalize",
    "reduce_std",
    "reduce_var",
    "get_target_updates",
    "get_perturbable_vars",
    "get_perturbed_actor_updates",
)
_SAC_GRAPH = ("gaussian_likelihood", "gaussian_entropy", "clip_but_pass_gradient", "apply_squashing_func")
# By the module that had them.
_NAMES = {
    "acer.acer_simple": {
        **dict.fromkeys(("get_by_index", "strip", "q_retrace"), GRAPH_ADVICE),
        "EpisodeStats": "use model.ep_info_buf, or a Monitor",
    },
    "a2c.a2c": dict.fromkeys(("A2CRunner", "discount_with_dones"), RUNNER_ADVICE),
    "ddpg.ddpg": dict.fromkeys(_DDPG_GRAPH, GRAPH_ADVICE),
    "sac.policies": dict.fromkeys(_SAC_GRAPH, POLICY_ADVICE),
    "deepq": dict.fromkeys(("build_act", "build_train"), GRAPH_ADVICE),
    **{module: {"HindsightExperienceReplayWrapper": _HINDSIGHT_ADVICE} for module in ("her", "her.replay_buffer")},
    "common": {
        **_BASE_NAMES,
        **dict.fromkeys(("colorize", "fmt_item", "fmt_row"), _CONSOLE_ADVICE),
        "Dataset": _DATASET_ADVICE,
    },
    "common.base_class": _BASE_NAMES,
    "common.runners": _RUNNER_NAMES,
    "ppo2.ppo2": _RUNNER_NAMES,
}
_SCRIPTS = ("ppo1.run_atari", "ppo1.run_mujoco", "ppo1.run_robotics", "ppo2.run_atari", "ppo2.run_mujoco")
# A package's entry also serves the modules in it.
_MODULES = {
    "acer.buffer": "ACER keeps its replay buffer itself, and checkpoints hold it",
    **dict.fromkeys(("acktr.kfac", "acktr.kfac_utils"), "use optimizers.KFAC"),
    **dict.fromkeys(("acer.run_atari", "acktr.run_atari"), "use the command `sb-lstm train`"),
    "deepq.build_graph": GRAPH_ADVICE,
    "common.segment_tree": "use common.buffers.PrioritizedReplayBuffer",
    "gail.adversary": "GAIL builds its discriminator itself; model.reward_giver.get_reward asks it",
    **dict.fromkeys(
        ("a2c.run_atari", "gail.run_mujoco", "ddpg.main", "deepq.experiments"), "use the command `sb-lstm train`"
    ),
    **dict.fromkeys((*_SCRIPTS, "trpo_mpi.run_atari", "trpo_mpi.run_mujoco"), "use the command `sb-lstm train`"),
    **dict.fromkeys(("common.distributions", "common.input"), POLICY_ADVICE),
    "common.cg": "use scipy.sparse.linalg.cg",
    "common.console_util": _CONSOLE_ADVICE,
    "common.dataset": _DATASET_ADVICE,
    "common.mpi_moments": "use mpi4py's allreduce",
    "common.mpi_running_mean_std": "use normalize_observations=True or VecNormalize, which pool all ranks",
    "common.save_util": "use the model's save, load, get_parameters and load_parameters",
    "common.tf_util": GRAPH_ADVICE,
}


class UnsupportedAttributeError(AttributeError, NotImplementedError):
    """An AttributeError, so that `hasattr` and debuggers keep working."""


class UnsupportedAttribute:
    """Refuses to be read, unless a user's code has stored something of its own under that name."""

    def __init__(self, name: str, advice: str) -> None:
        self._name = name
        self._advice = advice

    def __get__(self, instance: object, owner: type) -> object:
        if instance is None:
            return self
        raise UnsupportedAttributeError(f"{owner.__name__}.{self._name} does not carry over: {self._advice}")


class Placeholder:
    """Can be imported and subclassed, as scripts import more than they run, but not used."""

    _refusal: str

    def __new__(cls, *_args: object, **_kwargs: object) -> "Placeholder":
        cls.load()

    @classmethod
    def load(cls, *_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(cls._refusal)


def _placeholder(name: str, advice: str) -> type:
    return type(name, (Placeholder,), {"_refusal": f"{name} is not part of {PACKAGE}: {advice}"})


def missing_names(module: str) -> Callable[[str], type]:
    """A module's `__getattr__`."""
    advice = _NAMES[module.partition(".")[2]]

    def lookup(name: str) -> type:
        if name in advice:
            return _placeholder(name, advice[name])
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return lookup


class _MissingModules(MetaPathFinder, Loader):
    """Refuses the import; or with `tolerated`, for code that cannot drop the line, the use of what it imports."""

    tolerated = False

    def find_spec(self, fullname: str, path: Hashable, target: object = None) -> ModuleSpec | None:
        package, _, inner = fullname.partition(".")
        advice = _MODULES.get(inner) or _MODULES.get(inner.partition(".")[0])
        return (
            ModuleSpec(fullname, self, loader_state=advice, is_package=True) if package == PACKAGE and advice else None
        )

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        advice = module.__spec__.loader_state
        if not self.tolerated:
            # With `name=`, Python would replace this message in `from package import module`.
            raise ModuleNotFoundError(f"{module.__name__.partition('.')[2]} is not part of {PACKAGE}: {advice}")

        def lookup(name: str) -> type:
            if name.startswith("__"):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return _placeholder(name, advice)

        vars(module)["__getattr__"] = lookup


missing_modules = _MissingModules()
sys.meta_path.append(missing_modules)
