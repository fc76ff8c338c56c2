"""A trainer that keeps a replay buffer."""

from abc import abstractmethod
from contextlib import AbstractContextManager

from typing_extensions import Self

from ..memory_limits import check_fits_in_memory
from ..parallel.group import Group
from ..parallel.launcher import ranks_on_this_host
from ..replay.buffer import ReplayStorage
from ..replay.fitting import column_types, slot_bytes
from ..rollout.collector import RolloutConfig
from ..rollout.segment import HUGE
from .trainer import Trainer


class ReplayTrainer(Trainer):
    """Its buffer is made when it is first needed, and lasts from one call of `learn` to the next."""

    @property
    @abstractmethod
    def buffer_size(self) -> int:
        """The number of observations that the settings ask for, on this rank."""

    def rollout_config(self) -> RolloutConfig:
        config = self.config.checked
        return RolloutConfig(
            horizon=config.horizon,
            sequence_length=1,  # since a sampled sequence may start at any step, the memory is kept at each
            streams=config.streams(),
            bootstrap_time_limits=config.bootstrap_time_limits,
            needs_values=False,
        )

    def setup(self) -> None:
        super().setup()
        self.replay = None

    def without_environment(self) -> Self:
        twin = super().without_environment()
        twin.replay = None
        return twin

    def check_size(self, n_envs: int) -> None:
        super().check_size(n_envs)
        self._check_replay_fits(self._capacity(self.buffer_size), "lower buffer_size")

    def begin_learning(self, total_timesteps: float) -> None:
        super().begin_learning(total_timesteps)
        self.current_replay()

    def updating(self) -> AbstractContextManager[None]:
        return self.current_replay().undoing_failures()

    def drop_bad_steps(self, group: Group) -> str:
        """Those that would make every later attempt fail too."""
        dropped = sum(group.gather(self.current_replay().drop_absurd(HUGE)))
        return f"; {dropped:,} stored step(s) with numbers beyond {HUGE:.0e} left the replay buffer" if dropped else ""

    def current_replay(self) -> ReplayStorage:
        capacity = self._capacity(self.buffer_size)
        if self.replay is None:
            self.replay = self.new_replay(capacity)
        elif self.replay.capacity != capacity:
            self.replay = self.replay.resized(capacity)
        return self.replay

    def new_replay(self, size: int) -> ReplayStorage:
        return ReplayStorage(self._capacity(size), column_types(self.bound.network))

    def _capacity(self, size: int) -> int:
        """A buffer holds at least a few rollouts."""
        return max(size, 4 * (self.config.checked.horizon + 1) * self.n_envs)

    def _check_replay_fits(self, capacity: int, advice: str) -> None:
        slot = slot_bytes(self.bound.network)
        ranks = ranks_on_this_host()
        what = f"a replay buffer of {capacity:,} steps of {slot:,} bytes"
        if ranks > 1:
            what += f", on each of {ranks} ranks,"
        check_fits_in_memory(ranks * slot * capacity, what, advice)
