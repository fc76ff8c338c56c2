"""What `get_parameters` and `get_parameter_list` return."""

from collections import OrderedDict

import numpy as np

from .._engine.aliases import Tree


class _Shape(tuple[int, ...]):
    def as_list(self) -> list[int]:
        return list(self)


class ParameterName(str):
    """A parameter's name. Upstream lists TensorFlow variables, of which scripts ask the `name` and the `shape`."""

    shape: _Shape

    @classmethod
    def of(cls, name: str, shape: tuple[int, ...]) -> "ParameterName":
        parameter = cls(name)
        parameter.shape = _Shape(shape)
        return parameter

    @property
    def name(self) -> str:
        return str(self)

    def get_shape(self) -> _Shape:
        return self.shape


class Parameters(OrderedDict[str, np.ndarray]):
    """What `get_parameters` gives. Beside upstream's entries it tells `load_parameters` what they were shown."""

    inputs: Tree | None = None
