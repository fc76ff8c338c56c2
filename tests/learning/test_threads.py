import hashlib
import multiprocessing
import os
import subprocess
import threading

import pytest

from stable_baselines_lstm import PPO1, SAC, TRPO
from stable_baselines_lstm._engine.backends.native.program import Call
from stable_baselines_lstm._engine.parallel import host, threads
from stable_baselines_lstm.cli.children import Children
from tests.training.tiny import walks

from .support import assert_close

WIDE = {"policy_kwargs": {"layers": [256, 256]}, "seed": 0}


def ppo(**options):
    """Minibatches of three shards. An epoch's last fills one and a half."""
    sizes = {"timesteps_per_actorbatch": 288, "optim_batchsize": 384, "optim_epochs": 2}
    return PPO1("MlpPolicy", walks(), **sizes, **WIDE, **options).learn(576)


def trpo(**options):
    return TRPO("MlpPolicy", walks(), timesteps_per_batch=128, cg_iters=2, vf_iters=1, **WIDE, **options).learn(256)


def sac(**options):
    return SAC("MlpPolicy", "Pendulum-v1", batch_size=256, learning_starts=0, train_freq=16, **WIDE, **options).learn(
        288
    )


def bits_of(model):
    return hashlib.sha256(model._trainer.bound.flat).hexdigest()


@pytest.fixture
def threads_used(monkeypatch):
    names = set()
    call = Call.__call__
    monkeypatch.setattr(Call, "__call__", lambda *given: names.add(threading.current_thread().name) or call(*given))
    return names


@pytest.mark.parametrize("learn", [ppo, trpo, sac])
def test_the_weights_do_not_depend_on_the_number_of_threads(learn, threads_used):
    alone = bits_of(learn(n_cpu_tf_sess=1))
    assert len(threads_used) == 1
    assert [bits_of(learn(n_cpu_tf_sess=count)) for count in (2, 3)] == [alone] * 2
    assert len(threads_used) > 1


def test_shards_add_up_to_the_whole_minibatch(monkeypatch):
    sharded = ppo().get_parameters()
    monkeypatch.setattr(threads, "MOST_SHARDS", 1)
    assert_close(sharded, ppo().get_parameters(), 1e-4)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_threads_of_its_own():
    expected = bits_of(ppo(n_cpu_tf_sess=2))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(bits_of(ppo(n_cpu_tf_sess=2)) != expected), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ({"cpu.max": "max 100000\n"}, {}, 16),
        ({"cpu.max": "650000 100000\n"}, {}, 6),
        ({"cpu.max": "50000 100000\n"}, {}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, {}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, {"MPI_LOCALNRANKS": "3"}, 5),
        ({}, host.variables_for(1, 4), 4),
    ],
)
def test_a_process_takes_its_share_of_the_cores_that_it_may_use(tmp_path, monkeypatch, files, variables, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert host.own_cores() == expected


def test_a_new_child_takes_the_place_and_so_the_gpu_of_one_that_has_ended(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda _, env, **__: env)
    group = Children(3)
    for name in "abc":
        group.start(name)
    del group.running["b"]
    group.start("d")
    places = {}
    for name, variables in group.running.items():
        monkeypatch.setattr(os, "environ", variables)
        places[name] = host.place()
    assert places == {"a": 0, "c": 2, "d": 1}
