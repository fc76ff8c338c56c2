from .acer_simple import ACER

__all__ = ["ACER"]
