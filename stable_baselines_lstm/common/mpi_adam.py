"""Adam across MPI ranks, for training loops of one's own."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._engine import numpy_ops
from .._engine.ops import on_host
from .._engine.parallel.errors import NonFiniteError, RankMismatchError
from .._engine.parallel.group import Communicator, join
from ..optimizers import Adam
from .math_util import flatten_arrays, unflatten_vector

__all__ = ["MpiAdam"]

_CHECK_EVERY = 100


class MpiAdam:
    """Updates `var_list`, of `tf.Variable`s or float arrays, in place and in float32.

    The ranks' gradients are averaged, or summed without `scale_grad_by_procs`. All ranks of `comm` must call
    `update`, `sync` and `check_synced` together.
    """

    def __init__(
        self,
        var_list: Iterable[Any],
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        scale_grad_by_procs: bool = True,
        comm: Communicator | None = None,
        sess: object = None,
    ) -> None:
        if sess is not None:
            raise TypeError("TensorFlow 2 has no sessions; leave out sess, and pass tf.Variables or NumPy arrays")
        self.var_list = list(var_list)
        if not self.var_list or not all(map(_is_variable, self.var_list)):
            raise TypeError(f"expected a list of tf.Variables or writable float arrays, but got {self.var_list!r}")
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = epsilon
        self.scale_grad_by_procs = scale_grad_by_procs
        self._group = join(comm)
        self.comm = self._group.comm if comm is None else comm
        self.step = 0  # how many updates have been made
        self.exp_avg, self.exp_avg_sq = np.zeros((2, self.getflat().size), np.float32)  # the gradient's two moments

    def getflat(self) -> np.ndarray:
        """All variables, as one new vector."""
        return flatten_arrays(self.var_list).astype(np.float32, copy=False)

    def setfromflat(self, theta: ArrayLike) -> None:
        """Set all variables from one vector."""
        values = unflatten_vector(self._as_flat(theta), [tuple(variable.shape) for variable in self.var_list])
        for variable, value in zip(self.var_list, values, strict=True):
            if isinstance(variable, np.ndarray):
                variable[...] = value
            else:
                variable.assign(value)

    def update(self, local_grad: ArrayLike, learning_rate: float) -> None:
        """Take one step against the ranks' gradients, each a vector in the order of `getflat`."""
        if self.step % _CHECK_EVERY == 0:
            self.check_synced()
        gradient = self._group.sum(self._as_flat(local_grad))
        if not np.isfinite(gradient).all():
            raise NonFiniteError(f"the gradient of update {self.step + 1} is not finite; no variable was changed")
        if self.scale_grad_by_procs:
            gradient /= self._group.size
        self.step += 1
        adam = Adam(self.beta1, self.beta2, self.epsilon)
        moments = {"mean": self.exp_avg, "square": self.exp_avg_sq}
        parameters, stepped = adam.step(numpy_ops, self.getflat(), gradient, moments, learning_rate, self.step)
        self.exp_avg[:] = on_host(stepped["mean"])
        self.exp_avg_sq[:] = on_host(stepped["square"])
        self.setfromflat(on_host(parameters))

    def sync(self) -> None:
        """Give every rank the variables of rank 0."""
        self.setfromflat(self._group.broadcast(self.getflat()))

    def check_synced(self) -> None:
        """Raise on every rank if any rank's variables differ from rank 0's."""
        digests = self._group.gather(hashlib.sha256(self.getflat().tobytes()).digest())
        if strays := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            raise RankMismatchError(f"the variables of rank(s) {strays} differ from rank 0's; call sync() first")

    def _as_flat(self, values: ArrayLike) -> np.ndarray:
        vector = np.array(values, np.float32)
        if vector.shape != self.exp_avg.shape:
            raise ValueError(f"got an array of shape {vector.shape}; expected one vector, {self.exp_avg.shape}")
        return vector


def _is_variable(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" and value.flags.writeable
    return hasattr(value, "assign")
