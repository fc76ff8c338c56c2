"""usage: ranks.py FOLDER ROLLOUTS. Prints each rank's pool and fingerprint."""

import json
import sys

from mpi4py import MPI

from stable_baselines_lstm.common import SelfPlay
from tests.games.toys import Relay
from tests.training.tiny import BATCH, fingerprint, tiny

env = SelfPlay(Relay, 2, pool_interval=1)
model = tiny(env=env).learn(int(sys.argv[2]) * BATCH, checkpoint_dir=sys.argv[1])
pool = [[version, float(weights.sum())] for version, weights in env._pool._weights.items()]
reports = MPI.COMM_WORLD.gather([pool, fingerprint(model)])
if model.rank == 0:
    print(json.dumps(reports))
