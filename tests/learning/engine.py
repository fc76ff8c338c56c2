"""The tests' one way in to the update's internals. If a compiled function's signature changes, only this does."""

import copy
from contextlib import contextmanager
from unittest import mock

import numpy as np

from stable_baselines_lstm._engine import numpy_ops
from stable_baselines_lstm._engine.network.definition import Inputs
from stable_baselines_lstm._engine.parallel.group import Group
from stable_baselines_lstm._engine.parameters import Role
from stable_baselines_lstm._engine.rollout.sequences import Sequences
from stable_baselines_lstm.losses import Entropy, ValueLoss
from stable_baselines_lstm.ppo1.pposgd_simple import _ClippedSurrogate
from stable_baselines_lstm.trpo_mpi.trpo_mpi import _fisher_product, _Surrogate


@contextmanager
def updating_by(model, function):
    """Have `function(update, learner, data)` stand in for the algorithm's update."""
    kind = type(algorithm_of(model))
    update = kind.update
    with mock.patch.object(kind, "update", lambda self, *given: function(update.__get__(self), *given)):
        yield


def rollouts(model, count=1):
    """What the update would be given in `count` iterations, as `Sequences`. No weight is trained."""
    given = []
    with updating_by(model, lambda _, __, data: given.append(copy.deepcopy(data)) or {}):
        model.learn(count * model.n_batch)
    return given


def algorithm_of(model):
    return model._trainer.make_algorithm(model._trainer.config.at(1.0))


def learner_of(model):
    trainer = model._trainer
    return trainer.make_learner(
        bound=trainer.bound,
        state=trainer.state,
        group=Group(),
        optimizer=trainer.config.optimizer_in_use,
        rollout_config=trainer.rollout_config(),
        environments=model.n_envs,
        make_rng=lambda: np.random.default_rng(0),
        initial_parameters=trainer.bound.flat.copy(),
        extra_terms=trainer.extra_losses(trainer.config.at(1.0)),
    )


def update(model, data):
    """One update with the model's own settings. Returns its row of the log."""
    learner = learner_of(model)
    return algorithm_of(model).update(learner, data) | learner.log


def moment(model):
    """The optimiser's first moment; of K-FAC, one factor."""
    names = ("adam/mean", "rmsprop/square", "/wh:0/outputs")
    return next(x for name, x in model._trainer.state.buffers.items() if name.endswith(names))


def sequences(observations, actions, **fields):
    """From arrays [L, B, ...], in which every step counts."""
    steps = np.ones(observations.shape[:2], bool)
    fields = {
        "observations": observations,
        "actions": actions,
        "starts": ~steps,
        "state": np.zeros((steps.shape[1], 0)),
        **fields,
    }
    fields = {name: x.astype({"f": np.float32, "i": np.int32, "b": bool}[x.dtype.kind]) for name, x in fields.items()}
    return Sequences(**fields | {"observations": {"observation": fields["observations"]}}, present=steps, valid=steps)


def distribution(model):
    return model._trainer.bound.network.distribution


def policy_names(model):
    """The parameters that the action distribution depends on."""
    return model._trainer.bound.network.layout.names(Role.POLICY)


def stepwise(model, ops, weights, data):
    """Heads and normalised values, [L·B, ...], from one single step after another: no unroll, no custom gradient."""
    network = model._trainer.bound.network
    state = data.state
    outputs = []
    for t in range(len(data.valid)):
        observations = {name: array[t] for name, array in data.observations.items()}
        keep = np.float32(~data.starts[t])[:, None]
        legal = None if data.legal is None else data.legal[t]
        step = network.run(ops, weights, Inputs(observations, keep, state, legal))
        state = step.next_state(data.actions[t])
        outputs.append((step.policy, step.values))
    return [
        ops.reshape(ops.concat([ops.reshape(x, (-1,)) for x in part]), (data.valid.size, -1))
        for part in zip(*outputs, strict=True)
    ]


def ppo_gradient(model, data, clip, entropy_coefficient, value_coefficient):
    """The mean gradient by name, and the mean terms. Advantages are used as given; `clip` serves the value too."""
    terms = [_ClippedSurrogate(clip_range=clip), ValueLoss(value_coefficient, clip), Entropy(-entropy_coefficient)]
    means = learner_of(model).evaluate(terms, data)
    return by_name(model, means.gradient, Role.POLICY, Role.VALUE), means


def surrogate_gradient(model, data, entropy_coefficient=0.0):
    """TRPO's, by name. Advantages are used as given."""
    means = learner_of(model).evaluate([_Surrogate(), Entropy(entropy_coefficient)], data, [Role.POLICY])
    return by_name(model, means.gradient, Role.POLICY)


def fisher_product(model, data, tangent):
    """Undamped, over all sequences. `tangent` and the result are by name."""
    vector = np.concatenate([np.ravel(tangent[name]) for name in policy_names(model)]).astype(np.float32)
    product = learner_of(model).mean_of(_fisher_product, data, np.arange(data.valid.shape[1]), vector)
    return by_name(model, product, Role.POLICY)


def by_name(model, vector, *roles):
    return model._trainer.bound.network.layout.unpack(numpy_ops, vector, *roles)
