from .acktr import ACKTR

__all__ = ["ACKTR"]
