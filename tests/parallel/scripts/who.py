"""Print who this process is, before and after it has joined the others."""

import os

from stable_baselines_lstm.common.misc_util import mpi_rank_or_zero
from stable_baselines_lstm.parallel.group import join

before, group = mpi_rank_or_zero(), join()
os.write(1, f"{before} {group.rank} {group.size}\n".encode())
