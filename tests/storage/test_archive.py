import io
import json
import pickle
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from stable_baselines_lstm._engine.storage import limits
from stable_baselines_lstm._engine.storage.archive import FORMAT_VERSION, is_archive, read_archive, write_archive
from stable_baselines_lstm._engine.storage.errors import NewerFormatError, UnreadableFileError
from tests.storage.support import REFERENCE, assert_same, damaged, members_of, zip_of

pytestmark = pytest.mark.quick

# The content of data/format-1.zip.
TREE = {
    "z": [None, True, -3, 2**127 + 1, -(2**64), 0.1, -0.0, float("inf"), float("-inf"), float("nan")],
    "": ("é\n\0\ud800", b"\0\xff", b"", (), {}),
    "../model/pi/w:0": np.arange(6, dtype="<f4").reshape(2, 3),
    "array": {"tuple": "not a tag", "dict": {"int": "0x1"}},
    "numpy": [np.float64(0.5), np.bool_(True), np.uint64(2**64 - 1), np.array(7, "<i2"), np.zeros((0, 3), "<f8")],
}


def saved(tree, kind="model"):
    file = io.BytesIO()
    write_archive(file, kind, tree)
    return file


def forged(node, members=(), **manifest):
    manifest = {"format": "stable_baselines_lstm", "version": 1, "kind": "model", **manifest}
    return zip_of({"manifest.json": json.dumps({**manifest, "tree": {"dict": {"x": node}}}), **dict(members)})


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize("as_type", [str, Path])
def test_a_tree_comes_back_the_same_from_a_path(tmp_path, as_type):
    path = as_type(tmp_path / "model.zip")
    write_archive(path, "model", TREE)
    assert is_archive(path)
    assert_same(read_archive(path, "model"), TREE)


dtypes = st.one_of(arrays.scalar_dtypes(), arrays.unicode_string_dtypes(), arrays.byte_string_dtypes())
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(),
    arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)),
)
trees = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(trees)
def test_any_tree_comes_back_the_same(tree):
    assert_same(read_archive(saved({"tree": tree}), "model"), {"tree": tree})


def test_arrays_of_any_layout_come_back_writable_and_aligned():
    base = np.arange(12.0).reshape(3, 4)
    views = [base.T, base[::-1, ::2], base[:1, 0], np.broadcast_to(1.0, (2, 2)), np.array(1.0), np.ones(2, "f4,i2")]
    found = read_archive(saved({"views": views}), "model")["views"]
    assert_same(found, views)
    assert all(array.flags.writeable and array.flags.aligned for array in found)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_kept_file_of_each_version_loads(version):
    assert_same(read_archive(Path(__file__).parent / "data" / f"format-{version}.zip", "sample"), TREE)


def test_other_tools_read_the_file():
    file = saved(TREE)
    manifest = json.loads(members_of(file)["manifest.json"], parse_constant=pytest.fail)
    file.seek(0)
    assert_same(np.load(file)[manifest["tree"]["dict"]["../model/pi/w:0"]["array"]], TREE["../model/pi/w:0"])


def test_a_file_that_a_zip_tool_packed_again_loads():
    file = zip_of({"arrays/": b"", **dict(reversed(members_of(saved(TREE)).items()))}, zipfile.ZIP_DEFLATED)
    assert is_archive(file)
    assert_same(read_archive(file, "model"), TREE)


def test_is_archive_tells_ours_from_others_and_keeps_the_position():
    ours = saved(TREE).getvalue()
    others = [(REFERENCE / name).read_bytes() for name in ("lstm_discrete.zip", "ppo1_cartpole.pkl", "progress.csv")]
    for content in [ours, ours[:100], *others, b""]:
        file = io.BytesIO(content)
        file.seek(7)
        assert is_archive(file) == (content in (ours, ours[:100]))
        assert file.tell() == 7


def test_a_damaged_file_loads_whole_or_is_refused(tmp_path):
    refused = 0
    path = tmp_path / "model.zip"
    for content in damaged(saved(TREE).getvalue(), 1500, seed=0):
        path.write_bytes(content)
        is_archive(path)
        try:
            tree = read_archive(path, "model")
        except UnreadableFileError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            assert_same(tree, TREE)
    assert 1000 < refused < 1500


def test_a_newer_format_says_to_upgrade():
    with pytest.raises(NewerFormatError, match=rf"version {FORMAT_VERSION + 1}, is newer.*upgrade"):
        read_archive(forged({"unheard of": 1}, version=FORMAT_VERSION + 1), "model")


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (saved({}, "checkpoint"), "is a checkpoint file; expected a model file"),
        (io.BytesIO(), "is empty"),
        (io.BytesIO(b"<html>"), "begins with b'<html>'"),
        (io.BytesIO(b"version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (zip_of({"notes.txt": ""}), r"zip of \['notes.txt'\]"),
        (forged(1, format="another", version=9), "without the manifest"),
        (forged({"set": []}), "unknown type"),
        (forged({"array": "a"}), "missing"),
        (forged([{"array": "a"}] * 2, {"a": npy(np.ones(2))}), "used twice"),
        (forged({"array": "a"}, {"a": npy(np.array([print], object))}), "pickled Python objects"),
        (forged({"array": "a"}, {"a": pickle.dumps(1)}), "damaged"),
        (forged(nested(limits.MAX_DEPTH)), "nesting"),
        (zip_of({"manifest.json": "[" * 1_000_000}), "nesting"),
        (zip_of({"manifest.json": "{}"}, zipfile.ZIP_BZIP2), "zip method 12"),
    ],
)
def test_a_bad_file_is_told_apart(file, message):
    with pytest.raises(UnreadableFileError, match=message):
        read_archive(file, "model")


def claiming(size):
    """A file whose directory says that each of its two arrays unpacks to `size` bytes."""
    content = bytearray(saved({"a": np.ones(2), "b": np.ones(2)}).getvalue())
    for name in (b"arrays/0.npy", b"arrays/1.npy"):
        struct.pack_into("<I", content, content.rindex(name) - 22, size)
    return io.BytesIO(content)


def with_long_directory():
    entries = bytes(6 * 2**20)
    return io.BytesIO(b"PK\3\4" + entries + struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, len(entries), 4, 0))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: claiming(2**32 - 2), "unpacked size .* beyond the limit"),
        (lambda: claiming(2**30), "claims more bytes"),
        (
            lambda: forged({"array": "a"}, {"a": npy(np.ones(1)).replace(b"(1,), }" + b" " * 9, b"(1000000000,), }")}),
            "8 b",
        ),
        (lambda: zip_of({"manifest.json": b" " * (limits.MAX_JSON_BYTES + 1)}, zipfile.ZIP_DEFLATED), "JSON.* limit"),
        (with_long_directory, "list of members"),
    ],
)
def test_an_oversized_file_is_refused_before_memory_is_taken(make, message):
    file = make()
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableFileError, match=message):
            read_archive(file, "model")
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_the_limits_are_the_same_for_reading_and_writing(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBERS", 3)
    tree = {"deep": nested(limits.MAX_DEPTH - 1), "a": b"", "b": b""}
    assert read_archive(saved(tree), "model") == tree
    with pytest.raises(UnreadableFileError, match="number of members"):
        saved({**tree, "c": b""})
    with pytest.raises(UnreadableFileError, match="number of members"):
        read_archive(forged(1, dict.fromkeys("abc", "")), "model")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nested(limits.MAX_DEPTH), UnreadableFileError, "nesting"),
        (lambda: np.broadcast_to(0.0, 2**40), UnreadableFileError, "size in bytes"),
        (lambda: " " * limits.MAX_JSON_BYTES, UnreadableFileError, "JSON"),
        (lambda: [0, {1}], TypeError, r"set at \['x'\]\[1\]"),
        (lambda: {1: 2}, TypeError, "key 1"),
        (lambda: np.array([None]), TypeError, "ndarray"),
        (lambda: np.ma.array([1], mask=[True]), TypeError, "MaskedArray"),
    ],
)
def test_what_could_not_be_read_back_is_not_written(make, error, message):
    file = io.BytesIO()
    with pytest.raises(error, match=message):
        write_archive(file, "model", {"x": make()})
    assert file.getvalue() == b""


def test_a_missing_file_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_archive(tmp_path / "absent.zip", "model")
    with pytest.raises(FileNotFoundError):
        is_archive(tmp_path / "absent.zip")


def test_a_text_file_object_is_refused():
    with pytest.raises(TypeError, match="'rb'"):
        read_archive(io.StringIO(), "model")
    with pytest.raises(TypeError, match="'wb'"):
        write_archive(io.StringIO(), "model", {})


def test_files_and_expert_data_need_no_heavy_import():
    script = (
        "import sys, stable_baselines_lstm._compat.files, stable_baselines_lstm.gail;"
        "print({'tensorflow', 'mpi4py', 'imageio', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
