"""Upstream's `common` package."""

from .base_class import ActorCriticRLModel, BaseRLModel
from .cmd_util import make_vec_env
from .math_util import discount, explained_variance, explained_variance_2d, flatten_arrays, unflatten_vector
from .misc_util import boolean_flag, set_global_seeds, zipsame

__all__ = [
    "ActorCriticRLModel",
    "BaseRLModel",
    "boolean_flag",
    "discount",
    "explained_variance",
    "explained_variance_2d",
    "flatten_arrays",
    "make_vec_env",
    "set_global_seeds",
    "unflatten_vector",
    "zipsame",
]
