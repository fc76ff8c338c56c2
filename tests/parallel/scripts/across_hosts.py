"""Train, be preempted on one host, and resume. Rank 0 prints what each rank saw."""

import json
import os
import signal
import sys
from contextlib import suppress

from mpi4py import MPI

from tests.training.tiny import BATCH, At, fingerprint, send, tiny

world = MPI.COMM_WORLD
total = 20 * BATCH
with suppress(SystemExit):
    tiny().learn(total, At(total // 2, send(signal.SIGTERM)) if world.rank else None, checkpoint_dir=sys.argv[1])
resumed = tiny().learn(total, checkpoint_dir=sys.argv[1])
unbroken = tiny().learn(total)
buffers = resumed._trainer.state.buffers
seen = {
    "network": os.readlink("/proc/self/ns/net"),
    "neighbours": world.Split_type(MPI.COMM_TYPE_SHARED).size - 1,
    "states": [fingerprint(resumed), fingerprint(unbroken)],
    "gradient_bytes": buffers["policy+value/adam/mean"].nbytes * int(buffers["policy+value/adam/count"]),
}
if ranks := world.gather(seen):
    print(json.dumps(ranks))
