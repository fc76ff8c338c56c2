"""DQN, SAC, TD3 and DDPG as models. tests/training and tests/parallel give them every algorithm's faults."""

import copy
import io
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import DDPG, DQN, PPO1, SAC, TD3
from stable_baselines_lstm.common import policies
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.noise import ActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines_lstm.gail import ExpertDataset
from stable_baselines_lstm.sac.policies import FeedForwardPolicy
from stable_baselines_lstm.tasks import Cue
from tests.export.runtimes import PATHS, exported
from tests.learning import engine
from tests.learning.support import Noise, jitter, log_of
from tests.memory.test_kinds import KINDS
from tests.replay.support import Counting, collecting, everything
from tests.training.tiny import BATCH, fingerprint, tiny, walks

FOUR = ["DQN", "SAC", "TD3", "DDPG"]
BOX = spaces.Box(np.float32([-2, 0]), np.float32([2, 1]))


def cue_for(algorithm):
    if algorithm is DQN:
        return Cue(4)
    return gymnasium.wrappers.TransformAction(Cue(4), lambda action: int(action[0] > 0), spaces.Box(-1, 1, (1,)))


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (DQN, {"learning_rate": 3e-3, "target_network_update_freq": 100, "exploration_fraction": 0.5}),
        (SAC, {"learning_rate": 3e-3, "ent_coef": 0.02, "tau": 0.05}),
        (TD3, {"learning_rate": 3e-3, "action_noise": 0.5, "tau": 0.05}),
    ],
    ids=FOUR[:3],
)
@pytest.mark.thorough
def test_it_learns_to_remember_a_cue(algorithm, settings):
    sizes = {"policy_kwargs": {"n_lstm": 8, "layers": [16]}, "sequence_length": 6, "burn_in": 0, "batch_size": 16}
    model = algorithm("MlpLstmPolicy", cue_for(algorithm), learning_starts=500, seed=0, **sizes, **settings).learn(4000)
    assert evaluate_policy(model, cue_for(algorithm), 50)[0] == 1


def test_a_recurrent_target_is_what_the_target_weights_make_of_the_later_step_played_one_by_one():
    model = jitter(collecting("MlpLstmPolicy", Noise(masks=True), sequence_length=4, n_step=3, double_q=False)).learn(
        50
    )
    learner = engine.learner_of(model)
    target_network = copy.deepcopy(model._trainer.bound)
    data = learner.held(everything(model))
    for name in [name for name in target_network.weights if name.startswith("target/")]:
        target_network.weights[name.replace("target/", "model/")][...] = target_network.weights[name]
    window = data.window
    steps = target_network.retrace(window.observations, window.starts, window.actions, window.legal, window.state)
    best = np.array([step.head.max(1) for step in steps])
    expected = data.returns[..., 0] + data.columns["discounts"] * np.take_along_axis(
        best, np.arange(4)[:, None] + data.columns["bootstrap_offset"], 0
    )
    found = learner.targets(engine.algorithm_of(model).losses(learner)[0], data)
    assert set(data.columns["bootstrap_offset"][data.valid]) == {1, 2, 3} and not window.legal.all()
    np.testing.assert_allclose(found[data.valid], expected[data.valid], atol=1e-5)


@pytest.mark.thorough
def test_a_stack_of_all_memories_learns_and_gets_its_own_share_of_the_step_size():
    model = tiny(
        "SAC",
        policy_kwargs={"memory": KINDS, "layers": [4], "previous_reward": True},
        memory_stepsize=0.25,
        train_freq=16,
    )
    before = jitter(model).get_parameters()
    moved = {name: np.abs(x - before[name]).max() for name, x in model.learn(BATCH).get_parameters().items()}
    for name in ("pi/gru1/", "values_fn/attention4/", "pi/fc0/", "values_fn/qf1/"):
        share = 1 if "f" in name.split("/")[1] else 0.25
        assert max(x for key, x in moved.items() if key.startswith(f"model/{name}")) == pytest.approx(
            3e-4 * share, 0.01
        )


def test_images_reach_a_memory():
    env = Noise(spaces.Box(0, 255, (20, 20, 1), np.uint8), masks=True)
    network = {"cnn_extractor": "small", "n_lstm": 2, "layers": []}
    model = DQN(
        "CnnLstmPolicy", env, learning_starts=0, batch_size=2, sequence_length=2, train_freq=16, policy_kwargs=network
    )
    before = model.get_parameters()
    name = "deepq/model/action_value/c1/w:0"
    assert (model.learn(32).get_parameters()[name] != before[name]).any()


def test_targets_and_the_actor_keep_their_own_pace_and_steps_are_counted_exactly():
    def changed(model, steps):
        before = model.get_parameters()
        after = model.learn(steps, reset_num_timesteps=False).get_parameters()
        return {name.rsplit("/", 3)[0] for name in before if (after[name] != before[name]).any() and "fc0" in name}

    model = tiny("TD3", policy_delay=3)
    assert [sorted(changed(model, 8)) for _ in range(3)] == [["model/values_fn"]] * 2 + [
        ["model", "model/values_fn", "target", "target/values_fn"]
    ]
    log = log_of(tiny("TD3", learning_starts=40, gradient_steps=3), 110, log_interval=1)
    assert (log["total timesteps"][-1], log["n_updates"][-1]) == (110, 3 * (55 // 4 - 20 // 4))


def test_dqn_copies_its_weights_into_the_targets_on_time():
    model = tiny("DQN")
    same = []
    for _ in range(6):
        weights = model.learn(8, reset_num_timesteps=False).get_parameters()
        same.append(
            np.array_equal(*(weights[f"deepq/{x}model/action_value/lstm1/wh:0"] for x in ("", "target_q_func/")))
        )
    assert same == [False, False, True] * 2


def test_epsilon_is_the_chance_of_any_legal_action():
    model = jitter(collecting(env=Noise(masks=True), exploration_final_eps=0.3, exploration_fraction=0)).learn(4000)
    data = everything(model)
    legal = data.legal[0]
    greedy = model.predict(data.observations["observation"][0], action_masks=data.legal[0])[0]
    assert np.mean(greedy != data.actions.ravel()) == pytest.approx(0.3 * np.mean(1 - 1 / legal.sum(1)), abs=0.02)


def test_action_noise_is_each_environments_own_and_starts_afresh_with_each_episode():
    envs = [Counting(0), Counting(1)]
    for env in envs:
        env.action_space = BOX
    envs[1].episode = 2
    noise = OrnsteinUhlenbeckActionNoise(np.ones(2), 0.0, theta=0.5, dt=1)
    model = TD3(
        "MlpPolicy", envs, action_noise=noise, learning_starts=0, gradient_steps=0, train_freq=7, rollout_steps=1
    )
    model.load_parameters({name: 0 * x for name, x in model.get_parameters().items()})
    seen, actions, *_ = model.learn(100).replay_buffer.sample(500)
    np.testing.assert_allclose(actions[:, 0], 1 - 0.5 ** (seen[:, 2] + 1))


def test_parameter_noise_adapts_and_never_touches_the_models_own_weights():
    model = tiny("DDPG", actor_lr=0, critic_lr=0, action_noise=None, normalize_observations=False)
    name = "model/pi/fc0/kernel:0"
    seen = []
    model.param_noise.desired_action_stddev = 1e-6
    before = model.get_parameters()[name]
    log = log_of(model, 5 * BATCH, log_interval=1, callback=lambda *_: seen.append(model.get_parameters()[name]))
    np.testing.assert_allclose(log["param_noise_stddev"], 0.1 / 1.01 ** np.arange(1, 6))
    assert all(np.array_equal(x, before) for x in seen)
    assert model.replay_buffer.sample(50)[1].std() > 0.02  # the actor's own stay within 0.01


@pytest.mark.parametrize("algorithm", FOUR)
def test_a_saved_or_pickled_model_trains_on_as_the_original(algorithm, tmp_path):
    model = tiny(algorithm).learn(2 * BATCH)
    model.save(file := io.BytesIO()), model.save_replay_buffer(tmp_path / "buffer")
    loaded = type(model).load(file)
    copied = pickle.loads(pickle.dumps(model))
    loaded.load_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer"), copied.load_replay_buffer(tmp_path / "buffer")
    for one in (model, loaded, copied):
        one.set_env(tiny(algorithm).env)
        one.learn(BATCH, seed=3)
    assert fingerprint(model) == fingerprint(loaded) == fingerprint(copied)
    (other := tiny(algorithm, seed=1)).load_parameters(list(model.get_parameters().values()))
    np.testing.assert_equal(other.get_parameters(), model.get_parameters())


@pytest.mark.parametrize(("algorithm", "format"), [*zip((SAC, DDPG, DQN), PATHS, strict=True), (SAC, "onnx")])
def test_an_export_equals_the_actor(algorithm, format, tmp_path):
    env = Noise() if algorithm is DQN else Noise(action_space=BOX)
    rng = np.random.default_rng(0)
    model = jitter(algorithm("MlpLstmPolicy", env, policy_kwargs={"n_lstm": 3, "layers": [4], "layer_norm": True}))
    step = exported(model, format, tmp_path)
    actor = model.actor()
    state = model.policy_pi.initial_state_for(5)
    for _ in range(4):
        seen = 4 * rng.standard_normal((5, 3), np.float32)
        starts = rng.random(5) < 0.3
        result = step(observation=seen, state=state, episode_start=starts)
        np.testing.assert_allclose(result["action"], actor(seen, starts), atol=1e-4)
        state = result["next_state"]


@pytest.mark.parametrize("algorithm", [DQN, SAC])
def test_pretraining_clones_an_expert_into_the_targets_too(algorithm):
    seen = np.random.default_rng(0).normal(size=(200, 3))
    actions = seen.argmax(1) if algorithm is DQN else np.where(seen[:, :2] > 0, [1, 0.8], [-1, 0.2])
    steps = {"obs": seen, "actions": actions, "episode_starts": np.zeros(200), "episode_returns": [0]}
    model = algorithm("MlpPolicy", Noise() if algorithm is DQN else Noise(action_space=BOX), seed=0)
    model.pretrain(ExpertDataset(traj_data=steps, verbose=0), 60, 1e-2)
    assert np.abs(model.predict(seen)[0] - actions).mean() < 0.12
    weights = model._trainer.bound.weights
    assert all(np.array_equal(x, weights[name.replace("target", "model")]) for name, x in weights.items())


def test_upstreams_faces_and_locals():
    dqn = jitter(collecting(env=Counting()))
    seen = []
    actions, values, state = dqn.step_model.step(np.ones((4, 3)))
    assert actions.tolist() == values.argmax(1).tolist() and state is None
    np.testing.assert_allclose(dqn.action_probability(np.ones(3)), np.exp(values[0]) / np.exp(values[0]).sum(), 1e-5)
    dqn.learn(14, lambda found, _: seen.append([found[key] for key in ("obs", "new_obs", "rew", "episode_rewards")]))
    assert all((after - before).tolist() == [0, 0, 1] and reward == after[2] for before, after, reward, _ in seen)
    assert list(seen[-1][3]) == [3, 6, 10, 15, 0]
    td3 = jitter(TD3("MlpPolicy", Noise(action_space=BOX), action_noise=0.1))
    np.testing.assert_allclose(
        td3.policy_tf.step(np.ones((1, 3)))[0] * [2, 0.5] + [0, 0.5], td3.predict(np.ones(3))[0], 1e-5
    )
    assert len(np.unique(td3.predict(np.zeros((9, 3)), deterministic=False)[0], axis=0)) == 9
    with pytest.warns(UserWarning, match="no probabilities"):
        assert td3.action_probability(np.ones(3)) is None


def test_ddpg_plays_its_eval_env_for_the_log():
    eval_env = Counting()
    eval_env.action_space = spaces.Box(0, 1, (1,))
    eval_env.observation_space = walks().observation_space
    eval_env._observe = lambda: np.zeros(2, np.float32)
    log = log_of(tiny("DDPG", eval_env=eval_env, nb_eval_steps=5), 2 * BATCH, log_interval=1)
    assert log["eval/return"].tolist() == [3, 10] and log["eval/return_history"].tolist() == [3, 19 / 3]


def test_a_subclass_and_a_noise_of_the_users_own_are_asked_for_at_load():
    class Narrow(FeedForwardPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs, layers=[3], layer_norm=False, feature_extraction="mlp")

    class Push(ActionNoise):
        def __call__(self):
            return np.ones(2)

    SAC(Narrow, Noise(action_space=BOX), action_noise=Push()).save(file := io.BytesIO())
    with pytest.raises(ValueError, match="policy=TheClass"):
        SAC.load(file)
    assert SAC.load(file, policy=Narrow, action_noise=Push()).get_parameters()["model/pi/fc0/bias:0"].shape == (3,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SAC("MlpPolicy", "CartPole-v1"), r"Discrete\(2\); expected a Box. Use DQN"),
        (lambda: DQN("MlpPolicy", "Pendulum-v1"), r"Box\(-2.0, 2.0.*expected a Discrete. Use SAC"),
        (lambda: TD3("MlpPolicy", Noise(action_space=spaces.Box(0, np.inf, (1,)))), r"bounds are \[0.\] and \[inf\]"),
        (lambda: DQN("MlpLstmPolicy", "CartPole-v1", sequence_length=8, burn_in=8), "burn_in is 8; .* of 8"),
        (lambda: DQN(policies.MlpPolicy, "CartPole-v1"), "DQN takes those of deepq.policies"),
        (lambda: PPO1(FeedForwardPolicy, "Pendulum-v1"), "one of sac.policies"),
        (lambda: DQN("MlpPolicy", "CartPole-v1", policy_kwargs={"memory": "gru"}), "use MlpLstmPolicy"),
        (lambda: SAC("MlpPolicy", "Pendulum-v1", ent_coef="automatic"), "ent_coef is 'automatic'"),
        (lambda: SAC("MlpPolicy", "Pendulum-v1", normalize_values=True), "SAC has no normalize_values"),
        (lambda: DDPG("MlpPolicy", "Pendulum-v1", return_range=(1, 0)), "return_range is"),
        (lambda: TD3("MlpPolicy", "Pendulum-v1", action_noise=lambda: np.ones(3)).learn(200), "gave 3 numbers"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
