import pytest

from stable_baselines_lstm._engine.envs.compiled_envs import CompiledEnvs


@pytest.fixture
def steps_in_python(monkeypatch):
    calls = []
    step = CompiledEnvs.step
    monkeypatch.setattr(CompiledEnvs, "step", lambda *given: calls.append(1) or step(*given))
    return calls
