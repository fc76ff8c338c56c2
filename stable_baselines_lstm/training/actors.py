"""One rank's side of an iteration: from its environments to sequences that are ready for the update."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..common.policies import ActorCriticPolicy
from ..network.agent import Agent
from ..parallel.group import Group
from ..rollout.advantages import discounted_so_far, value_targets
from ..rollout.collector import Collector, OnStep, Plan
from ..rollout.environments import Batch
from ..rollout.players import NetworkPlayer, Player, StepPlayer
from ..rollout.segment import Segment
from ..rollout.sequences import Sequences, cut
from . import statistics


class Prepared(NamedTuple):
    segment: Segment
    returns: np.ndarray  # [T, N, K], raw
    sequences: Sequences
    observations_counted: bool  # they have seeded the statistics already


class Actors:
    """The collector, and what else runs on from one rollout into the next."""

    def __init__(self, env: Any, batch: Batch, policy: ActorCriticPolicy, plan: Plan) -> None:
        self._agent = agent = policy._agent
        self._overridden = getattr(policy.step, "__func__", None) is not ActorCriticPolicy.step
        player: Player = NetworkPlayer(agent, batch.size)
        if self._overridden:
            state = policy.initial_state_for(batch.size)
            player = StepPlayer(policy, state, batch.observation_space, agent.network.distribution)
        self.collector = Collector(env, batch, player, plan)
        self._discounted = np.zeros((batch.size, len(plan.streams)))
        self._peer_states: dict[int, Any] = {}

    def collect(self, plan: Plan, rng: np.random.Generator, on_step: OnStep) -> Segment:
        self.collector.plan = plan
        if isinstance(self.collector.player, NetworkPlayer):
            self.collector.player.rng = rng
        return self.collector.collect(on_step)

    def prepare(self, segment: Segment, lam: float, peers: Sequence[Agent], group: Group) -> Prepared:
        """Collective. Brings the value statistics up to date, which the policy does not depend on."""
        agent, plan = self._agent, self.collector.plan
        unseeded, old_scale = statistics.are_unseeded(agent), agent.value_scale()
        if self._overridden and not unseeded:  # its `step` told us nothing of the distributions
            segment = self.collector.reevaluate(agent)
        if agent.network.architecture.normalize_values:
            discounted = discounted_so_far(segment, plan.streams, self._discounted)
            self._discounted = discounted[-1].copy()
            statistics.add_returns(agent, discounted, segment.valid, group)
        if seeding := statistics.observations_are_unseeded(agent):
            statistics.add_observations(agent, segment.observations, segment.valid, group)
        if unseeded:
            segment, old_scale = self.collector.reevaluate(agent), agent.value_scale()
        returns, values = value_targets(segment, plan.streams, lam), segment.values[:-1]
        sequences = cut(
            segment,
            plan.sequence_length,
            advantages=(returns - values) @ plan.streams.weights,
            returns=returns / agent.value_scale(),
            values=values / old_scale,
            peer_heads=self._peer_heads(segment, peers) if peers else None,
        )
        return Prepared(segment, returns, sequences, seeding)

    def state_dict(self) -> dict[str, Any]:
        peers = [self._peer_states[index] for index in sorted(self._peer_states)]
        return {"collector": self.collector.state_dict(), "discounted": self._discounted.copy(), "peers": peers}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        if self.collector.load_state_dict(None if state is None else state["collector"]) and state is not None:
            self._discounted, self._peer_states = state["discounted"], dict(enumerate(state["peers"]))

    def _peer_heads(self, segment: Segment, peers: Sequence[Agent]) -> np.ndarray:
        """[T, N, peers, head_size]: what each peer, on its own memory, makes of our episodes."""
        heads = np.empty((*segment.valid.shape, len(peers), segment.heads.shape[-1]), np.float32)
        for index, peer in enumerate(peers):
            state, empty = self._peer_states.get(index), peer.initial_state(heads.shape[1])
            state = state if state is not None and empty is not None and state.shape == empty.shape else empty
            steps = peer.retrace(segment.observations, segment.starts[:-1], segment.actions, segment.legal, state)
            for t, decision in enumerate(steps):
                heads[t, :, index], self._peer_states[index] = decision.head, decision.state
        return heads
