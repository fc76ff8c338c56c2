"""Logs, a teacher and fine-tuning on two ranks."""

from mpi4py import MPI

from stable_baselines_lstm import TD3
from tests.imitation.tasks import Aim, logs

world = MPI.COMM_WORLD
network = {"layers": [4], "n_lstm": 3}
settings = {"sequence_length": 4, "batch_size": 4, "train_freq": 32, "gradient_steps": 4, "buffer_size": 200}
model = TD3("MlpLstmPolicy", Aim(), policy_kwargs=network, normalize_rewards=True, seed=0, **settings)
data = logs(lambda target: target * (world.rank + 1), Aim(), 50 * (world.rank + 1))
model.add_to_replay_buffer(data)
model.pretrain(data, 1).learn_offline(100).distill(lambda target: target, 128).learn(256)
everything = [model._trainer.state.parameters, *model._trainer.state.buffers.values()]
copies = world.gather([array.tobytes() for array in everything])
if world.rank == 0:
    print(
        "identical" if copies[0] == copies[1] else "different",
        f"buffer_size={model.buffer_size}",
        f"steps={model.num_timesteps}",
    )
