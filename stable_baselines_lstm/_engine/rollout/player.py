"""A model's `predict` on a `PlayEnvs`, shown what it was shown in training whatever the environment's wrappers are."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ..alias import PACKAGE
from ..aliases import Action, Agent, Observation, Tree
from ..envs.batch import Masks
from ..network.action_masks import ALL_LEGAL
from ..network.leaves import unflatten
from ..network.normalization import Normalization
from ..network.transform import FrameAges, InputTransform
from ..trees import detached, rows_of
from .playing import Played


class Player:
    """Keeps the state of `predict`, and passes it only the arguments that have something to say.

    `model` is one of ours, or anything else with a `predict`, which gets the environment's output as it is.
    With `key`, it is shown only that entry of a Dict.
    """

    def __init__(self, model: Agent, envs: Played, key: str | None = None, **options: Any) -> None:
        if not hasattr(model, "predict"):
            raise TypeError(f"expected a model, or anything with a predict method, got {model!r}")
        self._model = model
        self._envs = envs
        self._key = key
        self._options = options
        self._ages = FrameAges()
        policy = getattr(model, "policy_pi", None)
        self._transform: InputTransform | None = None if policy is None else policy.bound_network.transform
        self.state: Any = None
        if getattr(model, "initial_state", None) is not None and policy is not None:
            self.state = policy.initial_state_for(envs.environments.size)
        self._is_unbatched = envs.is_single and self.state is None  # a hand-written `predict` may know no batches

    @property
    def has_independent_rows(self) -> bool:
        """Whether one row's action depends on nothing but that row's own past."""
        if self._transform is None or not self._options.get("deterministic"):
            return False
        is_plain = type(self._model).predict.__module__.startswith(f"{PACKAGE}.") and "predict" not in vars(self._model)
        return is_plain and not self._model.policy_pi._overrides_step and self._transform.normalization.frames == 1

    def playing(self) -> AbstractContextManager[None]:
        """Meanwhile a VecNormalize learns nothing, and has the model's statistics."""
        normalizers = self._envs.environments.normalizers
        if normalizers is None:
            return nullcontext()
        is_known = self._transform is not None and self._transform.is_known
        return normalizers.evaluating(self._transform.normalization if is_known else Normalization())  # type: ignore[union-attr]

    def act(self, observations: Observation, starts: np.ndarray, action_masks: Masks | None) -> Action:
        options = self._options | ({} if self.state is None else {"mask": starts})
        if getattr(self._model, "takes_previous_reward", False):
            options["previous_reward"] = self._previous_rewards()
        if action_masks is not None:
            options["action_masks"] = action_masks[0] if self._is_unbatched else action_masks
        elif self._transform is not None and self._transform.needs_masks:
            options["action_masks"] = ALL_LEGAL
        shown = self._shown(observations, starts)
        actions, self.state = self._model.predict(
            rows_of(shown, 0) if self._is_unbatched else shown, state=self.state, **options
        )
        return [actions] if self._is_unbatched else actions

    def note_actions(self, actions: Action) -> None:
        """Tell one of our models that these were taken in place of its own."""
        if self.state is not None:
            bound = self._model.policy_pi.bound_network
            bound.note_actions(self.state, bound.network.distribution.from_space(actions))

    def state_dict(self) -> Tree:
        return detached({"state": self.state, "ages": vars(self._ages)})

    def load_state_dict(self, state: Tree) -> None:
        self.state = state["state"]
        vars(self._ages).update(state["ages"])

    def _previous_rewards(self) -> np.ndarray:
        """A model that does not know their scale gets what the wrappers give."""
        transform = self._transform
        if transform is None or not transform.is_known:
            return self._envs.shown_rewards
        if transform.normalization.rewards is None and transform.network.architecture.format_2_inputs:
            return self._envs.shown_rewards
        return transform.normalization.normalize_rewards(self._envs.rewards)

    def _shown(self, observations: Observation, starts: np.ndarray) -> Observation:
        transform = self._transform
        normalizers = self._envs.environments.normalizers
        is_wrapped = normalizers is not None and normalizers.normalize_observations
        raw = self._envs.raw(observations)
        if self._key is not None:
            observations = observations[self._key]
            raw = None if raw is None else raw[self._key]
        if transform is None or (is_wrapped and not transform.is_known):
            return observations
        normalization = transform.normalization
        if is_wrapped and (raw is None or normalization.is_opaque):
            if normalizers.fit(normalization):
                return observations
            raise ValueError(
                "a wrapper changes what this environment's VecNormalize gives, and the model was not trained under "
                "such a VecNormalize; wrap the environment as in training"
            )
        if not normalization.observations:
            return raw
        network = transform.network
        leaves = [leaf for leaf in network.leaves if leaf.is_in(raw)]
        rows = {leaf.name: leaf.array_in(raw) for leaf in leaves}
        rows = network.blank_inputs(len(starts)).observations | rows  # type: ignore[operator]
        ages = self._ages.advance(rows, starts, normalization)
        return unflatten(network.architecture.observation_space, transform.normalize(rows, ages))
