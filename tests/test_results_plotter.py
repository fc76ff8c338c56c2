import sys

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

from stable_baselines_lstm import results_plotter
from stable_baselines_lstm.results_plotter import load_results, plot_curves, plot_results, ts2xy, window_func

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def write_run(folder, episodes):
    """Episode n has the return n and 10 steps, and ends after n half hours."""
    folder.mkdir()
    rows = "".join(f"{n},10,{1800 * n}\n" for n in range(1, episodes + 1))
    (folder / "monitor.csv").write_text('#{"t_start": 5}\nr,l,t\n' + rows)
    return folder


@pytest.mark.parametrize(("axis", "x"), [("timesteps", [10, 20]), ("episodes", [0, 1]), ("walltime_hrs", [0.5, 1])])
def test_each_axis_places_the_episodes(tmp_path, axis, x):
    assert np.array(ts2xy(load_results(write_run(tmp_path / "run", 2)), axis)).tolist() == [x, [1, 2]]


def test_a_window_is_placed_at_its_end_and_too_few_values_give_none():
    x = np.array([10, 20, 30])
    y = np.array([1, 3, 8])
    assert np.array(window_func(x, y, 2, np.mean)).tolist() == [[20, 30], [2, 5.5]]
    assert np.array(window_func(x, y, 5, np.mean)).tolist() == [[], []]


def test_each_folder_gets_dots_a_name_and_with_enough_episodes_a_mean(tmp_path):
    folders = [write_run(tmp_path / "long", 150), write_run(tmp_path / "$_$", 5), write_run(tmp_path / "empty", 0)]
    plot_results(folders, 1200, "timesteps", "Task")
    axes = pyplot.gca()
    assert [len(dots.get_offsets()) for dots in axes.collections] == [120, 5, 0]
    (line,) = axes.lines
    assert line.get_xydata()[[0, -1]].tolist() == [[1000, 50.5], [1200, 70.5]]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [str(folder) for folder in folders]
    assert (axes.get_title(), axes.get_xlabel()) == ("Task", "timesteps")


def test_there_can_be_more_curves_than_colours():
    plot_curves([(np.arange(100), np.full(100, n)) for n in range(30)], "episodes", "")
    assert len(pyplot.gca().lines) == 30


def test_the_command_writes_a_picture_or_says_why_not(tmp_path, monkeypatch, capsys):
    arguments = ["plot", "--dirs", str(write_run(tmp_path / "run", 5)), "--output", str(tmp_path / "curve.png")]
    monkeypatch.setattr(sys, "argv", arguments)
    results_plotter.main()
    assert pyplot.imread(tmp_path / "curve.png").std() > 0
    monkeypatch.setattr(sys, "argv", [*arguments, "--num_timesteps", "1e0"])
    with pytest.raises(SystemExit, match="1"):
        results_plotter.main()
    assert "no finished episode" in capsys.readouterr().err
