from .pposgd_simple import PPO1

__all__ = ["PPO1"]
