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
LATER_ALGORITHMS = ("GAIL", "DQN", "SAC", "DDPG")  # which format 1 did not have
each_format = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def outputs_of(model, observations):
    state = model.initial_state
    outputs = {"probabilities": [], "values": [], "states": []}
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
    # Formats 1 and 2 lack what each replayed step is compared with.
    assert all(0 < steps < HORIZON if version > 2 else steps == 0 for steps in replayed)


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
@pytest.mark.parametrize("algorithm", LATER_ALGORITHMS)
def test_kept_files_of_gail_and_the_off_policy_algorithms_play_and_resume_with_their_buffers(
    tmp_path, version, algorithm
):
    folder = shutil.copytree(DATA / f"format-{version}" / algorithm, tmp_path / "kept")
    model = type(tiny(algorithm)).load(folder / "model.zip")
    recorded = np.load(folder / "outputs.npz")
    np.testing.assert_allclose(np.ravel(model.proba_step(recorded["observations"])), recorded["outputs"], 1e-5, 1e-6)
    resumed = tiny(algorithm).learn(BATCH, checkpoint_dir=folder)
    np.testing.assert_equal(resumed.get_parameters(), model.get_parameters())
    if algorithm == "GAIL":
        assert model.expert_dataset.num_transition == 40
    else:
        model.load_replay_buffer(folder / "buffer.zip")
        for buffer in (model.replay_buffer, resumed.replay_buffer):
            np.testing.assert_array_equal([step[2] for step in buffer.storage], recorded["rewards"])


def write_later_files(folder, observations):
    for algorithm in LATER_ALGORITHMS:
        own = folder / algorithm
        more = {}
        (model := tiny(algorithm).learn(BATCH, checkpoint_dir=own)).save(own / "model.zip")
        (own / "checkpoint-0000-000000000.zip").unlink()
        if algorithm != "GAIL":
            model.save_replay_buffer(own / "buffer.zip")
            more["rewards"] = [step[2] for step in model.replay_buffer.storage]
        np.savez(
            own / "outputs.npz", observations=observations, outputs=np.ravel(model.proba_step(observations)), **more
        )


def write_files():
    folder = DATA / f"format-{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    model, _ = run(folder, At(2 * BATCH + 1, lambda _: False))
    (folder / "checkpoint-0000-000000000.zip").unlink()
    model.save(folder / "model.zip")
    observations = np.random.default_rng(0).normal(size=(8, 2, 2)).astype(np.float32)
    np.savez(folder / "outputs.npz", observations=observations, **outputs_of(model, observations))
    write_later_files(folder, observations[0])


if __name__ == "__main__":
    write_files()
