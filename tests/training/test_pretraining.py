import numpy as np
import pytest

from stable_baselines_lstm import PPO1, NonFiniteError
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj
from stable_baselines_lstm.tasks import Cue
from tests.dropin.tiny import STEPS, same_parameters, tiny
from tests.support.mpi import ROOT

CARTPOLE = ROOT / "tests" / "data" / "reference" / "expert_cartpole.npz"


class Expert:
    """Names the cue that it saw last, on every step."""

    cue = 0

    def __call__(self, observation):
        self.cue = int(observation.argmax()) if observation[:2].any() else self.cue
        return self.cue


def demonstrations(length=6):
    return generate_expert_traj(Expert(), env=Cue(length), n_episodes=40)


def dataset(recording, **options):
    return ExpertDataset(traj_data=recording, batch_size=STEPS, verbose=0, **options)


@pytest.mark.parametrize("length", [6, 36], ids=["within a sequence", "across three sequences"])
def test_a_recurrent_policy_learns_the_experts_memory_and_can_then_train(length):
    model = tiny(env=Cue(length), seed=None)
    data = dataset(demonstrations(length))
    for _ in range(10):
        if (score := evaluate_policy(model.pretrain(data, 5, learning_rate=1e-2), Cue(length), 20)[0]) == 1:
            break
    assert score == 1
    assert model.learn(STEPS).num_timesteps == STEPS


def test_upstreams_recording_pretrains_a_feed_forward_policy_and_reports(capsys):
    data = ExpertDataset(CARTPOLE, batch_size=64, verbose=0)
    model = PPO1("MlpPolicy", "CartPole-v1", verbose=1)

    def likelihood():
        return model.action_probability(data.observations, actions=data.actions, logp=True).mean()

    before = likelihood()
    model.pretrain(data, n_epochs=40, learning_rate=1e-3, val_interval=20)
    assert likelihood() > before
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == ["Epoch 20 of 40", "Epoch 40 of 40"]


def test_continuous_actions_are_imitated():
    recording = generate_expert_traj(lambda observation: observation[:1], env="Pendulum-v1", n_episodes=3)
    model = PPO1("MlpPolicy", "Pendulum-v1").pretrain(dataset(recording), n_epochs=40, learning_rate=3e-3)
    error = model.predict(recording["obs"], deterministic=True)[0] - recording["actions"]
    assert np.mean(error**2) < 0.1 * recording["actions"].var()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"obs": lambda obs: obs[:, :2]}, {}, r"observations have shape \(2,\); expected those of Box"),
        ({"actions": lambda actions: actions + 2}, {}, r"expected one in Discrete\(2\)"),
        ({"actions": lambda actions: np.tile(actions, 2)}, {}, r"actions have shape \(2,\)"),
        ({"obs": lambda obs: obs * np.nan}, {}, "nan|NaN|finite"),
        ({}, {"n_epochs": 0}, "n_epochs is 0"),
        ({}, {"adam_epsilon": 0}, "adam_epsilon is 0"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(change, options, message):
    model = tiny()
    recording = demonstrations()
    before = model.get_parameters()
    with pytest.raises((ValueError, NonFiniteError), match=message):
        model.pretrain(dataset(recording | {key: spoil(recording[key]) for key, spoil in change.items()}), **options)
    assert same_parameters(model.get_parameters(), before)


def test_a_path_is_no_dataset():
    with pytest.raises(TypeError, match=r"expected a gail\.ExpertDataset"):
        tiny().pretrain("expert.npz")


def test_a_clone_does_not_copy_its_previous_action():
    """The expert's action follows a noisy reading, and changes so seldom that the last action predicts it better."""
    rng = np.random.default_rng(0)
    actions = np.arange(2000) // 50 % 2
    readings = (2 * actions[:, None] - 1 + rng.normal(size=(2000, 1))) * [1, 0, 0]
    steps = {"obs": readings, "actions": actions[:, None], "episode_starts": np.arange(2000) % 200 == 0}
    dataset = ExpertDataset(traj_data=steps | {"episode_returns": [0] * 10}, verbose=0)
    network = {"n_lstm": 4, "layers": [], "previous_action": True}
    model = PPO1("MlpLstmPolicy", Cue(), policy_kwargs=network, seed=0).pretrain(dataset, 30, 1e-2)
    _, state = model.predict(np.zeros(3))
    after_each = np.repeat(state, 2, axis=0)
    after_each[:, -2:] = np.eye(2)
    probabilities = model.action_probability(np.zeros((2, 3)), after_each)
    assert abs(probabilities[0, 0] - probabilities[1, 0]) < 0.2
