"""The peer that someone who wants only speed would write: a PPO iteration, gymnax's CartPole included, as one program.

This is the method of PureJaxRL (Lu et al. 2022). It has no log, callback, check or running statistic. The LSTM and the
GRU are written out, for JAX to differentiate. Any other memory is the library's own definition, traced by JAX.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax

from stable_baselines_lstm.memory._choice import KINDS

WIDTH = 64
GAMMA = 0.99
LAMBDA = 0.95
CLIP = 0.2
CARTPOLE, PARAMETERS = gymnax.make("CartPole-v1")
OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4))


def scan(body, weights, inputs, state):
    """Over rows that are steps × sequences, time first."""
    rows = state.shape[0]
    steps = jax.tree.map(lambda x: x.reshape(-1, rows, *x.shape[1:]), inputs)
    outputs = jax.lax.scan(lambda state, now: body(weights, now, state)[::-1], state, steps)[1]
    return outputs.reshape(-1, *outputs.shape[2:])


OPS = SimpleNamespace(
    **{name: getattr(jnp, name) for name in ("exp", "expm1", "sqrt", "tanh", "sin", "cos", "minimum")},
    **{name: getattr(jnp, name) for name in ("matmul", "reshape", "transpose")},
    sigmoid=jax.nn.sigmoid,
    log_softmax=jax.nn.log_softmax,
    concat=lambda parts, axis=-1: jnp.concatenate(parts, axis),
    split=lambda x, sizes: jnp.split(x, np.cumsum(sizes)[:-1], -1),
    spread=lambda row, like: jnp.broadcast_to(row, (like.shape[0], *row.shape[1:])),
    total=partial(jnp.sum, axis=-1),
    scan=scan,
)


class WrittenOut:
    """Takes only the parameters and the state's size from the library's memory. A subclass gives the `cell`."""

    def step(self, ops, weights, x, state):
        return self.cell(weights["wh"], (x @ weights["wx"] + weights["b"], 1.0), state)

    def unroll(self, ops, weights, x, keep, state):
        return scan(self.cell, weights["wh"], (x @ weights["wx"] + weights["b"], keep), state)


class Lstm(WrittenOut, KINDS["lstm"]):
    def cell(self, kernel, now, state):
        cell, hidden = jnp.split(state * now[1], 2, -1)
        admit, hold, show, candidate = jnp.split(now[0] + hidden @ kernel, 4, -1)
        cell = jax.nn.sigmoid(hold) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return hidden, jnp.concatenate([cell, hidden], -1)


class Gru(WrittenOut, KINDS["gru"]):
    def cell(self, kernel, now, state):
        state = state * now[1]
        given = jnp.split(now[0], 3, -1)
        recalled = jnp.split(state @ kernel, 3, -1)
        reset, hold = (jax.nn.sigmoid(given[gate] + recalled[gate]) for gate in (0, 1))
        candidate = jnp.tanh(given[2] + reset * recalled[2])
        state = candidate + hold * (state - candidate)
        return state, state


class Actor(NamedTuple):
    world: Any
    seen: Any
    keep: Any  # [N, 1]: 0 where an episode starts
    memory: Any


class Stack(NamedTuple):
    memories: tuple

    @property
    def state_size(self):
        return sum(memory.state_size for memory in self.memories)

    def initial_weights(self, rng):
        """The input is 64 wide, and a memory's output is as wide as its step makes it."""
        x = jnp.zeros((1, WIDTH))
        weights = []
        for memory in self.memories:
            declared = memory.parameters(x.shape[1]).items()
            weights.append({name: jnp.full(one.shape, one.initializer(rng, one.shape)) for name, one in declared})
            x, _ = memory.step(OPS, weights[-1], x, jnp.zeros((1, memory.state_size)))
        return weights

    def layers(self, weights, state):
        states = OPS.split(state, [memory.state_size for memory in self.memories])
        return zip(self.memories, weights, states, strict=True)

    def step(self, weights, x, state):
        states = []
        for memory, own_weights, own_state in self.layers(weights, state):
            x, after = memory.step(OPS, own_weights, x, own_state)
            states.append(after)
        return x, jnp.concatenate(states, -1)

    def unroll(self, weights, x, keep, state):
        for memory, own_weights, own_state in self.layers(weights, state):
            x = memory.unroll(OPS, own_weights, x, keep, own_state)
        return x


def memory_of(workload):
    kinds = KINDS | {"lstm": Lstm, "gru": Gru}
    return Stack(tuple(kinds[name](workload.lstm) for name in workload.memory.split())) if workload.lstm else None


def decide(workload, weights, seen, remember):
    """Log-probabilities, values, and whatever else `remember` gives."""

    def layer(name, x):
        return x @ weights[name]["w"] + weights[name]["b"]

    def tower(name):
        x = seen
        for number in range(workload.layers):
            x = getattr(jax.nn, workload.activation)(layer(f"{name}{number}", x))
        return x

    features, rest = remember(tower("actor")) if "memory" in weights else (tower("actor"), None)
    values = layer("value", features if "memory" in weights else tower("critic"))
    return jax.nn.log_softmax(layer("policy", features)), values[:, 0], rest


def chosen(logs, actions):
    return jnp.take_along_axis(logs, actions[:, None], 1)[:, 0]


@partial(jax.jit, static_argnums=0)
def iterate(workload, weights, moments, actor, key):
    memory = memory_of(workload)
    length = workload.sequence if workload.lstm else 1
    sequences = workload.steps // length * workload.envs

    def ask(actor):
        return decide(
            workload, weights, actor.seen, lambda x: memory.step(weights["memory"], x, actor.memory * actor.keep)
        )

    def act(actor, key):
        logs, values, after = ask(actor)
        keys = jax.random.split(key, 1 + workload.envs)
        actions = jax.random.categorical(keys[0], logs)
        seen, world, paid, ended, _ = jax.vmap(partial(CARTPOLE.step, params=PARAMETERS))(
            keys[1:], actor.world, actions
        )
        keep = 1.0 - ended
        return Actor(world, seen, keep[:, None], after), (
            actor.seen,
            actor.keep,
            actions,
            chosen(logs, actions),
            values,
            paid,
            keep,
        )

    def act_for_a_sequence(actor, keys):
        after, steps = jax.lax.scan(act, actor, keys)
        return after, (actor.memory, steps)

    def look_back(later, step):
        advantage = step[0] + GAMMA * LAMBDA * step[1] * later
        return advantage, advantage

    def loss(weights, state, *batch):
        seen, keep, actions, old, advantages, returns = (x.reshape(-1, *x.shape[2:]) for x in batch)
        logs, values, _ = decide(
            workload, weights, seen, lambda x: (memory.unroll(weights["memory"], x, keep, state), None)
        )
        ratio = jnp.exp(chosen(logs, actions) - old)
        entropy = -jnp.sum(jnp.exp(logs) * logs, 1)
        surrogate = jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantages)
        return jnp.mean(jnp.square(values - returns) / 2 - surrogate - 0.01 * entropy)

    def descend(trained, rows):
        gradient = jax.grad(loss)(trained[0], states if states is None else states[rows], *(x[:, rows] for x in table))
        change, moments = OPTIMIZER.update(gradient, trained[1])
        return (optax.apply_updates(trained[0], change), moments), None

    key, acting, *shuffling = jax.random.split(key, 2 + workload.epochs)
    actor, (states, steps) = jax.lax.scan(
        act_for_a_sequence, actor, jax.random.split(acting, (workload.steps // length, length))
    )
    states = jax.tree.map(lambda x: x.reshape(sequences, -1), states)
    *steps, values, paid, keep = (x.reshape(workload.steps, *x.shape[2:]) for x in steps)
    errors = paid * (1 - GAMMA) + GAMMA * keep * jnp.concatenate([values[1:], ask(actor)[1][None]]) - values
    advantages = jax.lax.scan(look_back, jnp.zeros(workload.envs), (errors, keep), reverse=True)[1]
    table = [
        jnp.moveaxis(x.reshape(-1, length, *x.shape[1:]), 1, 0).reshape(length, sequences, *x.shape[2:])
        for x in (*steps, (advantages - advantages.mean()) / (advantages.std() + 1e-8), advantages + values)
    ]
    order = jax.vmap(partial(jax.random.permutation, x=sequences))(jnp.stack(shuffling))
    trained = jax.lax.scan(descend, (weights, moments), order.reshape(-1, workload.minibatch // length))[0]
    return *trained, actor, key


def make(workload, seed):
    rng = np.random.default_rng(seed)
    memory = memory_of(workload)
    top = workload.lstm or WIDTH
    towers = {
        f"{name}{number}": (WIDTH if number else 4, WIDTH)
        for name in (["actor"] if memory else ["actor", "critic"])
        for number in range(workload.layers)
    }
    weights = {
        name: {"w": rng.normal(0, shape[0] ** -0.5, shape), "b": np.zeros(shape[1])}
        for name, shape in (towers | {"policy": (top, 2), "value": (top, 1)}).items()
    }
    if memory:
        weights["memory"] = memory.initial_weights(rng)
    weights = jax.tree.map(jnp.float32, weights)
    (key, *keys) = jax.random.split(jax.random.key(seed), 1 + workload.envs)
    seen, world = jax.vmap(partial(CARTPOLE.reset, params=PARAMETERS))(jnp.stack(keys))
    empty = jnp.zeros((workload.envs, memory.state_size)) if memory else None
    actor = Actor(world, seen, jnp.zeros((workload.envs, 1)), empty)
    return SimpleNamespace(workload=workload, carried=iterate(workload, weights, OPTIMIZER.init(weights), actor, key))


def learn(model, steps):
    for _ in range(steps // (model.workload.envs * model.workload.steps)):
        model.carried = jax.block_until_ready(iterate(model.workload, *model.carried))


def agree(function):
    return function()
