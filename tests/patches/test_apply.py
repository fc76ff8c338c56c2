"""The script that applies, checks and reverts the series, run by Python 3.7 on a copy of the real library."""

import os
import shutil
import subprocess

import pytest

from tests.patches.library import PATCHES, copy_library, run_python

SERIES = sorted(PATCHES.glob("*.patch"))


@pytest.fixture
def site(upstream_python, tmp_path):
    return copy_library(upstream_python, tmp_path / "site packages")


@pytest.fixture
def script(upstream_python, site):
    def run(*args, patches=PATCHES):
        # -S hides the installed packages: the script may need only the standard library.
        return run_python(upstream_python, site, "-S", patches / "apply.py", *args)

    return run


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): (path.read_bytes(), path.stat().st_mode) for path in files}


def apply_by_hand(site, patches):
    for patch in patches:
        output = subprocess.run(["patch", "-p1", "-i", patch], cwd=site, check=True, capture_output=True).stdout
        assert b"offset" not in output and b"fuzz" not in output


def assert_refused(script, site, message, commands=("apply", "check", "revert"), **options):
    before = snapshot(site)
    for command in commands:
        result = script(command, **options)
        assert result.returncode == 2
        assert message in result.stderr and "Traceback" not in result.stderr
        assert snapshot(site) == before


def test_reverting_restores_every_byte_and_repeats_are_harmless(script, site):
    (site / "stable_baselines/common/runners.py").chmod(0o640)
    original = snapshot(site)
    assert script("check").returncode == 1
    assert snapshot(site) == original

    assert "is now patched" in script("apply").stdout
    patched = snapshot(site)
    assert "is already patched" in script("apply").stdout
    assert script("check").returncode == 0
    assert snapshot(site) == patched != original

    assert "is now unpatched" in script("revert").stdout
    assert "is already unpatched" in script("revert").stdout
    assert snapshot(site) == original


def test_reverting_removes_the_bytecode_of_added_files(upstream_python, script, site):
    original = snapshot(site)
    script("apply")
    run_python(upstream_python, site, "-m", "py_compile", site / "stable_baselines/common/sequences.py")
    assert list(site.rglob("sequences.*.pyc"))
    script("revert")
    assert snapshot(site) == original


def test_patch_gives_the_same_files_as_the_script(site, patched_library):
    apply_by_hand(site, SERIES)
    assert snapshot(site) == snapshot(patched_library)


@pytest.mark.parametrize("command", ["apply", "revert"])
def test_a_partly_patched_copy_can_go_either_way(script, site, patched_library, command):
    expected = snapshot(patched_library if command == "apply" else site)
    apply_by_hand(site, SERIES[:6])
    check = script("check")
    assert check.returncode == 1
    assert [patch for patch in SERIES if patch.name in check.stdout] == SERIES[6:]
    assert script(command).returncode == 0
    assert snapshot(site) == expected


def test_the_folder_may_be_the_package_or_its_parent(script, site):
    assert script("apply", site / "stable_baselines").returncode == 0
    assert script("check", site).returncode == 0
    assert "is not Stable Baselines" in script("apply", site.parent).stderr


def test_a_hard_linked_twin_is_left_alone(script, site, tmp_path):
    os.link(site / "stable_baselines/common/input.py", tmp_path / "twin")
    original = (tmp_path / "twin").read_bytes()
    assert script("apply").returncode == 0
    assert (tmp_path / "twin").read_bytes() == original


def test_a_python_without_the_library_is_told_so(script, site):
    shutil.rmtree(site / "stable_baselines")
    assert_refused(script, site, "has no stable_baselines")


def test_another_version_is_refused(script, site):
    (site / "stable_baselines/version.txt").write_text("2.10.1\n")
    assert_refused(script, site, "is version 2.10.1, and the patches are for 2.10.2")


@pytest.mark.parametrize("already_patched", [False, True])
def test_an_edited_file_is_refused(script, site, already_patched):
    if already_patched:
        script("apply")
    with (site / "stable_baselines/trpo_mpi/utils.py").open("a") as file:
        file.write("# mine\n")
    assert_refused(script, site, "trpo_mpi/utils.py has been edited")


def test_a_users_file_with_the_name_of_a_new_one_is_kept(script, site):
    (site / "stable_baselines/common/recurrent.py").write_text("mine = 1\n")
    assert_refused(script, site, "common/recurrent.py has been edited")


def test_a_library_with_windows_line_endings_is_told_the_cause(script, site):
    path = site / "stable_baselines/common/input.py"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert_refused(script, site, "common/input.py has Windows line endings")


def test_patches_with_windows_line_endings_apply(script, site, patched_library, tmp_path):
    patches = shutil.copytree(PATCHES, tmp_path / "patches")
    for patch in patches.glob("*.patch"):
        patch.write_bytes(patch.read_bytes().replace(b"\n", b"\r\n"))
    assert script("apply", patches=patches).returncode == 0
    assert snapshot(site) == snapshot(patched_library)


@pytest.mark.parametrize("damage", ["truncated", "missing"])
def test_a_damaged_series_changes_nothing(script, site, tmp_path, damage):
    patches = shutil.copytree(PATCHES, tmp_path / "patches")
    if damage == "truncated":
        (patches / SERIES[-1].name).write_bytes(SERIES[-1].read_bytes()[:-60])
    else:
        (patches / SERIES[1].name).unlink()
    assert_refused(script, site, "is damaged, or a patch before it is missing", ["apply"], patches=patches)


def test_a_failed_write_undoes_those_before_it(script, site):
    # A folder in the draft's place stops even root, whom permissions would not.
    (site / "stable_baselines/trpo_mpi/trpo_mpi.py.patching").mkdir()
    assert_refused(script, site, "No file was changed", ["apply"])
