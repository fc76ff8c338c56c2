"""One case, from training to export, against the plain account of the same steps."""

import copy
from contextlib import ExitStack, closing
from unittest import mock

import numpy as np
import onnxruntime
from numpy.testing import assert_allclose

from stable_baselines_lstm._engine.off_policy.algorithm import OffPolicy
from stable_baselines_lstm.common.callbacks import BaseCallback
from stable_baselines_lstm.common.evaluation import evaluate_policy
from stable_baselines_lstm.common.vec_env import unwrap_vec_normalize

from . import account
from .cases import GAMMA, HORIZON, OFF_POLICY, tasks_in
from .task import ACTIONS, as_row

ROLLOUTS = 3


def check(case, folder):
    with ExitStack() as stack:

        def new_env(wrappers=None):
            return stack.enter_context(closing(case.make_env(wrappers)))

        env = new_env()
        model = case.make_model(env)
        statistics = _check_training(case, model, env)
        model, env, wrappers = _afterwards(case, model, env, new_env, folder)
        if normalizer := unwrap_vec_normalize(env):
            normalizer.training = False
        _make_greedy(case, model)
        players = _Players(case, model, statistics, folder)

        # Stopped before the rollout's end, so that the weights stay as they are.
        calls = iter(range(HORIZON - 1, 0, -1))
        model.set_env(env)
        for log in _logs_of(env, lambda: model.learn(1000, lambda *_: next(calls) > 1)):
            players.check(log, wrappers, "training")

        for wrappers in (case.wrappers, case.without_normalization):
            _check_evaluation(model, new_env(wrappers), wrappers, players)


def _logs_of(env, play):
    """The steps that `play` takes, all of which must be legal."""
    before = [len(task.log) for task in tasks_in(env)]
    play()
    tasks = tasks_in(env)
    assert [task.illegal_actions for task in tasks] == [0] * len(tasks), "illegal actions reached an environment"
    return [task.log[start:] for task, start in zip(tasks, before, strict=True)]


def _returns_in(log, wrappers):
    episodes = [episode for episode in account.episodes_in(log) if episode[-1].is_last]
    return [sum(account.own_reward(step.reward, wrappers) for step in episode) for episode in episodes]


# What the learner is given


class _Rollouts(BaseCallback):
    def __init__(self):
        super().__init__()
        self.segments = []

    def _on_rollout_end(self):
        self.segments.append(self.locals["seg"])


def _check_training(case, model, env):
    """Returns the statistics that the wrappers end with."""
    rollouts = _Rollouts()
    batches = []
    sample = OffPolicy.sample

    def noted_sample(algorithm, learner, count):
        drawn = sample(algorithm, learner, count)
        batches.append((len(rollouts.segments), copy.deepcopy(drawn[1])))
        return drawn

    with mock.patch.object(OffPolicy, "sample", noted_sample):
        logs = _logs_of(env, lambda: model.learn(ROLLOUTS * HORIZON * case.n_envs, rollouts))
    shown, history = account.during_training(case.wrappers, logs, [task.observation for task in tasks_in(env)])

    reported = sorted(episode["r"] for episode in model.ep_info_buf)
    earned = sorted(total for log in logs for total in _returns_in(log, case.wrappers))
    assert_allclose(reported, earned, 1e-5, err_msg="the returns that training reports")
    for index, log in enumerate(logs):
        _check_rollouts(case, rollouts.segments, index, log, shown[index])
    if case.algorithm in OFF_POLICY:
        assert batches
        for rollouts_so_far, batch in batches:
            _check_batch(case, batch, logs, shown, history[min(rollouts_so_far * HORIZON, len(history)) - 1])
    return history[-1]


def _check_rollouts(case, segments, index, log, shown):
    def column(pick):
        whole = np.concatenate([pick(segment) for segment in segments])
        return whole if case.n_envs == 1 else whole[:, index]

    counts = column(lambda segment: segment["valid"])  # all but the dummy steps of a vector environment
    for key in shown[0].observation:
        given = column(lambda segment, key=key: segment["observations"][key] if key else segment["observations"])
        expected = [step.observation[key] for step in shown]
        for one, other in zip(given[counts], expected, strict=True):
            assert_allclose(one, other, 0, 1e-3, err_msg="the rollout's observations")
    expected = {
        "rewards": [step.reward for step in shown],
        "episode_starts": [step.is_first for step in log],
        "dones": [step.is_last for step in log],
        "truncated": [step.truncated for step in log],
    }
    for name, values in expected.items():
        given = column(lambda segment, name=name: segment[name])[counts]
        assert_allclose(given.astype(float), np.array(values, float), 1e-4, err_msg=f"the rollout's {name}")
    box = ACTIONS["box"]
    if case.actions == "parts":
        unit, target, speed = (column(lambda segment, key=key: segment["actions"][key]) for key in ACTIONS["parts"])
        actions = np.column_stack([unit, target, np.clip(speed, box.low, box.high)])[counts]
    else:
        actions = column(lambda segment: segment["actions"])[counts]
        actions = np.clip(actions, box.low, box.high) if case.actions == "box" else actions
    assert_allclose(actions, [step.action for step in log], 1e-5, 1e-6, err_msg="the rollout's actions")


def _check_batch(case, batch, logs, shown, statistics):
    """Each step that counts is one that happened, as the statistics of that moment show it."""
    happened = np.array(list(_transitions(case, logs, shown, statistics)))
    assert batch.valid.any()
    for t, column in np.argwhere(batch.valid):
        later = t + 1 if case.memory else 0
        legal = [steps.legal[at, column] for steps, at in ((batch, t), (batch.window, later)) if case.masks]
        discount = batch.columns["discounts"][t, column]
        drawn = _row(
            _input_at(batch, t, column),
            _input_at(batch.window, later, column),
            batch.actions[t, column],
            batch.returns[t, column],
            discount,
            *legal[:1],
            *(np.logical_and(x, discount) for x in legal[1:] if _tells_final_masks(case)),
        )
        nearest = happened[np.abs(happened - drawn).clip(max=1).sum(1).argmin()]
        assert_allclose(drawn, nearest, 1e-4, 1e-3, err_msg="a step that was drawn from the replay buffer")


def _input_at(sequences, t, column):
    """The network takes no previous reward into a new episode."""
    row = {name: x[t, column] for name, x in sequences.observations.items()}
    return row | ({"previous_reward": 0.0} if sequences.starts[t, column] and "previous_reward" in row else {})


def _tells_final_masks(case):
    """A vector environment that resets within the step has moved on before its method can be asked."""
    return (case.kind, case.masks) != ("same step", "method")


def _row(observation, next_observation, *others):
    parts = [x[name] for x in (observation, next_observation) for name in sorted(x)]
    return np.concatenate([np.ravel(part) for part in (*parts, *others)]).astype(float)


def _transitions(case, logs, shown, statistics):
    wrappers = case.wrappers
    space = ACTIONS[case.actions]
    scaling = [name for name in wrappers if name in ("normalize", "normalize rewards")]
    is_scaled_last = bool(scaling) and "bonus" not in wrappers[wrappers.index(scaling[0]) :]
    first = account.observations_of(logs[0][:1], wrappers, statistics)[0]
    # A timestamp counts from the first in every frame, and a stack's padding stays zero.
    stamps = {key: x[abs(x) > 1e9] for key, x in first.items()}

    def centred(key, x):
        return np.where(x == 0, 0, x - np.resize(stamps[key], x.shape)) if stamps[key].size else x

    def as_input(observation, reward):
        named = {f"observation/{key}".rstrip("/"): centred(key, x) for key, x in account.padded(observation).items()}
        fed = statistics.scaled(reward) if scaling else reward
        return named | ({"previous_reward": fed} if case.previous_reward else {})

    for log, outputs in zip(logs, shown, strict=True):
        outputs = iter(outputs)
        for episode in account.episodes_in(log):
            observations = account.observations_of(episode, wrappers, statistics)
            previous_reward = 0.0
            for t, step in enumerate(episode):
                output = next(outputs)
                yield _row(
                    as_input(observations[t], previous_reward),
                    as_input(observations[t + 1], output.own_reward),
                    step.action - space.start if case.actions == "discrete" else _as_share(step.action, space),
                    statistics.scaled(output.own_reward) if is_scaled_last else output.reward,
                    GAMMA * (not step.terminated),
                    *([step.legal] if case.masks else []),
                    *([step.next_legal & (not step.terminated)] if case.masks and _tells_final_masks(case) else []),
                )
                previous_reward = output.own_reward


def _as_share(action, space):
    return 2 * (action - space.low) / (space.high - space.low) - 1


# Saving, loading and resuming


def _afterwards(case, model, env, new_env, folder):
    """The model, its environment and that one's wrappers."""
    if case.afterwards == "nothing":
        return model, env, case.wrappers
    if case.afterwards == "resume":
        return *_resumed(case, model, env, new_env, folder), case.wrappers
    wrappers = case.without_normalization if case.afterwards == "load bare" else case.wrappers
    env = new_env(wrappers)
    model.save(folder / "model")
    if case.afterwards == "load_parameters":
        other = case.make_model(env, seed=case.seed + 1)
        other.load_parameters(folder / "model")
    elif case.afterwards == "copy":
        model.set_env(None)
        other = copy.deepcopy(model)
        other.set_env(env)
    else:
        other = type(model).load(folder / "model", env)
    return other, env, wrappers


def _resumed(case, unbroken, unbroken_env, new_env, folder):
    steps = ROLLOUTS * HORIZON * case.n_envs
    stop = (1 + case.seed % (ROLLOUTS * HORIZON - 1)) * case.n_envs
    env = new_env()
    model = case.make_model(env)
    _logs_of(env, lambda: model.learn(steps, lambda *_: model.num_timesteps < stop, checkpoint_dir=folder))
    env = new_env()
    model = case.make_model(env)
    _logs_of(env, lambda: model.learn(steps, checkpoint_dir=folder))
    assert model.num_timesteps == steps
    if case.kind not in ("next step", "same step"):  # whose episodes cannot be played again
        for name, expected in unbroken.get_parameters().items():
            assert np.array_equal(model.get_parameters()[name], expected), f"{name} of a resumed run"
    return model, env


# Playing


def _make_greedy(case, model):
    """So that training takes the likeliest actions too."""
    parameters = model.get_parameters()
    if case.algorithm == "DQN":
        model.exploration_initial_eps = model.exploration_final_eps = 0.0
    elif case.algorithm == "SAC":
        parameters["model/pi/dense_1/kernel:0"][...] = 0
        parameters["model/pi/dense_1/bias:0"][...] = -20
    elif case.algorithm in OFF_POLICY:
        model.action_noise = None
    elif case.actions == "parts":
        parameters["model/action/speed/pi/logstd:0"][...] = -20
        for part, factor in (("unit", 1e6), ("target", 1e6), ("speed", 100)):
            parameters[f"model/action/{part}/pi/w:0"] *= factor
    elif case.actions == "box":
        parameters["model/pi/logstd:0"][...] = -20
        parameters["model/pi/w:0"] *= 100
    else:
        parameters["model/pi/w:0"] *= 1e6
    model.load_parameters(parameters)


def _check_evaluation(model, env, wrappers, players):
    reported = []
    logs = _logs_of(
        env, lambda: reported.extend(evaluate_policy(model, env, 2, return_episode_rewards=True, seed=1)[0])
    )
    earned = [total for log in logs for total in _returns_in(log, wrappers)[: 2 // len(logs)]]
    assert_allclose(sorted(reported), sorted(earned), 1e-5, err_msg="the returns that evaluation reports")
    for log in logs:
        players.check(log, wrappers, "evaluation")


class _Players:
    """`predict`, the actor and the export, each shown what its documentation asks for."""

    def __init__(self, case, model, statistics, folder):
        self._case = case
        self._model = model
        self._statistics = statistics
        self._actor = model.actor()
        self._export = onnxruntime.InferenceSession(model.export(folder / "agent.onnx"))

    def check(self, log, wrappers, whose):
        """They choose the actions in `log`, which an environment under `wrappers` wrote."""
        case = self._case
        is_scaled = "normalize" in case.wrappers or "normalize rewards" in case.wrappers
        for episode in account.episodes_in(log):
            raw = account.observations_of(episode, case.without_normalization, None)
            normalized = account.observations_of(episode, case.wrappers, self._statistics)
            state = None
            exported_state = None
            reward = 0.0
            self._actor.reset()
            for t, step in enumerate(episode):
                masks = {} if case.masks in (None, "observation") else {"action_masks": step.legal}
                fed = self._statistics.scaled(reward) if is_scaled else reward
                options = masks | ({"previous_reward": fed} if case.previous_reward else {})
                if self._is_tie(_nested(normalized[t]), state, options):
                    break
                predicted, state = self._model.predict(_nested(normalized[t]), state, [t == 0], True, **options)
                options = masks | ({"previous_reward": reward} if case.previous_reward else {})
                exported, exported_state = self._exported(raw[t], exported_state, t, step.legal, reward)
                choices = {
                    whose: step.action,
                    "the actor": as_row(self._actor(_nested(raw[t]), **options)),
                    "the export": exported,
                }
                for name, action in choices.items():
                    assert_allclose(
                        action, as_row(predicted), 0, 5e-3, err_msg=f"the action of {name}, against predict's"
                    )
                reward = account.own_reward(step.reward, wrappers)

    def _is_tie(self, observation, state, options):
        if self._case.actions == "box":
            return False
        branches = self._model.action_probability(observation, state, [state is None], **options)
        branches = [branches["unit"], branches["target"]] if isinstance(branches, dict) else branches
        runners_up = [np.sort(x)[-2] / x.max() for x in (branches if isinstance(branches, list) else [branches])]
        return max(runners_up) > (0.9999 if self._case.algorithm == "DQN" else 1e-9)

    def _exported(self, observation, state, t, legal, reward):
        given = {f"observation_{key}".rstrip("_"): part for key, part in observation.items()}
        given |= {"episode_start": t == 0, "episode_step": t, "action_masks": as_row(legal), "previous_reward": reward}
        if "orders" in observation:
            given["observation_orders"] = account.padded(observation)["orders"][:, :2]
            given["observation_orders_length"] = len(observation["orders"])
        inputs = {}
        for port in self._export.get_inputs():
            value = (np.zeros(port.shape[1]) if state is None else state) if port.name == "state" else given[port.name]
            dtype = port.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
            inputs[port.name] = np.asarray(value, dtype)[None]
        names = [port.name for port in self._export.get_outputs()]
        outputs = dict(zip(names, self._export.run(None, inputs), strict=True))
        parts = {name.removeprefix("action_"): output[0] for name, output in outputs.items()}
        return parts["action"] if "action" in parts else as_row(parts), outputs["next_state"][
            0
        ] if "next_state" in outputs else None


def _nested(observation):
    return observation.get("", observation)
