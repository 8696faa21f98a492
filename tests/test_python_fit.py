"""`fit()` in Python."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback

import project
from project import Classifier, load

from .helpers import LOGS, assert_same_run, rows, summary


def fit(name, **options):
    settings = {"data": {"source": "demo", "image_size": 16, "batch_size": 30, "mean": (0.5, 0.5, 0.5)}, "seed": 3}
    return project.fit("quick", name=name, model={"lr": 0.05}, **settings, **options)


def test_it_gives_the_commands_run_again_and_again_and_from_threads(run):
    line = "--config quick --model.lr 0.05 --data.source demo --data.image_size 16 --data.batch_size 30"
    run("fit", *line.split(), "--data.mean", "[0.5, 0.5, 0.5]", "--seed_everything", 3, "--name", "command")
    first = fit("first")
    assert (first.path, first.summary()) == (LOGS / "first", summary("first"))
    assert len(first.history()) == 2
    assert load(first).saved.path == first.path / "checkpoints" / "best.ckpt"
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, ["007", "1e3"]))
    for name in ("first", "007", "1e3"):
        assert_same_run("command", name)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"model": {"lrr": 1}}, "lrr"), ({"data": {"batch_size": 0}}, "above 0"), ({"model": {"net": object()}}, "plain")],
)
def test_bad_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        project.fit("demo", **options)
    assert not LOGS.exists()


@pytest.mark.parametrize("hook", ["on_before_backward", "on_fit_start", "on_test_start"])
def test_an_interrupt_is_a_keyboard_interrupt_and_the_run_resumes(monkeypatch, hook):
    fit("whole")
    before = signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Classifier, hook, lambda *args: signal.raise_signal(signal.SIGINT))
        fit("stopped")
    assert signal.getsignal(signal.SIGINT) is before
    assert summary("stopped")["status"] == "interrupted"
    project.fit(ckpt_path="last")
    assert_same_run("whole", "stopped")


def test_callbacks_may_be_objects_and_a_resume_without_them_says_so(capsys):
    epochs = []
    counting = LambdaCallback(on_train_epoch_start=lambda trainer, model: epochs.append(trainer.current_epoch))
    fit("early", trainer={"max_epochs": 9, "callbacks": [counting, EarlyStopping("val_loss", min_delta=9, patience=1)]})
    assert (epochs, len(rows("early"))) == ([0, 1], 2)
    project.fit(ckpt_path="last", trainer={"max_epochs": 10})
    assert "callbacks was ['LambdaCallback', 'EarlyStopping'], is []" in capsys.readouterr().out


def test_importing_the_package_does_not_import_torch():
    assert (
        subprocess.run([sys.executable, "-c", "import project, sys; sys.exit('torch' in sys.modules)"]).returncode == 0
    )
