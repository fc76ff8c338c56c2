"""Upstream's `common` package."""

from .._engine.unsupported import missing_names as _missing_names
from .base_class import ActorCriticRLModel, BaseRLModel, OffPolicyRLModel
from .cmd_util import make_vec_env
from .games import SelfPlay, TeamPlay
from .math_util import (
    discount,
    discount_with_boundaries,
    explained_variance,
    explained_variance_2d,
    flatten_arrays,
    unflatten_vector,
)
from .misc_util import boolean_flag, set_global_seeds, zipsame

__all__ = [
    "ActorCriticRLModel",
    "BaseRLModel",
    "OffPolicyRLModel",
    "SelfPlay",
    "TeamPlay",
    "boolean_flag",
    "discount",
    "discount_with_boundaries",
    "explained_variance",
    "explained_variance_2d",
    "flatten_arrays",
    "make_vec_env",
    "set_global_seeds",
    "unflatten_vector",
    "zipsame",
]

__getattr__ = _missing_names(__name__)
