"""Files of each format, as the release that introduced it wrote them. Never write them again.

For a new format, add its files with `python -m tests.training.test_checkpoints_kept`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine.storage.archive import FORMAT_VERSION, read_archive
from stable_baselines_lstm.common.callbacks import EveryNTimesteps
from stable_baselines_lstm.common.vec_env import VecNormalize
from tests.learning import engine
from tests.training.tiny import BATCH, HORIZON, At, tiny, walks

DATA = Path(__file__).parent / "data"
CHECKPOINT = "checkpoint-0000-000000002.zip"
each_format = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def outputs_of(model, observations):
    state, outputs = model.initial_state, {"probabilities": [], "values": [], "states": []}
    for t, observation in enumerate(observations):
        starts = [t == 0, t % 3 == 0]
        outputs["probabilities"].append(model.policy_pi.proba_step(observation, state, starts))
        _, values, state, _ = model.policy_pi.step(observation, state, starts, deterministic=True)
        outputs["values"].append(values)
        outputs["states"].append(state)
    return outputs


def run(folder, *callbacks):
    counter = EveryNTimesteps(BATCH, lambda *_: True)
    return tiny(env=VecNormalize(walks())).learn(4 * BATCH, [counter, *callbacks], checkpoint_dir=folder), counter


@each_format
def test_a_kept_model_gives_the_outputs_that_it_gave(version):
    recorded = np.load(DATA / f"format-{version}" / "outputs.npz")
    model = PPO1.load(DATA / f"format-{version}" / "model.zip")
    for name, found in outputs_of(model, recorded["observations"]).items():
        np.testing.assert_allclose(found, recorded[name], rtol=1e-5, atol=1e-6)


@each_format
def test_a_kept_checkpoint_resumes(tmp_path, version):
    kept = read_archive(shutil.copy(DATA / f"format-{version}" / CHECKPOINT, tmp_path), "model")
    opening = {}

    def look(model):
        opening.update(parameters=model.get_parameters(), moment=engine.moment(model).copy())

    model, counter = run(tmp_path, At(0, look))
    moment = kept["training"]["adam"]["mean"] if version == 1 else kept["training"]["buffers"]["policy+value/adam/mean"]
    np.testing.assert_equal(opening, {"parameters": kept["parameters"], "moment": moment})
    assert (model.num_timesteps, counter.n_calls) == (4 * BATCH, 4 * HORIZON)
    assert model.get_vec_normalize_env().obs_rms.count == pytest.approx(4 * BATCH)
    replayed = [env.steps - 2 * HORIZON for env in model.env.venv.envs]
    assert all(0 < steps < HORIZON for steps in replayed)


def write_files():
    folder = DATA / f"format-{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    model, _ = run(folder, At(2 * BATCH + 1, lambda _: False))
    (folder / "checkpoint-0000-000000000.zip").unlink()
    model.save(folder / "model.zip")
    observations = np.random.default_rng(0).normal(size=(8, 2, 2)).astype(np.float32)
    np.savez(folder / "outputs.npz", observations=observations, **outputs_of(model, observations))


if __name__ == "__main__":
    write_files()
