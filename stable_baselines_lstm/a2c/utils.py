"""Where scripts from before Stable Baselines 2.10 look for these."""

from ..common.schedules import Scheduler
from ..common.tf_layers import conv, conv_to_fc, linear, lstm

__all__ = ["Scheduler", "conv", "conv_to_fc", "linear", "lstm"]
