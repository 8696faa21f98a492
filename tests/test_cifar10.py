"""On the real data, which CIFAR10_ROOT points to."""

import os
from pathlib import Path

import pytest

from .helpers import summary

ROOT = Path(os.environ["CIFAR10_ROOT"]).resolve() if "CIFAR10_ROOT" in os.environ else None
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not ROOT, reason="CIFAR10_ROOT is not set")]


def test_quick_reaches_about_85_percent(run):
    output = run("fit", "--config", "quick", "--data.root", ROOT, "--trainer.limit_test_batches", 0)
    assert "45,000 train, 5,000 val, 10,000 test" in output
    assert summary("version_0")["val_acc"] > 0.84
