"""Adam on a flat vector. Ranks that feed it the same summed gradient stay bit-identical."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ..native.program import Program


class Adam:
    """Kingma and Ba 2015, in the form of their section 2: bias correction is folded into the step size."""

    def __init__(self, size: int, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8) -> None:
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.mean = np.zeros(size, np.float32)
        self.square = np.zeros(size, np.float32)
        self.steps = 0

    def bind(self, parameters: np.ndarray, gradient: np.ndarray) -> Callable[..., None]:
        """`step(stepsize, scale=1)`, which moves `parameters` against `scale` times what `gradient` holds by then.

        The gradient's surplus length is ignored.
        """
        numbers, state = np.zeros(6, np.float32), [self.mean, self.square, parameters]
        run = _compiled_step(len(parameters)).bind([*state, gradient[: len(parameters)], numbers], state)

        def step(stepsize: float, scale: float = 1.0) -> None:
            self.steps += 1
            beta1, beta2 = self.beta1, self.beta2
            rate = float(stepsize) * math.sqrt(1 - beta2**self.steps) / (1 - beta1**self.steps)
            numbers[:] = beta1, beta2, (1 - beta1) * scale, math.sqrt(1 - beta2) * scale, self.epsilon, rate
            run()

        return step

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.mean.copy(), "square": self.square.copy(), "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mean[:], self.square[:], self.steps = state["mean"], state["square"], state["steps"]


@lru_cache(maxsize=64)
def _compiled_step(size: int) -> "Program":
    """NumPy would take a dozen passes over memory. Each operation is rounded as IEEE 754 says, on every CPU alike."""
    from ..native.graph import Graph
    from ..native.program import Program, code_for

    graph = Graph()
    mean, square, parameters, gradient = (graph.argument((size,), np.float32) for _ in range(4))
    beta1, beta2, to_mean, to_root, epsilon, rate = graph.unstack(graph.argument((6,), np.float32))
    add, multiply = partial(graph.apply, "add"), partial(graph.apply, "multiply")
    mean = add(multiply(mean, beta1), multiply(gradient, to_mean))
    root = multiply(gradient, to_root)
    square = add(multiply(square, beta2), multiply(root, root))
    direction = graph.apply("divide", mean, add(graph.apply("sqrt", square), epsilon))
    return Program(code_for(graph, [mean, square, graph.apply("subtract", parameters, multiply(direction, rate))]))
