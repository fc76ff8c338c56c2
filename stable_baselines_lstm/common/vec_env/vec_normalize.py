"""Observations and rewards on a common scale."""

import copy
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from ..._compat.files import read_upstream_moments, read_upstream_vec_normalize
from ..._engine.aliases import Env, Nest, Observation
from ..._engine.envs.normalizers import Normalizer, RawObservations, WholeRollout, normalizers_in, raw_source
from ..._engine.network.leaves import ACTION_MASK, PREVIOUS_REWARD, Leaf, unflatten
from ..._engine.network.normalization import Normalization, Rows, Standardizer, clipped
from ..._engine.network.transform import AGE
from ..._engine.parallel.group import Group
from ..._engine.rollout.advantages import scan_backward
from ..._engine.storage.archive import is_archive, read_archive, write_archive
from ..._engine.storage.errors import UnreadableFileError
from ..._engine.storage.reading import PathOrFile, name_of
from ..._engine.trees import detached, mapped, with_paths
from ..running_mean_std import RunningMeanStd
from ._nest import fits, map_space
from ._statistics import by_name, centre_prior, new_statistics, restore, take_in, take_in_steps, to_tree, usable
from .base_vec_env import State, StepResult, VecEnv, VecEnvWrapper

__all__ = ["VecNormalize", "sync_envs_normalization", "unwrap_vec_normalize"]

_SETTINGS = ("training", "norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")
_STATISTICS = ("obs_rms", "ret_rms")
_OUTWEIGHS_ANY_RUN = 1e15  # as a count of observations


class VecNormalize(VecEnvWrapper, Normalizer):
    """Standardises observations, and divides rewards by the spread of the return discounted by `gamma`.

    The running statistics `obs_rms` and `ret_rms` change only while `training`, and never from a NaN or an infinity,
    which pass through unclipped. In a Dict or Tuple observation each Box but an "action_mask" is standardised, and
    `obs_rms` is nested alike. Under MPI, `learn` pools the statistics of all ranks after each rollout.
    """

    def __init__(
        self,
        venv: VecEnv,
        training: bool = True,
        norm_obs: bool = True,
        norm_reward: bool = True,
        clip_obs: float = 10.0,
        clip_reward: float = 10.0,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
    ) -> None:
        self.training = training
        self.norm_obs = norm_obs
        self.norm_reward = norm_reward
        self.clip_obs = clip_obs
        self.clip_reward = clip_reward
        self.gamma = gamma
        self.epsilon = epsilon
        self._wrap(venv)

    def _wrap(self, venv: VecEnv) -> None:
        VecEnvWrapper.__init__(self, venv)
        self.obs_rms: Nest = new_statistics(self.observation_space)
        self.ret_rms = RunningMeanStd()
        self._forget_recent()
        self.ret = np.zeros(self.num_envs)
        self.old_obs: Observation = None
        self.old_rews: Any = None
        self._raw_finals: dict[int, Observation] = {}
        self._shown: Observation = None
        self._untaken_rewards = np.zeros(self.num_envs)
        self._scaled_rewards: np.ndarray | None = None
        if self.norm_obs:
            self.observation_space = map_space(self._standardized_space, self.observation_space)

    def _standardized_space(self, space: spaces.Space) -> spaces.Space:
        """Models store what an integer space yields as integers. Other spaces stay, as saved models expect them."""
        if isinstance(space, spaces.Box) and not np.issubdtype(space.dtype, np.floating):
            return spaces.Box(-self.clip_obs, self.clip_obs, space.shape, np.float32)
        return space

    def reset(self) -> Observation:
        self.old_obs = self.venv.reset()
        self.ret = np.zeros(self.num_envs)
        if self.training:
            take_in(self.ret_rms, self._recent_returns, self.ret)
        self._raw_finals = {}
        return self._show()

    def step_wait(self) -> StepResult:
        self.old_obs, self.old_rews, dones, infos = self.venv.step_wait()
        if self.training:
            mapped(_take_observations, self.obs_rms, self._recent_observations, self.old_obs)
            returns = self.ret * self.gamma + self.old_rews
            take_in(self.ret_rms, self._recent_returns, returns)
            self.ret = np.where(usable(returns), returns, 0.0)
        space = self.observation_space
        self._raw_finals = {}
        for index, done in enumerate(dones):
            if done:
                self.ret[index] = 0
                if "terminal_observation" in (info := infos[index]) and fits(space, info["terminal_observation"]):
                    self._raw_finals[index] = info["terminal_observation"]
                    info["terminal_observation"] = self.normalize_obs(info["terminal_observation"])
        self._untaken_rewards = self._untaken_rewards + self.old_rews
        # Not by a subclass's method, whose rewards then count as changed.
        self._scaled_rewards = VecNormalize.normalize_reward(self, self.old_rews)
        return self._show(), self.normalize_reward(self.old_rews), dones, infos

    def _show(self) -> Observation:
        observations = self.normalize_obs(self.old_obs)
        self._shown = detached(observations) if self.norm_obs else None
        return observations

    def normalize_obs(self, obs: Observation) -> Observation:
        """Standardise an observation, or a batch, by the present statistics, which do not change."""
        return mapped(self._standardized, self.obs_rms, obs) if self.norm_obs else obs

    def normalize_reward(self, reward: np.ndarray) -> np.ndarray:
        """Scale rewards by the present statistics, which do not change."""
        if not self.norm_reward:
            return reward
        return clipped(np.divide(reward, math.sqrt(self.ret_rms.var + self.epsilon)), self.clip_reward)

    def _standardized(self, moments: RunningMeanStd | None, values: np.ndarray) -> Any:
        if moments is None:
            return values
        return clipped((values - moments.mean) / np.sqrt(moments.var + self.epsilon), self.clip_obs)

    def get_original_obs(self) -> Observation:
        """The latest observations, as the environments gave them."""
        if self.old_obs is None:
            raise RuntimeError("there are no observations yet; call reset() first")
        return detached(self.old_obs)

    def get_original_reward(self) -> np.ndarray:
        """The latest rewards, as the environments gave them."""
        if self.old_rews is None:
            raise RuntimeError("there are no rewards yet; call step() first")
        return np.array(self.old_rews)

    # Files

    def save(self, save_path: PathOrFile) -> None:
        """Write the settings and statistics, atomically, for `load`. The file is not a pickle."""
        settings = {name: getattr(self, name) for name in _SETTINGS}
        write_archive(save_path, "vec_normalize", {"settings": settings, "statistics": self.statistics_state()})

    @staticmethod
    def load(load_path: PathOrFile, venv: VecEnv) -> "VecNormalize":
        """Wrap `venv` as in a file that `save` wrote, here or in Stable Baselines. No code in the file runs."""
        if is_archive(load_path):
            saved = read_archive(load_path, "vec_normalize")
            settings = saved.get("settings")
            statistics = _checked(saved.get("statistics"), load_path)
            if not isinstance(settings, dict) or set(settings) != set(_SETTINGS):
                raise UnreadableFileError(f"cannot read {name_of(load_path)}: it lacks the settings {_SETTINGS}")
        else:
            saved = read_upstream_vec_normalize(load_path)
            settings, statistics = ({name: saved[name] for name in names} for names in (_SETTINGS, _STATISTICS))
        normalizer = VecNormalize(venv, **settings)
        normalizer.load_statistics_state(statistics)
        return normalizer

    def save_running_average(self, path: str | os.PathLike[str]) -> None:
        """Write the statistics alone, as obs_rms.pkl and ret_rms.pkl in the folder `path`. Prefer `save`."""
        for name in _STATISTICS:
            statistics = to_tree(by_name(getattr(self, name), name))
            write_archive(os.path.join(path, f"{name}.pkl"), "running_average", statistics)

    def load_running_average(self, path: str | os.PathLike[str]) -> None:
        """Read the folder that `save_running_average` wrote, here or in Stable Baselines."""
        statistics: State = {}
        for name in _STATISTICS:
            file = os.path.join(path, f"{name}.pkl")
            if is_archive(file):
                statistics |= _checked(read_archive(file, "running_average"), file)
            else:
                statistics[name] = read_upstream_moments(file)
        self.load_statistics_state(statistics)

    def __getstate__(self) -> State:
        """A pickle leaves out the environments; `set_venv` supplies new ones."""
        return {name: value for name, value in vars(self).items() if name not in ("venv", "ret", "metadata")}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state, venv=None)

    def set_venv(self, venv: VecEnv) -> None:
        """Give an unpickled VecNormalize the environments to wrap."""
        if self.venv is not None:
            raise ValueError("this VecNormalize already wraps a VecEnv; set_venv is for one that was just unpickled")
        before = dict(vars(self))
        statistics = self.statistics_state()
        try:
            self._wrap(venv)
            self.load_statistics_state(statistics)
        except ValueError:
            vars(self).update(before)
            raise

    # Hooks of the training loop

    def statistics_state(self) -> State:
        """Internal. A copy of the statistics."""
        return to_tree(_named(self.obs_rms, self.ret_rms))

    def load_statistics_state(self, tree: State) -> None:
        """Internal. Replace the statistics, and forget what was waiting to be pooled."""
        if self.obs_rms is None:  # Stable Baselines kept statistics even of Discrete observations
            tree = {name: saved for name, saved in tree.items() if name != "obs_rms"}
        if (mask := tree.get(f"obs_rms[{ACTION_MASK!r}]")) is not None:
            self._standardize_mask(np.shape(mask["mean"]))
        restore(_named(self.obs_rms, self.ret_rms), tree)
        self._forget_recent()

    def pool(self, group: Group) -> None:
        """Internal, and collective. All ranks get rank 0's statistics plus what the others added since last time."""
        if group.size > 1:
            recent = _named(self._recent_observations, self._recent_returns)
            first, *others = group.gather(to_tree(recent) if group.rank else self.statistics_state())
            self.load_statistics_state(first)
            for name, moments in _named(self.obs_rms, self.ret_rms).items():
                for added in others:
                    moments.merge(**added[name])

    @property
    def normalized_frames(self) -> int:
        """Internal."""
        return int(self.norm_obs and bool(self._statistics_by_leaf()))

    def raw_observations(self) -> RawObservations | None:
        """Internal."""
        return None if self._is_opaque() else RawObservations(self.old_obs, self._raw_finals, self._shown)

    def take_whole(self, steps: WholeRollout) -> tuple[Rows, np.ndarray]:
        """Internal."""
        finals = dict(steps.finals)
        times = steps.ended.nonzero()[0]
        recent = self._recent_by_leaf()
        for name, moments in self._statistics_by_leaf().items():
            mean, var = moments.mean, moments.var
            if self.training:
                mean, var = (x[times] for x in take_in_steps(moments, recent[name], steps.observations[name]))
            if self.norm_obs:
                finals[name] = clipped((finals[name] - mean) / np.sqrt(var + self.epsilon), self.clip_obs)
        variances = self._take_returns(steps) if self.training else self.ret_rms.var
        self.ret[steps.ended[-1] if self.training else steps.ended.any(0)] = 0
        self.old_obs = unflatten(self.observation_space, {name: x[-1].copy() for name, x in steps.observations.items()})
        self.old_rews = steps.rewards[-1].copy()
        self._raw_finals = {}
        self._show()
        if not self.norm_reward:
            return finals, steps.rewards
        return finals, clipped(steps.rewards / np.sqrt(variances + self.epsilon), self.clip_reward)

    def _take_returns(self, steps: WholeRollout) -> np.ndarray:
        """Returns their variances [T, 1] after each step."""
        terms = steps.rewards.astype(np.float64)
        terms[0] += self.gamma * self.ret
        factors = self.gamma * ~np.roll(steps.ended, 1, axis=0)
        returns = scan_backward(terms[::-1], factors[::-1])[::-1]
        self.ret = np.where(usable(returns[-1]), returns[-1], 0.0)
        return take_in_steps(self.ret_rms, self._recent_returns, returns)[1][:, None]

    def take_rewards(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Internal."""
        taken = None if self._scaled_rewards is None else (self._untaken_rewards, self._scaled_rewards)
        self._untaken_rewards = np.zeros(self.num_envs)
        self._scaled_rewards = None
        return taken

    def normalization(self) -> Normalization:
        """Internal."""

        def frozen(moments: RunningMeanStd, clip: float) -> Standardizer:
            return Standardizer(np.array(moments.mean), np.array(moments.var), float(moments.count), self.epsilon, clip)

        statistics = self._statistics_by_leaf() if self.norm_obs else {}
        return Normalization(
            observations={name: frozen(moments, self.clip_obs) for name, moments in statistics.items()},
            rewards=frozen(self.ret_rms, self.clip_reward) if self.norm_reward else None,
            is_opaque=self._is_opaque(),
        )

    def adopt(self, normalization: Normalization) -> None:
        """Internal."""
        self._take_observation_statistics(normalization)
        if normalization.rewards is not None:
            _overwrite(self.ret_rms, normalization.rewards)
            self.clip_reward = normalization.rewards.clip
        self._forget_recent()

    @contextmanager
    def evaluating(self, normalization: Normalization | None) -> Iterator[None]:
        """Internal."""
        names = ("training", "obs_rms", "clip_obs", "epsilon", "_recent_observations")
        before = {name: getattr(self, name) for name in names}
        self.training = False
        if normalization is not None:
            self.obs_rms = copy.deepcopy(self.obs_rms)
            self._take_observation_statistics(normalization)
        try:
            yield
        finally:
            vars(self).update(before)

    def hold_statistics(self, frames: Rows, group: Group) -> None:
        """Internal. Of a stack of frames, the newest counts."""
        if not self.training:
            return
        recent = self._recent_by_leaf()
        for name, moments in self._statistics_by_leaf().items():
            if name in frames:
                if moments.count < 1:  # the prior would pass for variation, for good
                    moments.count = 0.0
                newest = frames[name][..., -np.shape(moments.mean)[-1] :] if np.ndim(moments.mean) else frames[name]
                take_in(moments, recent[name], newest)
        if PREVIOUS_REWARD in frames:  # the policy is shown scaled rewards too
            take_in(self.ret_rms, self._recent_returns, self._returns_so_far(frames))
        self.pool(group)
        if PREVIOUS_REWARD in frames:
            self.ret_rms.count = _OUTWEIGHS_ANY_RUN
        for moments in self._statistics_by_leaf().values():
            if moments.count >= 1:
                # What has not varied keeps its own scale, or its first change would leave only a sign.
                moments.var = np.where(moments.var > self.epsilon, moments.var, 1.0)
                moments.count = _OUTWEIGHS_ANY_RUN

    def _returns_so_far(self, steps: Rows) -> np.ndarray:
        returns = [0.0]
        for reward, age in zip(steps[PREVIOUS_REWARD].ravel().tolist(), steps[AGE].tolist(), strict=True):
            returns.append(returns[-1] * self.gamma + reward if age else 0.0)
        return np.array(returns)

    def _is_opaque(self) -> bool:
        """Whether its statistics tell only a part of what is done to observations."""
        is_overridden = type(self).normalize_obs is not VecNormalize.normalize_obs
        return is_overridden or raw_source(self.venv) is not None

    def _statistics_by_leaf(self) -> dict[str, RunningMeanStd]:
        return {Leaf(path, None).name: moments for path, moments in with_paths(self.obs_rms) if moments is not None}

    def _recent_by_leaf(self) -> dict[str, RunningMeanStd]:
        return {Leaf(path, None).name: moments for path, moments in with_paths(self._recent_observations)}

    def _take_observation_statistics(self, normalization: Normalization) -> None:
        if (mask := normalization.observations.get(f"observation/{ACTION_MASK}")) is not None:
            self._standardize_mask(np.shape(mask.mean))
        for name, moments in self._statistics_by_leaf().items():
            if (saved := normalization.observations.get(name)) is not None:
                _overwrite(moments, saved)
                self.clip_obs = saved.clip
                self.epsilon = saved.epsilon

    def _standardize_mask(self, shape: tuple[int, ...]) -> None:
        """Files of formats 1 and 2 have statistics of the mask, and their agents expect them."""
        if isinstance(self.obs_rms, dict) and self.obs_rms.get(ACTION_MASK, True) is None:
            self.obs_rms[ACTION_MASK] = RunningMeanStd(shape=shape)

    def state_dict(self) -> State:
        own = {"statistics": self.statistics_state(), "returns": self.ret.copy()}
        return {"vec_normalize": own, "venv": self.venv.state_dict()}

    def load_state_dict(self, state: State | None) -> bool:
        state = state or {}
        restored = self.venv.load_state_dict(state.get("venv"))
        if (own := state.get("vec_normalize")) is None:
            return False
        self.load_statistics_state(own["statistics"])
        if own["returns"].shape != self.ret.shape:
            return False
        self.ret = own["returns"].copy()
        return restored

    def _forget_recent(self) -> None:
        self._recent_observations = mapped(
            lambda moments: moments and RunningMeanStd(0, np.shape(moments.mean)), self.obs_rms
        )
        self._recent_returns = RunningMeanStd(0)


def _named(observations: Observation, returns: RunningMeanStd) -> dict[str, RunningMeanStd]:
    return {**by_name(observations, "obs_rms"), "ret_rms": returns}


def _take_observations(total: RunningMeanStd | None, recent: RunningMeanStd, batch: Nest) -> None:
    centre_prior(total, batch)
    take_in(total, recent, batch)


def _overwrite(moments: RunningMeanStd, saved: Standardizer) -> None:
    moments.mean = np.array(saved.mean)
    moments.var = np.array(saved.var)
    moments.count = saved.count


def _checked(statistics: Nest, source: PathOrFile) -> State:
    def is_moments(saved: object) -> bool:
        match saved:
            case {"mean": np.ndarray() as mean, "var": np.ndarray() as var, "count": float()}:
                return mean.shape == var.shape and mean.dtype.kind == var.dtype.kind == "f"
        return False

    if not (isinstance(statistics, dict) and all(map(is_moments, statistics.values()))):
        raise UnreadableFileError(f"cannot read {name_of(source)}: its statistics lack a mean, a variance or a count")
    return statistics


def _normalizers(env: Env) -> list[VecNormalize]:
    return cast(list[VecNormalize], normalizers_in(env))


def unwrap_vec_normalize(env: Env) -> VecNormalize | None:
    """The outermost VecNormalize among the wrappers of `env`, if there is one."""
    return next(iter(_normalizers(env)), None)


def sync_envs_normalization(env: Env, eval_env: Env) -> None:
    """Copy the statistics of each VecNormalize around `env` to its counterpart around `eval_env`."""
    sources = _normalizers(env)
    targets = _normalizers(eval_env)
    if len(targets) < len(sources):
        raise ValueError("env is wrapped in a VecNormalize that eval_env lacks, so there is nowhere to copy to")
    for source, target in zip(sources, targets, strict=False):
        if target is not source:
            target.obs_rms, target.ret_rms = copy.deepcopy((source.obs_rms, source.ret_rms))
