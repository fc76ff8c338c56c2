"""usage: many.py FOLDER ROLLOUTS [compiled]

Prints each rank's count of rollouts, fingerprint and sum of observations. At step $STOP_AT, rank 11 gets SIGTERM.
"""

import json
import os
import signal
import sys

from mpi4py import MPI

from tests.training.tiny import BATCH, At, fingerprint, send, tiny

world = MPI.COMM_WORLD
env = None
if "compiled" in sys.argv:
    from tests.compiled.toys import walks

    env = walks()
model = tiny(env=env, schedule="constant")
stop = At(int(os.environ["STOP_AT"]), send(signal.SIGTERM)) if world.rank == 11 and "STOP_AT" in os.environ else None
try:
    model.learn(int(sys.argv[2]) * BATCH, stop, checkpoint_dir=sys.argv[1])
finally:
    seen = model._trainer.collector.segment.observations["observation"].sum()
    reports = world.gather((model.num_timesteps // BATCH, fingerprint(model), float(seen)))
    if world.rank == 0:
        print(json.dumps(reports), flush=True)
