"""Each page's `python` blocks, run as one script in an empty folder."""

import multiprocessing
import os
import re
import runpy

import pytest

from tests.support.mpi import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


def run_example(folder):
    os.chdir(folder)
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    script = "\n".join(BLOCK.findall(page.read_text()))
    if page.name.startswith(("tutorial", "README")):
        script = re.sub(r"(learn\(|distill\(teacher, )[\d_]+", r"\g<1>1024", script)
        script = re.sub(r"(epochs=|learn_offline\()[\d_]+", r"\g<1>1", script).replace("1_000", "10")
    (tmp_path / "example.py").write_text(script)
    # Each page gets a process of its own, from a server that has imported TensorFlow once for all.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["stable_baselines_lstm._engine.backends.tensorflow_runtime"])
    process = context.Process(target=run_example, args=(tmp_path,))
    process.start()
    process.join()
    assert process.exitcode == 0


def test_the_readme_links_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}
