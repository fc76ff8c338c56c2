"""Whether loaded weights compute what they did when they were saved. Their shapes tell only part of that."""

import numpy as np

from ..aliases import Tree
from ..network.bound import BoundNetwork
from ..parameters import Role
from ..trainer.words import in_words


def evidence(bound: BoundNetwork) -> Tree:
    """The network's answer to a fixed question, which decides, and words with which to explain a difference."""
    shape = bound.network.architecture
    words = {name: in_words(getattr(shape, name)) for name in ("activation", "encoders", "encoder_options")}
    words["memory"] = in_words(shape.memory)
    words["order of layers"] = ", ".join(bound.network.layout.names(Role.POLICY))
    return {"words": words, "answer": _answer(bound)}


def difference(recorded: Tree, bound: BoundNetwork) -> str | None:
    now = evidence(bound)
    if np.shape(recorded["answer"]) == now["answer"].shape and np.allclose(
        recorded["answer"], now["answer"], 1e-3, 1e-5, True
    ):
        return None
    for name, words in now["words"].items():
        if recorded["words"][name] != words:
            return f"was saved with the {name} {recorded['words'][name]}, but the policy now has {words}"
    return "was saved with a policy whose code computed something else"


def _answer(bound: BoundNetwork) -> np.ndarray:
    network = bound.network
    observations = dict(network.blank_inputs(2).observations)
    for leaf in network.leaves:
        wave = np.sin(np.arange(2 * np.prod(leaf.shape, dtype=int)) + 1.0).reshape(2, *leaf.shape)
        values = wave if leaf.dtype == np.float32 else 127 * (1 + wave) if leaf.dtype == np.uint8 else 0 * wave
        observations[leaf.name] = (values + getattr(leaf.space, "start", 0)).astype(leaf.dtype)
        if leaf.is_list:  # one entity, so that the limit may change
            is_first = np.arange(leaf.shape[0])[:, None] == 0
            observations[leaf.name] = np.tile(is_first * (wave[0, 0] + 1), (2, 1, 1)).astype(np.float32)
    # Only the policy's own memory, which comes first, so that a critic may come and go.
    own = sum(memory.state_size for memory in network.architecture.memory)
    state = np.pad(
        np.cos(np.arange(2 * own, dtype=np.float32)).reshape(2, own) ** 2, [(0, 0), (0, network.state_size - own)]
    )
    return bound.policy_once(observations, state)
