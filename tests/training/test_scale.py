"""What must not grow. benchmarks/scaling.py measures the same at full size."""

import gc
import tracemalloc

import gymnasium
import numpy as np
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine.backends import compiled as backends
from stable_baselines_lstm._engine.training import watchdog
from stable_baselines_lstm.bench import Monitor
from stable_baselines_lstm.common.callbacks import BaseCallback
from stable_baselines_lstm.common.vec_env import VecNormalize
from tests.learning import engine
from tests.support.marks import with_thorough
from tests.training.tiny import ALGORITHMS, BATCH, names_in, tiny, walks


class Watch(BaseCallback):
    """Takes `measure()` as each of the given iterations opens."""

    def __init__(self, iterations, measure):
        super().__init__()
        self.iterations = iterations
        self.measure = measure
        self.taken = []

    def _on_rollout_start(self):
        if self.model.num_timesteps // BATCH in self.iterations:
            self.taken.append(self.measure())


def compilations():
    return backends.compilations


def references():
    """Those that containers hold. The allocator's count of blocks swings by hundreds, with its free lists."""
    gc.collect()
    held = gc.get_referents(*gc.get_objects())
    return len(held) + sum(len(one) for one in held if type(one) is dict and not gc.is_tracked(one))


@pytest.fixture
def _only_new_objects():
    """Spares each count the millions that TensorFlow and JAX have made."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("_only_new_objects")
@pytest.mark.parametrize("algorithm", with_thorough(ALGORITHMS, in_ci=["PPO1", "TRPO", "ACER", "ACKTR", "DQN", "SAC"]))
def test_no_iteration_leaves_an_object_behind_or_compiles_anew(tmp_path, monkeypatch, algorithm):
    monkeypatch.setattr(watchdog, "_LOOK_SECONDS", 1e6)  # it holds the frames that it saw last, with their locals
    # The counts of valid steps, and the ends of episodes, differ in every rollout.
    env = VecNormalize(walks(counts=lambda t: np.random.rand() < 0.8))
    # The first iteration only seeds the statistics, so TRPO's bound on them is compiled in the second.
    # ACER has a second, longer batch for the first rollout in which one environment meets two time limits.
    settled = {"TRPO": 2, "GAIL": 2, "ACER": 40}.get(algorithm, 1)
    # The collector needs a few passes to stop tracking nested tuples.
    memory = Watch((43, 44, 45, 115), references)
    compiled = Watch((settled, 115), compilations)
    tiny(algorithm, env).learn(116 * BATCH, [memory, compiled], checkpoint_dir=tmp_path, checkpoint_interval=0)
    assert memory.taken[-1] - memory.taken[-2] < 45  # the episodes under way vary by some 20
    assert compiled.taken[0] == compiled.taken[1]
    assert len([name for name in names_in(tmp_path) if not name.startswith("replay-")]) == 2
    assert len(names_in(tmp_path)) < 12


def test_further_calls_and_models_compile_nothing():
    model = tiny().learn(BATCH)
    before = compilations()
    model.learn(BATCH)
    tiny(optim_stepsize=0.1, clip_param=0.3, seed=1).learn(BATCH)
    assert compilations() == before


def test_a_checkpoint_does_not_grow_with_the_episodes_played(tmp_path):
    def size_after(episodes):
        env = walks(wrap=lambda env: Monitor(env, None))
        env.reset()
        while len(env.envs[0].get_episode_rewards()) < episodes:
            env.step([0, 0])
        tiny(env=env).learn(0, checkpoint_dir=tmp_path / str(episodes))
        return max((tmp_path / str(episodes)).iterdir()).stat().st_size

    assert size_after(600) < size_after(200) + 1000


def test_a_rollouts_memory_is_linear_in_its_length():
    def peak(horizon):
        model = tiny(timesteps_per_actorbatch=horizon)
        tracemalloc.start()
        try:
            engine.rollouts(model)  # with no update, whose memory tracemalloc cannot see
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(16)
    assert peak(2000) < 4.4 * peak(500)


def test_images_stay_bytes_up_to_the_update():
    space = gymnasium.spaces.Box(0, 255, (36, 36, 1), np.uint8)
    env = gymnasium.wrappers.TransformObservation(walks().envs[0], lambda _: space.sample(), space)
    model = PPO1("CnnLstmPolicy", env, timesteps_per_actorbatch=4, policy_kwargs={"n_lstm": 4})
    stored = [
        *engine.rollouts(model)[0].observations.values(),
        *model._trainer.collector.segment.observations.values(),
    ]
    assert [array.dtype for array in stored] == [np.uint8, np.uint8]
