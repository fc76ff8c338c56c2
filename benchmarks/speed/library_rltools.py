"""RLtools' side of the comparison. It compiles C++ for each workload. Its networks are two ReLU layers of 64."""

from functools import partial
from types import SimpleNamespace

import gymnasium
import rltools
from environments import pendulum

_ENOUGH_STEPS = 2_000_000


def make(workload, seed):
    make_env = partial(pendulum, gymnasium)
    shared = {"enable_evaluation": False, "interface_name": workload.algorithm}
    if workload.algorithm == "sac":
        module = rltools.SAC(make_env, STEP_LIMIT=_ENOUGH_STEPS // 10, N_WARMUP_STEPS=workload.minibatch, **shared)
        return SimpleNamespace(state=module.State(seed), stride=1)
    module = rltools.PPO(
        make_env,
        TOTAL_STEP_LIMIT=_ENOUGH_STEPS,
        N_ENVIRONMENTS=workload.envs,
        ON_POLICY_RUNNER_STEPS_PER_ENV=workload.steps,
        N_EPOCHS=workload.epochs,
        BATCH_SIZE=workload.minibatch,
        EPISODE_STEP_LIMIT=200,
        **shared,
    )
    return SimpleNamespace(state=module.State(seed), stride=workload.envs * workload.steps)


def learn(model, steps):
    for _ in range(steps // model.stride):
        if model.state.step():
            raise RuntimeError("RLtools has used up its steps")


def agree(function):
    return function()
