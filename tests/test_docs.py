"""The commands and examples in the README and docs work, on small data."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from PIL import Image

from project import nets
from project.__main__ import COMMANDS
from project.config import parser
from project.data import sources
from project.data.sources import demo

from .helpers import REPOSITORY, SMALL, make_folder, summary

PAGES = {path.name: path.read_text("utf-8") for path in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]}
HAS_EXTRAS = (REPOSITORY / "src" / "project" / "extras" / "__init__.py").exists()


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", PAGES[page], re.DOTALL))
    return [shlex.split(line, comments=True) for line in re.findall(r"^python -m project (.*)", blocks, re.MULTILINE)]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    folder = REPOSITORY if page == "README.md" else REPOSITORY / "docs"
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", PAGES[page]) if not (folder / link).exists()] == []


@pytest.mark.skipif(not HAS_EXTRAS, reason="the docs describe the extras too")
@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_command_that_a_page_names_exists(page):
    assert set(re.findall(r"-m project (\w+)", PAGES[page])) <= COMMANDS.keys()


def test_the_tour_starts_at_the_net_that_fit_trains(run):
    net = re.search(r"^  net: (.*)", run("fit", "--print_config"), re.MULTILINE)[1]
    first_file = re.search(r"`(\S+\.py)`", PAGES["tour.md"])[1]
    assert Path(inspect.getfile(nets.NETS[net].func)).match(first_file)
    assert f"the row `{net}`" in PAGES["tour.md"]


@pytest.mark.skipif(not HAS_EXTRAS, reason="the docs describe the extras too")
@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_source_file_that_a_page_names_exists(page):
    paths = [path for folder in ("src", "tests", "scripts") for path in (REPOSITORY / folder).rglob("*.py")]
    assert [name for name in re.findall(r"`([\w/]+\.py)`", PAGES[page]) if not any(p.match(name) for p in paths)] == []


@pytest.mark.slow
def test_the_notebook_runs():
    notebook = nbformat.read(REPOSITORY / "docs" / "notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=Path.cwd())
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert summary("version_0")["test_acc"] > 0.8


@pytest.mark.slow
def test_a_notebooks_interrupt_saves_and_spares_the_kernel():
    stopping = """
import os, signal
from project import Classifier, fit
Classifier.on_before_backward = lambda self, loss: self.global_step == 2 and os.kill(os.getpid(), signal.SIGINT)
fit("demo", trainer={"limit_train_batches": 5, "max_epochs": 1})
"""
    cells = [nbformat.v4.new_code_cell(code) for code in (stopping, 'fit(ckpt_path="last")')]
    nbclient.execute(nbformat.v4.new_notebook(cells=cells), cwd=Path.cwd(), allow_errors=True)
    assert cells[0].outputs[-1].ename == "KeyboardInterrupt"
    assert "Resuming from" in str(cells[1].outputs)
    assert summary("version_0")["status"] == "finished"


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(page for page in PAGES if commands(page) or "```python" in PAGES[page]))
def test_the_commands_run(run, fit, monkeypatch, page):
    monkeypatch.setitem(sources.SOURCES, "cifar10", demo.load)
    monkeypatch.setitem(parser.TRAINER_DEFAULTS, "limit_train_batches", 1)
    make_folder(Path("photos"), {"cats": 4, "dogs": 4})
    make_folder(Path("new-photos"), {"cats": 3, "dogs": 3}, seed=1)
    Image.open("photos/cats/0.png").save("photo.jpg")
    shutil.copytree(REPOSITORY / "configs", "configs")
    fit()
    for words in commands(page):
        if "ddp" in words:  # its children run the command line again, so it needs a process of its own
            small = ["--data.source", "photos", *SMALL, "--trainer.accelerator", "cpu"]
            subprocess.run([sys.executable, "-m", "project", *words, *small], check=True)
        elif words[0] in COMMANDS or HAS_EXTRAS:
            run(*words)
    for block in re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL):
        if "onnxruntime" not in block:  # test_export.py runs that one
            exec(block, {})
