"""A project under mpirun: pretraining, worker processes, VecNormalize, and work that rank 0 does alone."""

import json
import os
import sys
import zlib

from mpi4py import MPI

from stable_baselines_lstm import PPO2, logger
from stable_baselines_lstm.common import make_vec_env
from stable_baselines_lstm.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines_lstm.common.vec_env import SubprocVecEnv, VecNormalize
from stable_baselines_lstm.gail import ExpertDataset, generate_expert_traj
from tests.dropin.tiny import STEPS, tiny


def digest(model):
    return zlib.crc32(b"".join(array.tobytes() for array in model.get_parameters().values()))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    rank = MPI.COMM_WORLD.Get_rank()
    logger.configure("logs", ["stdout", "csv"] if rank == 0 else [])
    env = VecNormalize(make_vec_env("Cue-v0", 2, seed=0, monitor_dir="logs", vec_env_cls=SubprocVecEnv))
    model = tiny(PPO2, env, n_steps=STEPS // 2, seed=None, tensorboard_log="boards", verbose=1)
    report = {"new": digest(model)}

    recording = generate_expert_traj(lambda _: 1, env="Cue-v0", n_episodes=10 + 20 * rank)
    model.pretrain(ExpertDataset(traj_data=recording, batch_size=STEPS, verbose=0), n_epochs=10, learning_rate=0.02)
    report |= {"pretrained": digest(model), "imitation": float(model.action_probability([1, 0, 0])[1])}

    def save_and_stop(_locals, _globals):
        if model.num_timesteps == 4:
            model.save("from_a_callback")
        return model.num_timesteps < 5 * STEPS

    callbacks = [CheckpointCallback(STEPS, f"rank{rank}")]
    if rank == 0:
        callbacks += [EvalCallback(env, n_eval_episodes=2, eval_freq=20, best_model_save_path="best"), save_and_stop]
    model.learn(1e9, callbacks)
    if rank == 0:
        model.save("final")
    report |= {"trained": digest(model), "steps": model.num_timesteps, "episodes": list(model.ep_info_buf)}
    report |= {"mean": env.obs_rms.mean.tolist(), "count": env.obs_rms.count}
    env.close()
    if reports := MPI.COMM_WORLD.gather(report):
        print(json.dumps({"ranks": reports, "saved": digest(PPO2.load("final"))}))
