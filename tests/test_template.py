"""Renaming and installing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import project
from project.config import recipes

from .helpers import copy_repository


def python(*args, path="", status=0, cwd=None):
    environment = os.environ | {"PYTHONPATH": str(path)}
    result = subprocess.run([sys.executable, *map(str, args)], env=environment, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *[(name, "not an identifier") for name in ("my-birds", "2birds", "class", "")],
        *[(name, "dependency") for name in ("torch", "yaml", "pillow")],
        ("json", "standard module"),
        ("tests", "folder"),
    ],
)
def test_rename_refuses(name, reason):
    root = copy_repository(Path("copy"))
    assert reason in python(root / "scripts" / "rename.py", name, status=2)
    assert (root / "src" / project.__name__).is_dir()


@pytest.mark.slow
def test_a_renamed_package_works_and_opens_old_checkpoints(trained):
    root, old = copy_repository(Path("copy").resolve()), project.__name__
    (root / "docs" / "note.md").write_text(f"This {old} is a {old}. Run python -m {old} fit.")
    python(root / "scripts" / "rename.py", "wrens")
    assert (root / "docs" / "note.md").read_text() == f"This {old} is a {old}. Run python -m wrens fit."
    assert f"from {old}" not in "".join(path.read_text("utf-8") for path in root.glob("[tb]*/*.py"))
    assert "python -m wrens predict" in python("-m", "wrens", "fit", "--ckpt_path", trained, path=root / "src")
    assert "Test accuracy" in python("-m", "wrens", "test", "--ckpt_path", trained, path=root / "src")


@pytest.mark.slow
def test_a_wheel_works_outside_the_checkout_with_every_recipe():
    python("-m", "pip", "install", "--no-deps", "--target", "site", copy_repository(Path("copy").resolve()))
    shutil.rmtree("copy")
    site = Path("site").resolve()
    assert f"Recipes for --config: {', '.join(recipes.known())}." in " ".join(
        python("-m", "project", "fit", "--help", path=site).split()
    )
    assert str(site) in python("-c", "from project.config.recipes import RECIPES; print(RECIPES)", path=site)
    small = ["--data.source", "demo", "--trainer.max_epochs", 1, "--trainer.limit_train_batches", 2]
    assert "Test accuracy" in python("-m", "project", "fit", "--config", "quick", *small, path=site)
