"""Refusing, when a model is made, what would not fit in the machine's memory later."""

import math

from ..memory_limits import check_fits_in_memory
from ..network.definition import Network
from ..parallel.launcher import ranks_on_this_host
from ..parameters import Role
from ..rollout.collector import RolloutConfig

_OTHER_NUMBERS_OF_A_STEP = 12  # the action, the reward, the value, the advantage, and flags


def check_rollout_fits(network: Network, rollout: RolloutConfig, n_envs: int, setting: str) -> None:
    """A rollout is held twice: as it is collected, and as it is cut into sequences."""
    needed = 2 * _bytes_of_a_step(network, rollout) * rollout.horizon * n_envs
    what = f"a rollout of {rollout.horizon:,} steps of {n_envs:,} environment(s)"
    check_fits_in_memory(needed, what, f"lower {setting}, or their number")


def check_gradient_fits(network: Network, rollout: RolloutConfig, steps: int, setting: str) -> None:
    """A gradient keeps the output of every layer, and at least as much again for its way back."""
    kernels = [entry for entry in network.layout.entries if len(entry.shape) > 1 and entry.role < Role.STATISTIC]
    activation_bytes = 4 * sum(entry.shape[-1] for entry in kernels)
    needed = ranks_on_this_host() * steps * 2 * (_bytes_of_a_step(network, rollout) + activation_bytes)
    check_fits_in_memory(needed, f"a gradient over {steps:,} steps", f"lower {setting}")


def _bytes_of_a_step(network: Network, rollout: RolloutConfig) -> int:
    observation = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in network.leaves)
    numbers = network.distribution.head_size + network.state_size / rollout.sequence_length + _OTHER_NUMBERS_OF_A_STEP
    return observation + int(4 * numbers)
