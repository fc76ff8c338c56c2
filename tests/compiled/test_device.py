"""The back end for GPUs, run through PJRT's client for the CPU."""

import os
import subprocess
import sys

import numpy as np
import pytest

from stable_baselines_lstm import PPO1
from stable_baselines_lstm._engine.backends import gpus, pjrt, probe
from stable_baselines_lstm._engine.backends.jax_runtime import jax
from stable_baselines_lstm._engine.trainer import placement
from stable_baselines_lstm.memory._choice import KINDS
from tests.learning.support import ROLLOUT, assert_close, make
from tests.support.marks import with_thorough
from tests.training.tiny import ALGORITHMS, BATCH, fingerprint, tiny

from .toys import walks


def assert_alike(learn):
    assert_close(learn(backend="pjrt").get_parameters(), learn(backend="native").get_parameters(), 5e-4)


@pytest.mark.parametrize("algorithm", with_thorough(ALGORITHMS, in_ci=["PPO1", "ACKTR", "SAC"]))
def test_each_algorithm_learns_what_it_does_natively(algorithm):
    assert_alike(lambda **where: tiny(algorithm, **where).learn(2 * BATCH))


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"lstm"}))
@pytest.mark.thorough
def test_each_kind_of_memory_learns_what_it_does_natively(kind):
    network = {"n_lstm": 4, "layers": [4], "memory": kind}
    assert_alike(lambda **where: tiny(policy_kwargs=network, **where).learn(BATCH))


@pytest.mark.parametrize("case", ["camera", "masks"])
def test_images_and_masks_learn_what_they_do_natively(case):
    assert_alike(lambda **where: make(case, **where).learn(ROLLOUT))


def test_a_compiled_environments_rollout_and_an_epoch_are_one_call_each(monkeypatch):
    assert_alike(lambda **where: tiny(env=walks(), **where).learn(2 * BATCH))
    model = tiny(env=walks(), backend="pjrt")
    spans = []
    run = pjrt.Device.run
    monkeypatch.setattr(pjrt.Device, "run", lambda *given: spans.append(given[-1] - given[-2]) or run(*given))
    model.learn(BATCH)
    assert [span for span in spans if span] == [16, 2, 2]


def test_the_weights_cross_once_for_a_rollout_and_once_for_an_update(monkeypatch):
    model = tiny(backend="pjrt")
    crossings = []
    mirror = pjrt.Device._mirror

    def counting(device, block):
        is_there = device._kept.get(pjrt.address_of(block)) is not None
        crossings.append(not is_there and np.shares_memory(block, model._trainer.bound.flat))
        return mirror(device, block)

    monkeypatch.setattr(pjrt.Device, "_mirror", counting)
    model.learn(BATCH)
    assert sum(crossings) == 2


def test_a_checkpoint_from_a_device_resumes_on_the_cpu_and_back(tmp_path):
    for steps, backend in enumerate(("pjrt", None, "pjrt"), start=1):
        model = tiny(backend=backend, schedule="constant").learn(steps * BATCH, checkpoint_dir=tmp_path)
    assert_close(model.get_parameters(), tiny(schedule="constant").learn(3 * BATCH).get_parameters(), 5e-4)


def test_a_file_does_not_ask_for_the_device_that_wrote_it(tmp_path):
    model = tiny()
    model.device = "gpu"
    model.save(tmp_path / "model")
    assert PPO1.load(tmp_path / "model").device == "auto"


def test_running_out_of_memory_names_the_settings_and_loses_no_work(tmp_path, monkeypatch):
    run = pjrt._run
    model = tiny(backend="pjrt")

    def greedy(plan, *given):
        if plan.flag is not None and model.num_timesteps > 2 * BATCH:
            jax.numpy.ones(2**58, np.uint8).block_until_ready()
        return run(plan, *given)

    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="lower the minibatch"):
        patch.setattr(pjrt, "_run", greedy)
        model.learn(3 * BATCH, checkpoint_dir=tmp_path)
    assert PPO1.load(max(tmp_path.glob("*.zip"))).num_timesteps == 2 * BATCH
    resumed = tiny(backend="pjrt").learn(3 * BATCH, checkpoint_dir=tmp_path)
    assert fingerprint(resumed) == fingerprint(tiny(backend="pjrt").learn(3 * BATCH))


def test_a_machine_without_tensorflow_trains_from_the_code_that_another_has_left():
    expected = fingerprint(tiny(backend="pjrt").learn(BATCH))
    program = "from tests.training.tiny import *; print(fingerprint(tiny(backend='pjrt').learn(BATCH)))"
    blocked = "import sys; sys.modules['tensorflow'] = None; "
    assert subprocess.check_output([sys.executable, "-c", blocked + program], text=True).strip() == expected


@pytest.mark.skipif(gpus.lack() is None, reason="there is a GPU")
def test_asking_for_a_gpu_that_is_not_there_says_what_to_do(monkeypatch):
    monkeypatch.setattr(gpus, "find_spec", lambda _: None)
    with pytest.raises(RuntimeError, match=r'pip install "\.\[gpu\]"'):
        tiny(device="gpu")
    monkeypatch.setattr(gpus, "find_spec", lambda _: True)
    with pytest.raises(RuntimeError, match="nvidia-smi"):
        tiny(device="gpu")
    with pytest.raises(ValueError, match="cuda"):
        tiny(device="cuda")


@pytest.mark.skipif(gpus.lack() is not None, reason="there is no GPU")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_gpu_learns_what_the_cpu_does(algorithm):
    found, expected = (tiny(algorithm, device=one).learn(2 * BATCH).get_parameters() for one in ("gpu", "cpu"))
    assert_close(found, expected, 1e-2)


def test_every_product_asks_for_full_precision(monkeypatch):
    texts = []
    run = pjrt._run

    def recording(*given):
        texts.append(run.lower(*given).as_text())
        return run(*given)

    monkeypatch.setattr(pjrt, "_run", recording)
    make("camera", backend="pjrt").learn(ROLLOUT)
    lines = "\n".join(set(texts)).splitlines()
    for product in ("stablehlo.dot", "stablehlo.convolution"):
        assert {"HIGHEST" in line for line in lines if product in line} == {True}


@pytest.fixture
def large_enough_for_a_gpu(monkeypatch):
    monkeypatch.setattr(gpus, "lack", lambda: None)
    monkeypatch.setattr(placement, "_WORTH_A_GPU", 0)


@pytest.mark.skipif(gpus.lack() is None, reason="there is a GPU")
def test_a_gpu_that_does_not_start_leaves_the_work_to_the_cpu_unless_it_was_asked_for(large_enough_for_a_gpu):
    with pytest.warns(UserWarning, match="GPU of rank 0 cannot be used.*training on the CPU"):
        model = tiny().learn(BATCH)
    assert fingerprint(model) == fingerprint(tiny(device="cpu").learn(BATCH))
    with pytest.raises(RuntimeError, match="failed on a small gradient"):
        tiny(device="gpu").learn(BATCH)


def test_the_probe_passes_a_sound_device_and_not_one_that_rounds_coarsely(monkeypatch):
    assert probe.fault_of("cpu") is None
    exact = probe._gradient_on("cpu")
    monkeypatch.setattr(probe, "_gradient_on", lambda kind: exact if kind == "cpu" else exact.astype(np.float16))
    assert "differs from the CPU's" in probe.fault_of.__wrapped__("gpu")


def test_the_cpu_takes_over_in_the_middle_of_an_iteration_from_a_device_that_cannot_compile(monkeypatch):
    expected = fingerprint(tiny(backend="pjrt").learn(BATCH))
    run = pjrt._run

    def refusing(plan, *given):
        if plan.flag is not None and pjrt.device("cpu").may_fall_back:
            raise jax.errors.JaxRuntimeError("INTERNAL: no kernel")
        return run(plan, *given)

    monkeypatch.setattr(pjrt, "_run", refusing)
    monkeypatch.setattr(pjrt.device("cpu"), "may_fall_back", True)
    with pytest.warns(UserWarning, match="the CPU takes over"):
        assert fingerprint(tiny(backend="pjrt").learn(BATCH)) == expected


def test_jax_is_told_to_spare_the_memory_before_an_environment_can_start_it():
    program = "import os, sys, stable_baselines_lstm; print(os.environ[sys.argv[1]], 'jax' in sys.modules)"
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    without = {key: value for key, value in os.environ.items() if key != name}
    assert subprocess.check_output([sys.executable, "-c", program, name], env=without).split() == [b"false", b"False"]
