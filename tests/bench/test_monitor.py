import csv
import io
import json
import time
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

from stable_baselines_lstm._engine.envs.environments import as_environments
from stable_baselines_lstm.bench import Monitor, load_results
from stable_baselines_lstm.bench.monitor import LoadMonitorResultsError, get_monitor_files
from tests.support.mpi import mpirun
from tests.support.scripted import Clock, OldClock, play

pytestmark = pytest.mark.quick

REFERENCE = Path(__file__).parents[1] / "data" / "reference" / "cartpole.monitor.csv"


def record(path, *lengths, resumed=False, **options):
    env = Monitor(Clock(), path, **options)
    env.unwrapped.info = {"lives": 2}
    if resumed:
        env.continue_log()
    for length in lengths:
        env.unwrapped.length = length
        play(env, length)
    env.close()
    return env


@pytest.mark.parametrize(("kind", "values"), [(Clock, 5), (OldClock, 4)])
def test_it_records_episodes_in_the_style_of_what_it_wraps(tmp_path, kind, values):
    env = Monitor(kind(), tmp_path)
    assert isinstance(env.reset(), tuple) == (values == 5)
    env.step(0)  # cut short by the next reset
    last = play(env, 3)
    assert len(last) == values
    assert (last[-1]["episode"]["r"], last[-1]["episode"]["l"]) == (3, 3)
    assert (env.get_episode_rewards(), env.get_episode_lengths(), env.get_total_steps()) == ([3], [3], 4)
    assert load_results(tmp_path)[["r", "l"]].values.tolist() == [[3, 3]]
    env.reset()
    assert "episode" not in env.step(0)[-1]
    env.close()


def test_it_sits_between_gymnasiums_wrappers(tmp_path):
    inner = gymnasium.make("CartPole-v1", max_episode_steps=4)
    env = gymnasium.wrappers.TransformReward(Monitor(inner, tmp_path), lambda reward: 0)
    assert np.array_equal(env.reset(seed=1)[0], gymnasium.make("CartPole-v1").reset(seed=1)[0])
    last = [env.step(0) for _ in range(4)][-1]
    assert last[3] and last[4]["episode"]["r"] == 4
    env.set_wrapper_attr("gravity", 1.0)
    assert inner.unwrapped.gravity == env.get_wrapper_attr("gravity") == env.env.gravity == 1.0
    assert not env.has_wrapper_attr("absent")
    assert env.spec.id == json.loads((tmp_path / "monitor.csv").read_text().splitlines()[0][1:])["env_id"]
    env.close()


def test_it_sits_between_old_gyms_wrappers():
    import gym
    from gym.envs.classic_control import CartPoleEnv

    inner = CartPoleEnv()
    env = gym.wrappers.TransformReward(Monitor(gym.wrappers.TimeLimit(inner, 2), None), lambda reward: 0)
    env.reset(seed=0)
    assert [env.step(0) for _ in range(2)][-1][4]["episode"]["r"] == 2
    assert env.unwrapped is inner
    assert env.gravity == inner.gravity


def test_a_duck_typed_environment_gains_what_wrappers_expect():
    inner = OldClock()
    env = gymnasium.Wrapper(Monitor(inner, None))
    assert (env.unwrapped, env.spec, env.render_mode, env.metadata) == (inner, None, None, {"render_modes": []})
    assert env.get_wrapper_attr("clock") is inner.clock
    with pytest.raises(AttributeError, match="'absent'"):
        _ = env.env.absent


def test_an_array_reward_counts_as_a_number():
    env = Monitor(gymnasium.wrappers.TransformReward(Clock(), lambda reward: np.array([reward], np.float32)), None)
    assert play(env, 3)[-1]["episode"]["r"] == 3


@pytest.mark.parametrize(
    ("given", "made"),
    [("", "monitor.csv"), ("0", "0.monitor.csv"), ("a.monitor.csv", "a.monitor.csv"), ("new/", "new/monitor.csv")],
)
def test_the_file_is_named_after_the_path_and_can_be_loaded_at_once(tmp_path, given, made):
    Monitor(Clock(), f"{tmp_path}/{given}").close()
    folder = (tmp_path / made).parent
    assert get_monitor_files(folder) == [str(tmp_path / made)]
    assert load_results(folder).to_dict("list") == {"index": [], "r": [], "l": [], "t": []}


def test_keywords_are_recorded_and_their_text_stays_text(tmp_path):
    env = Monitor(Clock(1), tmp_path, reset_keywords=["level"], info_keywords="note")
    notes = ["=SUM(A1)", "007", "NA", "a,b\n#c"]
    for note in notes:
        env.unwrapped.info = {"note": note}
        env.reset(options={"level": 4})
        assert env.step(0)[-1]["episode"]["note"] == note
    env.close()
    assert load_results(tmp_path)[["level", "note"]].values.tolist() == [[4, note] for note in notes]
    assert ",'=SUM(A1)" in (tmp_path / "monitor.csv").read_text()


def test_misuse_gets_an_error_that_says_what_to_do():
    env = Monitor(OldClock(1), None, allow_early_resets=False, reset_keywords=("level",), info_keywords=("lives",))
    with pytest.raises(RuntimeError, match="call reset first"):
        env.step(0)
    with pytest.raises(ValueError, match="'level' is among Monitor's reset_keywords"):
        env.reset()
    env.reset(level=1)
    with pytest.raises(RuntimeError, match="allow_early_resets=True"):
        env.reset(level=1)
    with pytest.raises(KeyError, match="info_keywords has"):
        env.step(0)
    with pytest.raises(TypeError, match="wrap each of its members"):
        Monitor(gymnasium.vector.SyncVectorEnv([Clock]), None)


def test_an_earlier_file_stays_until_the_first_episode_replaces_it(tmp_path):
    record(tmp_path, 1, 2)
    before = (tmp_path / "monitor.csv").read_bytes()
    record(tmp_path)
    assert (tmp_path / "monitor.csv").read_bytes() == before
    record(tmp_path, 5)
    assert load_results(tmp_path).l.tolist() == [5]


def test_resuming_keeps_the_header_columns_and_time_origin_and_drops_a_torn_row(tmp_path):
    header = "#" + json.dumps({"t_start": time.time() - 1000, "env_id": "Old-v0"})
    (tmp_path / "monitor.csv").write_text(f"{header}\nr,l,t,old\n1.0,1,0.5,x\n2.0,2,0.")
    record(tmp_path, 5, resumed=True, info_keywords=("lives",))
    assert (tmp_path / "monitor.csv").read_text().splitlines()[:3] == [header, "r,l,t,old,lives", "1.0,1,0.5,x,"]
    results = load_results(tmp_path)
    assert results.l.tolist() == [1, 5]
    assert results.t[1] >= 1000


def test_an_episode_played_before_resuming_does_not_cost_the_earlier_rows(tmp_path):
    record(tmp_path, 1, 2)
    env = Monitor(Clock(3), tmp_path)
    play(env, 3)
    env.continue_log()
    env.continue_log()
    play(env, 3)
    env.close()
    assert load_results(tmp_path)[["index", "l"]].values.tolist() == [[0, 1], [1, 2], [2, 3], [3, 3]]


def test_a_run_that_has_checkpointed_never_brings_back_the_file_it_replaced(tmp_path):
    record(tmp_path, 1, 2)
    env = Monitor(Clock(3), tmp_path)
    play(env, 3)
    env.state_dict()
    env.continue_log()
    env.close()
    assert load_results(tmp_path).l.tolist() == [3]


def test_a_checkpoint_in_mid_episode_resumes_with_the_same_counters(tmp_path):
    first = Monitor(Clock(3), tmp_path)
    batch = as_environments(first)
    batch.reset()
    for action in [0, 1, 2, 0]:
        batch.step([action])
    state = batch.state_dict()
    first.close()
    second = Monitor(Clock(3), tmp_path)
    batch = as_environments(second)
    assert batch.load_state_dict(state)
    for action in [1, 9]:
        batch.step([action])
    second.close()
    assert (second.get_total_steps(), second.get_episode_rewards()) == (6, [3, 2])
    assert load_results(tmp_path).r.tolist() == [3, 2]


@pytest.mark.parametrize("earlier_run", [False, True])
@pytest.mark.parametrize("order", [(0, 1, 0, 1), (1, 0, 1, 0)])
def test_two_monitors_given_one_path_lose_no_episode(tmp_path, earlier_run, order):
    if earlier_run:
        record(tmp_path, 9)
    envs = [Monitor(Clock(length), tmp_path) for length in (1, 2)]
    for index in order:
        play(envs[index], index + 1)
    for env in envs:
        env.close()
    assert sorted(load_results(tmp_path).l) == [1, 1, 2, 2]


def test_ranks_keep_their_own_names_and_never_share_a_file(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("""
import os, sys
from stable_baselines_lstm.bench import Monitor
from tests.support.scripted import Clock, play
rank = int(os.environ["PMI_RANK"])
for path in ["shared/", f"own/{rank}"]:
    env = Monitor(Clock(rank + 1), path)
    if sys.argv[1] == "resume":
        env.continue_log()
    play(env, rank + 1)
""")
    for mode, expected in [("start", [1, 2]), ("resume", [1, 1, 2, 2]), ("start", [1, 2])]:
        job = mpirun(2, script, mode, cwd=tmp_path)
        assert job.returncode == 0, job.stderr
        assert sorted(load_results(tmp_path / "shared").l) == sorted(load_results(tmp_path / "own").l) == expected
        assert len(get_monitor_files(tmp_path / "shared")) == 2
        assert {file.name for file in (tmp_path / "own").iterdir()} == {"0.monitor.csv", "1.monitor.csv"}


def test_files_are_merged_on_one_clock(tmp_path):
    folder = tmp_path / "run[1]"
    folder.mkdir()
    (folder / "a.monitor.csv").write_text('#{"t_start": 100}\nr,l,t\n1.0,1,1.0\n4.0,4,9.0\n')
    (folder / "b.monitor.json").write_text('{"t_start": 105}\n{"r": 2.0, "l": 2, "t": 1.0}\n')
    (folder / "c.monitor.csv").write_text('#{"t_start": 107}\nr,l,t\n')
    (folder / "._a.monitor.csv").write_bytes(b"\0\5")
    expected = pd.DataFrame({"index": [0, 0, 1], "r": [1.0, 2, 4], "l": [1, 2, 4], "t": [1.0, 6, 9]})
    pd.testing.assert_frame_equal(load_results(folder), expected)


@pytest.mark.parametrize("tail", ["", "\n,,,\n", "3.0,3", "3.0,3,1.5,\n", "nan,3,1.5,False\n", "3.0,3,1.5,NA\n"])
def test_the_shortcut_for_plain_files_reads_what_the_full_reader_does(tmp_path, tail):
    text = '#{"t_start": 1}\nr,l,t,won\n0.1,1,0.401057,True\n-inf,2,1e-0,False\n' + tail
    frames = []
    for mark in ["", "\ufeff"]:  # which rules out the shortcut
        (tmp_path / "monitor.csv").write_bytes((mark + text).encode())
        frames.append(load_results(tmp_path))
    pd.testing.assert_frame_equal(*frames, check_exact=True)
    assert frames[0].r.tolist()[:2] == [0.1, -np.inf]


def test_upstreams_file_reads_the_same_after_a_spreadsheet_has_split_its_header(tmp_path):
    saved = io.StringIO()
    for row in csv.reader(REFERENCE.read_text().splitlines()):
        csv.writer(saved).writerows([row + [""] * (3 - len(row)), [""] * 3])
    (tmp_path / "monitor.csv").write_bytes(saved.getvalue().encode("utf-8-sig"))
    expected = pd.read_csv(REFERENCE, skiprows=1).reset_index()
    pd.testing.assert_frame_equal(load_results(tmp_path), expected)
    record(tmp_path, 5, resumed=True)
    assert sorted(load_results(tmp_path).l) == sorted([*expected.l, 5])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "found no"),
        ("r,l,t\n1,1,1\n", "lacks the line"),
        ('#{"t_start": 1};;\nr;l;t\n0,5;1;1\n', "line 2: the columns are separated by ';'"),
        ('#{"t_start": 1}\nreturn,l,t\n', "needs r, l and t"),
        ('#{"t_start": 1}\nr,l,t\n1,1,1\nTotal,1,1\n', "line 4: expected a number in the column r, found 'Total'"),
    ],
)
def test_what_cannot_be_loaded_gets_its_cause_named(tmp_path, content, cause):
    if content:
        (tmp_path / "monitor.csv").write_text(content)
    with pytest.raises(LoadMonitorResultsError, match=cause):
        load_results(tmp_path)


@pytest.mark.parametrize("last", ["3.0", "3.0,", "3.0,7", "3.0,7,"])
def test_a_last_row_that_was_cut_is_dropped_with_a_warning(last, tmp_path):
    (tmp_path / "monitor.csv").write_text('#{"t_start": 0}\nr,l,t\n1.0,5,0.1\n' + last)
    with pytest.warns(UserWarning, match="monitor.csv ends within a row"):
        assert load_results(tmp_path)["r"].tolist() == [1.0]
