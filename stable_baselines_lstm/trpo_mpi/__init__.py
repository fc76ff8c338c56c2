from .trpo_mpi import TRPO

__all__ = ["TRPO"]
