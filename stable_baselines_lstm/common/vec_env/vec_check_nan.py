"""Finding where a NaN or an infinity first appears."""

import warnings

import numpy as np

from ..._engine.aliases import Action, Observation
from ..._engine.trees import named_leaves
from .base_vec_env import StepResult, VecEnv, VecEnvWrapper

__all__ = ["VecCheckNan"]


class VecCheckNan(VecEnvWrapper):
    """Reports a NaN, and with `check_inf` an infinity, in actions, observations or rewards, and what led to it.

    The report is a ValueError if `raise_exception`. Otherwise it is a warning, and with `warn_once` the only one.
    """

    def __init__(
        self, venv: VecEnv, raise_exception: bool = False, warn_once: bool = True, check_inf: bool = True
    ) -> None:
        super().__init__(venv)
        self.raise_exception = raise_exception
        self.warn_once = warn_once
        self.check_inf = check_inf
        self._has_warned = False
        self._last_actions: Action = None
        self._last_observations: Observation = None

    def reset(self) -> Observation:
        self._last_observations = self.venv.reset()
        self._check({"observations": self._last_observations}, "reset()")
        return self._last_observations

    def step_async(self, actions: Action) -> None:
        self._check({"actions": actions}, "the agent, given the observations {}", self._last_observations)
        self._last_actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> StepResult:
        observations, rewards, _, infos = result = self.venv.step_wait()
        self._last_observations = observations
        values = {"observations": observations, "rewards": rewards}
        for index, info in enumerate(infos):
            if "terminal_observation" in info:
                values[f"infos[{index}]['terminal_observation']"] = info["terminal_observation"]
        self._check(values, "step(), given the actions {}", self._last_actions)
        return result

    def _check(self, values: dict[str, object], source: str, *given: object) -> None:
        if self._has_warned and self.warn_once and not self.raise_exception:
            return
        findings = [finding for name, value in values.items() for finding in self._findings(name, value)]
        if findings:
            message = f"{', '.join(findings)}; from {source.format(*given)}"
            if self.raise_exception:
                raise ValueError(message)
            self._has_warned = True
            warnings.warn(message, stacklevel=4)

    def _findings(self, name: str, value: object) -> list[str]:
        """The first bad element of each array in `value`."""
        findings = []
        for path, leaf in named_leaves(tuple(value) if isinstance(value, list) else value, name):
            array = np.asarray(leaf)
            if array.dtype.kind == "f" and (bad := ~np.isfinite(array) if self.check_inf else np.isnan(array)).any():
                position = np.argwhere(bad)[0].tolist()
                findings.append(f"{path}{position or ''} is {array[tuple(position)]}")
        return findings
