"""Dict and Tuple actions, whose later parts may depend on earlier ones. The answers come from enumeration."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm import A2C, PPO1, SAC, TRPO
from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm._engine.learning.gradients import loss_gradient
from stable_baselines_lstm._engine.network.action_masks import legal_row
from stable_baselines_lstm._engine.parameters import Role
from stable_baselines_lstm._engine.rollout.sequences import Sequences
from stable_baselines_lstm.common.env_checker import check_env
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import DummyVecEnv
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj
from stable_baselines_lstm.losses import Entropy
from stable_baselines_lstm.trpo_mpi.trpo_mpi import _fisher_product
from tests.export.runtimes import PATHS, exported
from tests.learning.support import jitter

NESTED = spaces.Dict(
    [
        ("unit", spaces.Discrete(3, start=1)),
        ("order", spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 2, (2,))])),
        ("flags", spaces.MultiBinary(2)),
    ]
)
CHOICES = spaces.Dict([("unit", spaces.Discrete(3)), ("cell", spaces.MultiDiscrete([2, 2]))])
# Unit 0 has any cell but one, unit 1 has none, and unit 2 has the second row only.
CELLS = np.array([[[1, 0], [1, 1]], [[0, 0], [0, 0]], [[0, 0], [1, 1]]], bool)
MASKS = {"cell": [None, CELLS]}
SEEN = np.float32([0.3, -0.7])
DEPENDENT = {"autoregressive": True, "layers": [4]}


class Anything(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, action_space=NESTED, masks=None):
        self.action_space = action_space
        self.masks = masks

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return SEEN, {}

    def action_masks(self):
        return self.masks

    def step(self, action):
        assert self.action_space.contains(action)
        self.age += 1
        return SEEN, 0.0, self.age == 3, False, {}


class Ships(gymnasium.Env):
    """Each of four cells pays once. The mask rules out those that were hit, which no two independent branches can."""

    observation_space = spaces.MultiBinary(4)
    action_space = spaces.MultiDiscrete([2, 2])

    def reset(self, *, seed=None, options=None):
        self.hit = np.zeros((2, 2), np.int8)
        return self.hit.flatten(), {"action_mask": [None, self.hit == 0]}

    def step(self, action):
        assert not self.hit[tuple(action)]
        self.hit[tuple(action)] = 1
        return self.hit.flatten(), 1.0, bool(self.hit.all()), False, {"action_mask": [None, self.hit == 0]}


class Match(gymnasium.Env):
    """Pays for a speed that suits the gear, of which either is as good. The entropy bonus keeps both in use."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))])

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, -abs(float(action[1][0]) - (action[0] - 0.5)), True, False, {}


@pytest.mark.parametrize("autoregressive", [False, True])
def test_predict_gives_the_spaces_own_structure_and_a_vec_env_takes_it(autoregressive):
    check_env(Anything(), warn=False)
    model = jitter(PPO1("MlpPolicy", Anything(), policy_kwargs={"autoregressive": autoregressive, "layers": [4]}))
    action, _ = model.predict(SEEN)
    assert NESTED.contains(action) and list(action) == ["unit", "order", "flags"]
    env = DummyVecEnv([Anything] * 3)
    batch, _ = model.predict(env.reset(), action_masks=[{"unit": [0, 0, 1]}, None, {"unit": [1, 0, 0]}])
    assert batch["order"][1].shape == (3, 2) and batch["unit"][[0, 2]].tolist() == [3, 1]
    env.step(batch)
    probabilities = model.action_probability(SEEN)
    assert probabilities["unit"].sum() == pytest.approx(1) and list(map(len, probabilities["order"][0])) == [2, 3]
    assert model.action_probability(SEEN, actions=action).shape == (1,)


def every_action():
    return [
        {"unit": unit, "cell": np.array(cell)} for unit in range(3) for cell in itertools.product(range(2), repeat=2)
    ]


def chooser(seed):
    return jitter(
        TRPO("MlpPolicy", Anything(CHOICES, MASKS), policy_kwargs=DEPENDENT, backend="native", seed=0), seed, 2.0
    )


def probabilities_of(model):
    """Of each of the 12 actions."""
    return np.array([model.action_probability(SEEN, actions=x, action_masks=MASKS)[0] for x in every_action()], float)


def along_legal_actions(model):
    """A batch with a step for each legal action, and the heads along those."""
    bound = model._trainer.bound
    distribution = bound.network.distribution
    actions = distribution.from_space(every_action())[CELLS.ravel()]
    flags = np.ones((1, len(actions)), bool)
    data = Sequences(
        observations={"observation": np.tile(SEEN, (1, len(actions), 1))},
        actions=actions[None],
        starts=flags,
        present=flags,
        valid=flags,
        state=np.zeros((len(actions), 0), np.float32),
        legal=np.tile(legal_row(distribution, MASKS), (1, len(actions), 1)),
    )
    (decision,) = bound.retrace(data.observations, data.starts, data.actions, data.legal, data.state)
    return data, decision.head


def test_samples_follow_the_probabilities_and_no_illegal_action_has_any():
    model = chooser(0)
    probabilities = probabilities_of(model)
    assert probabilities.sum() == pytest.approx(1) and np.array_equal(probabilities > 0, CELLS.ravel())
    actions, _ = model.predict(np.tile(SEEN, (4000, 1)), action_masks=[MASKS] * 4000)
    counts = np.bincount(4 * actions["unit"] + actions["cell"] @ [2, 1], minlength=12)
    np.testing.assert_allclose(counts / 4000, probabilities, atol=0.03)
    assert not counts[~CELLS.ravel()].any()


def test_the_means_of_the_entropy_and_the_kl_are_those_of_the_joint_distribution():
    model, other = chooser(0), chooser(1)
    p, q = (probabilities_of(x)[CELLS.ravel()] for x in (model, other))
    (_, heads), (_, other_heads) = map(along_legal_actions, (model, other))
    distribution = model._trainer.bound.network.distribution
    assert p @ distribution.entropy(numpy_ops, heads) == pytest.approx(-p @ np.log(p), rel=1e-4)
    assert p @ distribution.kl(numpy_ops, heads, other_heads) == pytest.approx(p @ np.log(p / q), rel=1e-4)


def test_so_are_the_fisher_product_and_the_entropys_gradient():
    model = chooser(0)
    bound = model._trainer.bound
    policy = bound.flat[bound.network.layout.part(Role.POLICY)]
    data, _ = along_legal_actions(model)
    p = probabilities_of(model)[CELLS.ravel()]
    u, v = np.random.default_rng(0).standard_normal((2, len(policy)), np.float32)

    def slopes(direction, step=2e-4):
        """Of each legal action's log-probability."""
        before = policy.copy()
        logs = []
        for sign in (1, -1):
            policy[:] = before + sign * step * direction
            logs.append(np.log(probabilities_of(model)[CELLS.ravel()]))
        policy[:] = before
        return (logs[0] - logs[1]) / (2 * step)

    def mean_of(function, settings, extra):
        rows = np.zeros(1, np.int32)
        run, (sums,) = bound.compiler.bind(function, (bound.network, *settings), bound.flat, data, rows, extra)
        total = 0
        for rows[0], probability in enumerate(p):
            run()
            total = total + probability * sums[: len(policy)]
        return total

    assert u @ mean_of(_fisher_product, (), v) == pytest.approx(p @ (slopes(u) * slopes(v)), rel=0.03)
    gradient = mean_of(loss_gradient, ((Entropy(),), (Role.POLICY,)), np.ones(1, np.float32))
    assert gradient @ v == pytest.approx(-p @ (slopes(v) * np.log(p)), rel=0.03)


@pytest.mark.thorough
def test_recommended_makes_branches_depend_on_each_other_so_that_no_cell_is_hit_twice():
    model = PPO1.recommended(Ships, n_envs=2, timesteps_per_actorbatch=32, policy_kwargs={"memory": "gru", "n_lstm": 4})
    assert evaluate_policy(model.learn(64), Ships(), 5, deterministic=False)[0] == 4
    with pytest.raises(ValueError, match='"autoregressive": True'):
        PPO1("MlpPolicy", Ships()).learn(64)


def test_a_later_part_learns_to_suit_the_earlier_one():
    model = A2C("MlpPolicy", [Match] * 16, policy_kwargs=DEPENDENT, learning_rate=3e-3, ent_coef=0.05, seed=0)
    (gears, speeds), _ = model.learn(40_000).predict(np.zeros(1000, int))
    for gear in np.unique(gears):
        assert speeds[gears == gear].mean() == pytest.approx(gear - 0.5, abs=0.2)
    likelihoods = [model.action_probability(0, actions=(gear, np.float32([0.5]))) for gear in (0, 1)]
    assert likelihoods[1] / model.action_probability(0)[0][1] > 3 * likelihoods[0] / model.action_probability(0)[0][0]


def test_a_recording_teaches_a_clone_how_its_parts_go_together(tmp_path):
    rng = np.random.default_rng(0)

    def expert(_):
        gear = int(rng.integers(2))
        return gear, np.float32([gear - 0.5])

    generate_expert_traj(expert, tmp_path / "expert", Match(), n_episodes=200)
    network = DEPENDENT | {"n_lstm": 4, "previous_action": True}
    model = PPO1("MlpLstmPolicy", Match(), policy_kwargs=network, seed=0)
    model.pretrain(ExpertDataset(tmp_path / "expert", verbose=0), 100, 1e-2)
    (gears, speeds), _ = model.predict(np.zeros(400, int))
    assert 0.3 < gears.mean() < 0.7 and np.abs(speeds[:, 0] - (gears - 0.5)).mean() < 0.15


def test_a_recording_keeps_masks_that_depend_on_an_earlier_choice():
    recording = generate_expert_traj(lambda seen: divmod(int(seen.argmin()), 2), env=Ships(), n_episodes=3)
    model = PPO1("MlpPolicy", Ships(), policy_kwargs=DEPENDENT).pretrain(ExpertDataset(traj_data=recording), 1)
    assert recording["action_masks"][1].tolist() == [1, 1, 0, 1, 1, 1] and model._trainer.bound.transform.needs_masks


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"units": [1, 1, 1]}, "'units'.*did you mean 'unit'"),
        ({"unit": [1, 1]}, r"the part 'unit' has shape \(2,\); expected \(3,\)"),
        ({"unit": [0, 1, 0]} | MASKS, "no legal action in the part 'unit'"),
        ({"unit": [2, 1, 0]}, "holds 2"),
        (np.ones(7), "nested like Dict"),
    ],
)
def test_a_bad_mask_is_named(masks, message):
    with pytest.raises(ValueError, match=message):
        PPO1("MlpPolicy", Anything(CHOICES), policy_kwargs=DEPENDENT).predict(SEEN, action_masks=masks)


def test_an_off_policy_algorithm_says_what_to_use():
    with pytest.raises(ValueError, match="or PPO1"):
        SAC("MlpPolicy", Anything())


@pytest.mark.parametrize("format", PATHS)
def test_an_export_gives_each_part_and_obeys_the_masks_in_its_observation(format, tmp_path):
    masks = spaces.Dict(unit=spaces.MultiBinary(3), flags=spaces.MultiBinary((2, 2)))
    env = Anything()
    env.observation_space = spaces.Dict(seen=Anything.observation_space, action_mask=masks)
    model = jitter(PPO1("MlpPolicy", env, policy_kwargs=DEPENDENT), size=3)
    rng = np.random.default_rng(0)
    legal = {"unit": np.eye(3, dtype=np.int8)[[2, 0, 1, 2]], "flags": np.int8([[[0, 1], [1, 1]]] * 4)}
    seen = rng.uniform(-1, 1, (4, 2)).astype(np.float32)
    expected, _ = model.predict({"seen": seen, "action_mask": legal}, deterministic=True)
    inputs = {f"observation_action_mask_{key}": mask.astype(np.int32) for key, mask in legal.items()}
    outputs = exported(model, format, tmp_path)(observation_seen=seen, **inputs)
    assert outputs["action_unit"].tolist() == expected["unit"].tolist() == [3, 1, 2, 3]
    for name, part in (
        ("flags", expected["flags"]),
        ("order_0", expected["order"][0]),
        ("order_1", expected["order"][1]),
    ):
        np.testing.assert_allclose(outputs[f"action_{name}"], part, atol=1e-5)
