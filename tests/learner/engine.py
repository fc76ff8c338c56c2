"""The tests' one way in to the update's internals. If a compiled function's signature changes, only this does."""

import numpy as np

from stable_baselines_lstm.learner import ppo, trust_region
from stable_baselines_lstm.learner.summation import Summation
from stable_baselines_lstm.network.definition import Inputs
from stable_baselines_lstm.network.parameters import Role
from stable_baselines_lstm.parallel.group import Group
from stable_baselines_lstm.rollout.sequences import Sequences


def rollouts(model, count=1):
    """What the update would be given in `count` iterations, as `Sequences`. No weight is trained."""
    given = []
    model._update = lambda data, *_: given.append(data) or {}
    model.learn(count * model._horizon * model.n_envs)
    del model._update
    return given


def update(model, data):
    """One update with the model's own settings. Returns its row of the log."""
    return model._update(data, model._settings(1.0), Group(), np.random.default_rng(0))


def sequences(observations, actions, **fields):
    """From arrays [L, B, ...], in which every step counts."""
    steps = np.ones(observations.shape[:2], bool)
    fields = {"observations": observations, "actions": actions, "starts": ~steps, **fields}
    fields = {name: x.astype({"f": np.float32, "i": np.int32, "b": bool}[x.dtype.kind]) for name, x in fields.items()}
    return Sequences(**fields | {"observations": {"observation": fields["observations"]}}, present=steps, valid=steps)


def distribution(model):
    return model._agent.network.distribution


def policy_names(model):
    """The parameters that the action distribution depends on."""
    return model._agent.network.layout.names(Role.POLICY)


def stepwise(model, ops, weights, data):
    """Heads and normalised values, [L·B, ...], from one single step after another: no unroll, no custom gradient."""
    network, state, outputs = model._agent.network, data.state, []
    for t in range(len(data.valid)):
        observations = {name: array[t] for name, array in data.observations.items()}
        keep, legal = np.float32(~data.starts[t])[:, None], None if data.legal is None else data.legal[t]
        head, values, memory, _ = network.forward(ops, weights, Inputs(observations, keep, state, legal))
        if network.architecture.previous_action:
            memory = [*memory, network.distribution.encode(ops, data.actions[t])]
        state = ops.concat(memory) if memory else None
        outputs.append((head, values))
    return [
        ops.reshape(ops.concat([ops.reshape(x, (-1,)) for x in part]), (data.valid.size, -1))
        for part in zip(*outputs, strict=True)
    ]


def ppo_gradient(model, data, clip, entropy_coefficient, value_coefficient):
    """The mean gradient by name, and the mean terms. Advantages are used as given; `clip` serves the value too."""
    knobs = np.float32(ppo.Knobs(0, 1, clip, clip, entropy_coefficient, value_coefficient, 0))
    gradient, terms = _means(ppo.LOSS_SUMS, model, data, (Role.POLICY, Role.VALUE), knobs)
    return gradient, dict(zip(ppo.TERMS, terms, strict=False))


def surrogate_gradient(model, data, entropy_coefficient=0.0):
    """TRPO's, by name. Advantages are used as given."""
    return _means(trust_region.GAIN_SUMS, model, data, (Role.POLICY,), np.float32([0, 1, entropy_coefficient]))[0]


def fisher_product(model, data, tangent):
    """Undamped, over all sequences. `tangent` and the result are by name."""
    vector = np.concatenate([np.ravel(tangent[name]) for name in policy_names(model)]).astype(np.float32)
    return _means(trust_region.FISHER_SUMS, model, data, (Role.POLICY,), vector)[0]


def _means(function, model, data, roles, extra):
    agent, rows = model._agent, np.arange(data.valid.shape[1])
    sums = Summation(function, agent, data, len(rows), Group(), extra)(rows)
    names = agent.network.layout.names(*roles)
    *parts, terms = np.split(sums[:-1] / sums[-1], np.cumsum([agent.weights[name].size for name in names]))
    return {name: part.reshape(agent.weights[name].shape) for name, part in zip(names, parts, strict=True)}, terms
