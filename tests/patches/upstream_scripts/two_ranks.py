"""Train under mpirun from a different seed on each rank, and print what each rank ends with."""

import json

import numpy as np
from mpi4py import MPI
from scenarios import digest, make_model
from tasks import Noise


def train(algorithm):
    seen = []
    model = make_model(algorithm, env=Noise(), horizon=30, seed=MPI.COMM_WORLD.rank)
    before = digest(model)
    model.learn(180, lambda local, _: seen.append(local["observations"][local["i"]].copy()))
    parameters = model.get_parameters()
    return {
        "before": before,
        "after": digest(model),
        "seen": np.array(seen).tolist(),
        "moments": [parameters[f"model/obs_rms/{name}:0"].tolist() for name in ("mean", "var", "count")],
    }


if __name__ == "__main__":
    results = {algorithm: MPI.COMM_WORLD.gather(train(algorithm)) for algorithm in ("PPO1", "TRPO")}
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(results))
