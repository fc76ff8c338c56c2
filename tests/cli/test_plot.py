import argparse
from pathlib import Path

import numpy as np
import pytest

from stable_baselines_lstm.cli import curves, plot


def panels(separate=False):
    found = [curves.read(folder) for folder in curves.find([Path()])]
    return plot.draw(found, argparse.Namespace(separate=separate, title=None, x="steps", evaluations=False)).axes


def names(axes):
    return [text.get_text() for text in axes.figure.legends[0].get_texts()]


def test_seeds_share_a_mean_and_a_band_as_far_as_all_of_them_go(logged_run):
    logged_run("a", [(10, 0), (20, 1), (30, 2)], seed=0)
    logged_run("b", [(10, 4), (20, 6), (30, 8), (40, 12)], seed=1, steps=50)
    (axes,) = panels()
    assert names(axes) == ["PPO1 (2 runs)"]
    assert axes.lines[-1].get_xydata()[[0, -1]].tolist() == [[10, 2], [30, 5]]
    assert axes.collections[0].get_paths()[0].get_extents().get_points().tolist() == [[10, 0], [30, 8]]
    assert axes.lines[1].get_xydata().tolist() == [[30, 8], [40, 12]]
    assert names(panels(separate=True)[0]) == ["a", "b"]


def test_experiments_are_named_by_what_differs_and_environments_get_panels(logged_run):
    logged_run("a", [(10, 1)])
    logged_run("b", [(10, 1)], gamma=0.5)
    logged_run("c", [(10, 1)], algorithm="TRPO")
    logged_run("d", [(10, 1)], algorithm="TRPO", env="CartPole-v1")
    cue, cart_pole = panels()
    assert (cue.get_title(), cart_pole.get_title()) == ("Cue-v0", "CartPole-v1")
    assert names(cue) == ["PPO1, gamma=0.99", "PPO1, gamma=0.5", "TRPO"]
    assert cart_pole.lines[0].get_color() == cue.lines[2].get_color()


def test_what_a_killed_run_lost_is_left_out_in_steps_and_in_time(logged_run):
    logged_run("run", [(10, 0), (20, 1), (30, 9), (40, 9), (30, 2), (40, 3)])
    curve = curves.read(Path("run"))
    assert np.array([curve.x, curve.y]).tolist() == [[10, 20, 30, 40], [0, 1, 2, 3]]
    assert curves.read(Path("run"), "seconds").x.tolist() == [1, 2, 3, 4]


def test_a_point_is_the_mean_of_the_episodes_in_its_window(logged_run):
    logged_run("run", [(10, 0), (20, 2), (30, 10)])
    assert curves.read(Path("run"), window=20).y.tolist() == [0, 1, 6]


def test_monitor_files_are_drawn_beside_runs_under_their_folders_name(logged_run, command):
    logged_run("run", [(10, 1)])
    Path("_old $_$").mkdir()
    Path("_old $_$/monitor.csv").write_text('#{"t_start": 5}\nr,l,t\n1,10,1\n3,10,2\n')
    (axes,) = panels()
    assert names(axes) == ["_old $_$", "PPO1"]
    assert axes.lines[0].get_xydata().tolist() == [[10, 1], [20, 3]]
    assert command("plot . --out pictures/all.svg --title '$^$'").status == 0
    assert "<svg" in Path("pictures/all.svg").read_text()


def test_a_run_with_nothing_to_draw_is_named(logged_run, command, refusal):
    logged_run("young", [])
    assert "no finished episode in young" in refusal("plot young")
    logged_run("old", [(10, 1)])
    assert "no evaluation" in refusal("plot old --evaluations")
    assert ".png" in refusal("plot old --out curves.doc")
    status, _, err = command("plot old young")
    assert status == 0 and "young has no finished episode" in err


@pytest.mark.parametrize("column", ["steps", "total timesteps"])
def test_what_a_killed_run_lost_is_left_out_by_the_columns_of_the_off_policy_logs_too(logged_run, column):
    logged_run("run", [(10, 0), (20, 1), (30, 9), (40, 9), (30, 2), (40, 3)])
    log = Path("run/logs/progress.csv")
    log.write_text(log.read_text().replace("TimestepsSoFar", column).replace("TimeElapsed", "time_elapsed"))
    assert curves.read(Path("run")).y.tolist() == [0, 1, 2, 3]
