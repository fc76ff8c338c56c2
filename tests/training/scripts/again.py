"""Train each algorithm, and print all that could tell a process that compiles from one that does not.

usage: again.py [the folder that only rank 1 keeps its code in]
"""

import json
import os
import random
import sys

import numpy as np

from stable_baselines_lstm._engine.parallel.group import join
from tests.training.tiny import BATCH, fingerprint, tiny

group = join()
if sys.argv[1:] and group.rank == 1:
    os.environ["SB_LSTM_CACHE"] = sys.argv[1]
random.seed(0)
np.random.seed(0)
results = [fingerprint(tiny(algorithm).learn(3 * BATCH * group.size)) for algorithm in ("PPO1", "TRPO")]
reports = group.gather(
    {"results": [*results, random.random(), np.random.rand()], "traced": "tensorflow" in sys.modules}
)
if group.rank == 0:
    print(json.dumps(reports))
