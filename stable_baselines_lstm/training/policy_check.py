"""Whether loaded weights compute what they did when they were saved. Their shapes tell only part of that."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..network.agent import Agent
from .agreement import in_words


def evidence(agent: Agent, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The network's answer to a fixed question, which decides, and words with which to explain a difference."""
    shape = agent.network.architecture
    words = {name: in_words(getattr(shape, name)) for name in ("activation", "encoders", "encoder_options")}
    words["order of layers"] = ", ".join(name for name in weights if not name.startswith("model/critic/"))
    twin = Agent(agent.network)
    for name, array in weights.items():
        twin.weights[name][...] = array
    return {"words": words, "answer": _answer(twin)}


def difference(recorded: Mapping[str, Any], agent: Agent) -> str | None:
    now = evidence(agent, agent.weights)
    if np.shape(recorded["answer"]) == now["answer"].shape and np.allclose(
        recorded["answer"], now["answer"], 1e-3, 1e-5, True
    ):
        return None
    for name, words in now["words"].items():
        if recorded["words"][name] != words:
            return f"was saved with the {name} {recorded['words'][name]}, but the policy now has {words}"
    return "was saved with a policy whose code computed something else"


def _answer(agent: Agent) -> np.ndarray:
    network = agent.network
    observations = {}
    for leaf in network.leaves:
        wave = np.sin(np.arange(2 * np.prod(leaf.shape, dtype=int)) + 1.0).reshape(2, *leaf.shape)
        values = wave if leaf.dtype == np.float32 else 127 * (1 + wave) if leaf.dtype == np.uint8 else 0 * wave
        observations[leaf.name] = (values + getattr(leaf.space, "start", 0)).astype(leaf.dtype)
    return agent.decide_once(agent.inputs(observations, np.ones(2, bool), agent.initial_state(2))).head
