import csv
import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stable_baselines_lstm import logger
from stable_baselines_lstm._engine.logs.tensorboard import EventWriter, run_folder
from tests.support.mpi import mpirun

pytestmark = pytest.mark.quick

PROGRESS = Path(__file__).parent / "data" / "reference" / "progress.csv"
FILES = ["log", "csv", "json"]


@pytest.fixture(autouse=True)
def unconfigured(monkeypatch):
    monkeypatch.delenv("OPENAI_LOGDIR", raising=False)
    monkeypatch.delenv("OPENAI_LOG_FORMAT", raising=False)
    default = logger.Logger(None, logger.Logger.DEFAULT.output_formats)
    monkeypatch.setattr(logger.Logger, "DEFAULT", default)
    monkeypatch.setattr(logger.Logger, "CURRENT", default)
    monkeypatch.setattr(logger.Logger, "_ever_configured", False)
    yield
    logger.Logger.CURRENT.close()


def dump(**row):
    logger.logkvs(row)
    logger.dumpkvs()


def run(folder, formats, *rows, resumed=False):
    with logger.ScopedConfigure(folder, formats):
        if resumed:
            logger.continue_logs()
        for row in rows:
            dump(**row)


def scalars(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder)).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_unconfigured_it_prints_a_table_and_makes_no_file(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump(steps=256, loss=0.123456)
    rule = "-" * 20
    assert capsys.readouterr().out == f"{rule}\n| loss  | 0.123    |\n| steps | 256      |\n{rule}\n"
    assert logger.get_dir() is None
    assert not logger.getkvs()
    assert not list(tmp_path.iterdir())


def test_the_environment_variables_choose_folder_and_formats(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_LOGDIR", str(tmp_path))
    monkeypatch.setenv("OPENAI_LOG_FORMAT", "json")
    dump(a=1)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"progress.json": '{"a": 1}\n'}


def test_long_keys_stay_apart_and_text_cannot_forge_a_row(capsys):
    dump(**{"reward_streams/curiosity/a": 1, "reward_streams/curiosity/b": "x\n| y \x1b"})
    assert capsys.readouterr().out.splitlines()[1:-1] == [
        r"| reward_streams/curiosity/a | 1           |",
        r"| reward_streams/curiosity/b | x\n| y \x1b |",
    ]


def test_levels_filter_messages_and_disabled_stops_rows(capsys):
    logger.debug("hidden")
    logger.info("shown", 1)
    logger.set_level(logger.ERROR)
    logger.warn("hidden")
    logger.error("bad")
    logger.set_level(logger.DISABLED)
    dump(a=1)
    assert capsys.readouterr().out == "shown 1\nbad\n"


def test_means_and_timings_gather_until_the_dump(monkeypatch):
    for value in (1, 2, 6):
        logger.logkv_mean("mean", value)
    for value in (5, None, 7):
        logger.logkv_mean("restarted", value)
    clock = iter([10.0, 12.0, 20.0, 23.0])
    timed = logger.profile("work")(lambda: "result")
    with monkeypatch.context() as patch:
        patch.setattr(logger.time, "time", lambda: next(clock))
        results = [timed(), timed()]
    assert results == ["result", "result"]
    assert logger.getkvs() == {"mean": 3, "restarted": 7, "wait_work": 5}


def test_a_quiet_dump_reaches_only_the_files(tmp_path, capsys):
    logger.configure(tmp_path)
    capsys.readouterr()
    logger.logkv("quiet", 1)
    logger.dump_to_files()
    assert capsys.readouterr().out == ""
    assert "| quiet | 1 |" in (tmp_path / "log.txt").read_text()
    assert logger.read_csv(tmp_path / "progress.csv").to_dict("list") == {"quiet": [1]}
    assert not logger.getkvs()


def test_an_unknown_format_is_named(tmp_path):
    with pytest.raises(ValueError, match="'xml'; choose among stdout"):
        logger.configure(tmp_path, ["xml"])


def test_a_users_own_output_gets_the_rows():
    class Collect(logger.KVWriter):
        def writekvs(self, kvs):
            rows.append(dict(kvs))

    rows = []
    logger.Logger.CURRENT = logger.Logger(None, [Collect()])
    logger.continue_logs()
    dump(a=1)
    assert rows == [{"a": 1}]


def test_all_formats_hold_the_same_numbers_when_keys_come_and_go(tmp_path):
    run(tmp_path, ["csv", "json", "tensorboard"], {"a": np.float32(0.5)}, {"b": np.array([2]), "a": -1}, {"b": 3})
    expected = pd.DataFrame({"a": [0.5, -1, np.nan], "b": [np.nan, 2, 3]})
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "progress.csv"), expected)
    pd.testing.assert_frame_equal(logger.read_csv(tmp_path / "progress.csv"), expected)
    pd.testing.assert_frame_equal(logger.read_json(tmp_path / "progress.json"), expected)
    pd.testing.assert_frame_equal(logger.read_tb(tmp_path / "tb"), expected)


def test_values_that_are_not_numbers_do_not_break_a_dump(tmp_path):
    run(tmp_path, [*FILES, "tensorboard"], {"n": 1, "list": np.eye(2), "text": "7", "none": None, "path": Path("p")})
    expected = {"n": 1, "list": [[1, 0], [0, 1]], "text": "7", "none": None, "path": "p"}
    assert json.loads((tmp_path / "progress.json").read_text()) == expected
    assert scalars(tmp_path / "tb") == {"n": [(1, 1)]}


TRICKY = ["=1+1", "@x", "-x", "+1", "\t=a", "007", "1,5", "NA", "nan", "True", "a,b", "a;b", 'say "hi"', "a\r\nb", "#3"]
TRICKY += ["'tis", "'=1", "é中", "a # b", "50%"]


def test_text_stays_text_and_no_cell_is_a_formula(tmp_path):
    run(tmp_path, ["csv"], *({"=note;": text} for text in TRICKY), {"=note;": "end", "later": -1})
    frame = logger.read_csv(tmp_path / "progress.csv")
    assert frame["=note;"].tolist() == [*TRICKY, "end"]
    with (tmp_path / "progress.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))] == ["-1"]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("a1.,;'\"#=-e \t\r\n|", min_size=1, max_size=5).filter(str.strip), min_size=1, max_size=4))
def test_any_text_survives_writing_resuming_and_reading(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("text")
    run(folder, ["csv"], *({"text": text} for text in texts))
    run(folder, ["csv"], {"text": "end", "more": 0.5}, resumed=True)
    assert logger.read_csv(folder / "progress.csv")["text"].tolist() == [*texts, "end"]


def test_configuring_leaves_an_earlier_run_alone_until_the_first_row(tmp_path):
    run(tmp_path, FILES, {"old": 1})
    before = {file: file.read_text() for file in tmp_path.iterdir()}
    logger.configure(tmp_path, FILES)
    logger.info("preparing")
    assert all(file.read_text().startswith(text) for file, text in before.items())
    dump(new=2)
    assert not any("old" in file.read_text().replace(str(tmp_path), "") for file in before)
    assert "preparing" in (tmp_path / "log.txt").read_text()
    assert logger.read_csv(tmp_path / "progress.csv").to_dict("list") == {"new": [2]}


@pytest.mark.parametrize("torn", ["3,0.1", '3,"two\nlin', "\0\0\0"])
def test_a_resumed_run_appends_and_drops_a_half_written_row(tmp_path, torn):
    run(tmp_path, [*FILES, "tensorboard"], {"a": 1, "b": 10}, {"a": 2, "b": 20})
    for name, tail in {"progress.csv": torn, "progress.json": '{"a": 3'}.items():
        with (tmp_path / name).open("a") as file:
            file.write(tail)
    run(tmp_path, [*FILES, "tensorboard"], {"b": 30, "a": 4}, resumed=True)
    expected = {"a": [1, 2, 4], "b": [10, 20, 30]}
    assert logger.read_csv(tmp_path / "progress.csv").to_dict("list") == expected
    assert logger.read_json(tmp_path / "progress.json").to_dict("list") == expected
    assert (tmp_path / "log.txt").read_text().count("| a |") == 3
    assert scalars(tmp_path / "tb")["a"] == [(1, 1), (2, 2), (3, 4)]


def test_a_resumed_run_appends_to_a_file_that_a_spreadsheet_saved(tmp_path):
    (tmp_path / "progress.csv").write_text('"a","b",\r\n1,0.5,\r\n', encoding="utf-8-sig")
    run(tmp_path, ["csv"], {"a": 2, "b": 1.5}, resumed=True)
    assert pd.read_csv(tmp_path / "progress.csv").to_dict("list") == {"a": [1, 2], "b": [0.5, 1.5]}


def test_a_resumed_run_leaves_a_file_that_it_cannot_read_as_it_is(tmp_path):
    (tmp_path / "progress.csv").write_text("a;b\n1;0,5\n")
    with pytest.raises(ValueError, match="separated by ';'"):
        run(tmp_path, ["csv"], {"a": 2, "b": 1.5}, resumed=True)
    assert (tmp_path / "progress.csv").read_text() == "a;b\n1;0,5\n"


RESAVED = {
    "as written": lambda text: text,
    "windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old mac line ends": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "empty rows": lambda text: ",,,\n" + text.replace("\n", "\n\n,,,\n"),
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "all quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "no last line end": str.rstrip,
    "a row being written": lambda text: text + "0.5,0.",
}


@pytest.mark.parametrize("change", RESAVED)
def test_upstreams_progress_file_reads_the_same_when_saved_again(tmp_path, change):
    (tmp_path / "progress.csv").write_bytes(RESAVED[change](PROGRESS.read_text()).encode())
    pd.testing.assert_frame_equal(logger.read_csv(tmp_path / "progress.csv"), pd.read_csv(PROGRESS))


def test_text_that_upstream_wrote_unmarked_stays_text(tmp_path):
    (tmp_path / "progress.csv").write_text("a,b,c,d\n1.2.3,NA,run #4,'tis\n")
    assert logger.read_csv(tmp_path / "progress.csv").values.tolist() == [["1.2.3", "NA", "run #4", "'tis"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        (b'a,b\n1,2\n"1,024",2\n', "line 3: cannot tell which number '1,024' is"),
        (b'a,b\n1,"0,5"\n', "line 2: cannot tell which number '0,5' is"),
        (b"a;b\n1;0,5\n", "line 1: the columns are separated by ';'"),
        (b'"a";"b"\n1;0,5\n', "line 1: the columns are separated by ';'"),
        (b"sep=;\na;b\n1;2\n", "line 1: the columns are separated by ';'"),
        (b"a\tb\n1\t2\n", r"line 1: the columns are separated by '\\t'"),
        (b"a,b\n1,(0.5)\n", "line 2: cannot tell which number"),
        (b"My run\na,b\n1,2\n", "line 2 has a value with no column name"),
        (b"1,2\n3,4\n", "line 1: expected distinct column names"),
        (b"a,b\n1,2\na,b\n", "line 3 repeats the column names"),
        (b'a,b\n1,"2\n3,4\n', "from line 2.*quote"),
    ],
)
def test_a_file_that_cannot_be_read_for_sure_gets_its_cause_named(tmp_path, content, cause):
    (tmp_path / "progress.csv").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        logger.read_csv(tmp_path / "progress.csv")


def test_tensorboard_reads_scalars_and_summaries_before_the_writer_is_closed(tmp_path):
    import tensorflow as tf

    summary = tf.compat.v1.Summary(value=[tf.compat.v1.Summary.Value(tag="own", simple_value=0.25)])
    writer = EventWriter(tmp_path / "run")
    writer.add_scalars({"loss": np.float32(1.5), "name": "text"}, np.int64(2**40))
    writer.add_summary(summary, 3)
    writer.add_summary(summary.SerializeToString(), global_step=4)
    assert scalars(tmp_path / "run") == {"loss": [(2**40, 1.5)], "own": [(3, 0.25), (4, 0.25)]}
    with pytest.raises(TypeError, match="add_scalars"):
        writer.add_summary(1.0, 5)
    writer.close()
    with pytest.raises(ValueError, match="is closed"):
        writer.add_scalars({"loss": 1}, 5)


def test_runs_are_numbered_after_the_highest_of_their_name(tmp_path):
    assert run_folder(tmp_path / "absent", "PPO1", new=True).name == "PPO1_1"
    for name in ["a[1]_2", "a[1]_10", "a[1]_b_40", "a[1]_50x", "group/b_3"]:
        (tmp_path / name).mkdir(parents=True)
    assert run_folder(tmp_path, "a[1]", new=True) == tmp_path / "a[1]_11"
    assert run_folder(tmp_path, "a[1]", new=False) == tmp_path / "a[1]_10"
    assert run_folder(tmp_path, "group/b", new=True) == tmp_path / "group/b_4"


def test_other_ranks_are_silent_unless_given_formats_and_then_have_their_own_files(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("""
import os
import resource
from stable_baselines_lstm import logger
logger.info("hello")
for folder, formats in [("default", None), ("chosen", ["csv"])]:
    logger.configure(folder, formats)
    logger.logkv("rank", int(os.environ["PMI_RANK"]))
    logger.dumpkvs()
""")
    job = mpirun(2, script, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("hello") == job.stdout.count("| rank |") == 1
    assert {file.name for file in (tmp_path / "default").iterdir()} == {"log.txt", "progress.csv"}
    ranks = {file.name: logger.read_csv(file)["rank"].tolist() for file in (tmp_path / "chosen").iterdir()}
    assert ranks == {"progress.csv": [0], "progress-rank001.csv": [1]}


def test_logs_and_callbacks_import_nothing_heavy(tmp_path):
    code = """
import sys
from stable_baselines_lstm import bench, logger, results_plotter
from stable_baselines_lstm.common import callbacks, evaluation
logger.configure(".", ["csv", "tensorboard"])
logger.logkv("a", 1)
logger.dumpkvs()
print(sorted({"tensorflow", "pandas", "matplotlib", "mpi4py"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr


@pytest.mark.parametrize(("value", "read"), [("a\0b", "a\\x00b"), ("x" * 200_000, "x" * 200_000)], ids=["NUL", "long"])
def test_no_value_makes_its_file_unreadable(value, read, tmp_path):
    output = logger.CSVOutputFormat(tmp_path / "progress.csv")
    output.writekvs({"note": value})
    output.writekvs({"note": "next", value: 1})
    output.close()
    assert logger.read_csv(tmp_path / "progress.csv")["note"].tolist() == [read, "next"]


@pytest.mark.parametrize("kind", ["CSVOutputFormat", "JSONOutputFormat", "HumanOutputFormat"])
def test_a_failed_write_names_the_file(kind, tmp_path):
    output = getattr(logger, kind)(tmp_path / "progress")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    output.writekvs({"a": 1})
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large.*progress"):
            output.writekvs({"a": 2})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
