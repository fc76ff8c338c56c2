"""Print who this process is, before and after it has joined the others."""

import os

from stable_baselines_lstm._engine.parallel.group import join
from stable_baselines_lstm.common.misc_util import mpi_rank_or_zero

before = mpi_rank_or_zero()
group = join()
os.write(1, f"{before} {group.rank} {group.size}\n".encode())
