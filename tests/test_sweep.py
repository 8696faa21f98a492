import re
import shlex
import signal
from pathlib import Path

import pytest

from project import load
from project.data import holding_out
from project.module import Classifier

from .helpers import (
    LOGS,
    REPOSITORY,
    SMALL,
    assert_same_run,
    checkpoint,
    make_clips,
    make_easy_folder,
    same_weights,
    summary,
)

pytest.importorskip("project.extras.space")


@pytest.fixture
def sweep(run):
    def call(spec, *args, status=0):
        Path("spec.yaml").write_text(spec)
        small = ["--config", "demo", "--data.image_size", 16, "--trainer.max_epochs", 1]
        return run("sweep", "spec.yaml", *small, *args, status=status)

    return call


def test_a_grid_survives_divergence_and_tests_only_the_winner(sweep, run):
    output = sweep("space: {model.lr: [1e-3, 1e30, 0.05], model.optimizer: [sgd]}")
    results = [summary(f"sweep_0/trial_{number}") for number in range(3)]
    assert [result["status"] for result in results] == ["finished", "diverged", "finished"]
    winner = max((0, 2), key=lambda number: (results[number]["val_acc"], -results[number]["val_loss"]))
    assert ["test_acc" in result for result in results] == [number == winner for number in range(3)]
    assert run("compare").count("sweep_0/trial_") == output.count("\nsweep_0/trial_") == 3
    run(*shlex.split(re.search(r"best settings: python -m project (.*)", output)[1]))
    assert same_weights(checkpoint("version_0")["state_dict"], checkpoint(f"sweep_0/trial_{winner}")["state_dict"])


def test_seeds_have_no_winner_and_are_each_tested(sweep):
    output = sweep("space: {seed_everything: [3, 4]}")
    assert all("test_acc" in summary(f"sweep_0/trial_{number}") for number in range(2))
    assert "winner" not in output
    assert "±" in output


def test_later_trials_keep_the_split_of_the_first_whatever_the_rules_become(sweep, monkeypatch):
    def new_rule(*_):
        monkeypatch.setattr(holding_out, "hold_out", lambda links, _: (links.groups < 30, links.groups))

    monkeypatch.setattr(Classifier, "on_fit_end", new_rule)
    sweep("space: {model.lr: [0.01, 0.02]}", "--data.source", make_clips("clips"))
    first, second = (checkpoint(f"sweep_0/trial_{number}")["seen"] for number in range(2))
    assert all(first[key].tolist() == second[key].tolist() for key in ("training", "cleared"))
    assert "can't be swept" in sweep("space: {data.find_groups: [true, false]}", status=2)


def test_a_stopped_sweep_goes_on_and_repeats_no_step(sweep, monkeypatch):
    spec = "trials: 3\nspace:\n  model.lr: {low: 2e-2, high: 0.3, log: true}\n  data.batch_size: [30, 31]"
    sweep(spec, "--name", "whole")
    steps, step = [], Classifier.training_step

    def counting_step(self, batch, batch_idx):
        steps.append(batch_idx)
        if len(steps) == 5:
            signal.raise_signal(signal.SIGINT)
        return step(self, batch, batch_idx)

    monkeypatch.setattr(Classifier, "training_step", counting_step)
    assert "--name stopped" in sweep(spec, "--name", "stopped", status=130)
    for _ in range(2):
        sweep(spec, "--name", "stopped")
    assert steps == [0, 1, 2] * 3
    for number in range(3):
        assert_same_run(f"whole/trial_{number}", f"stopped/trial_{number}")
    assert "another --name" in sweep(spec.replace("0.3", "0.4"), "--name", "stopped", status=2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("space: {model.lrr: [1]}", "lrr"),
        ("trails: 3\nspace: {model.lr: [1]}", "trails"),
        ("space: {model.lr: []}", "no values"),
        ("space: {model.lr: 0.1}", "list of values"),
        ("space: {model.net: [fast, fats]}", "fats"),
        ("space: {model.lr: {low: 0.1, high: 0.2}}", "number of trials"),
        ("trials: 2\nspace: {model.lr: {low: 0.3, high: 0.1}}", "low the smaller"),
        ("trials: 2\nspace: {model.lr: {low: 0, high: 0.1, log: true}}", "above 0"),
        ("trials: 2\nspace: {model.warmup: {low: 0.1, high: 1.5}}", "--model.warmup"),
        ("trials: 2\nspace: {data.batch_size: {low: 8.5, high: 32}}", "batch_size"),
        ("space: {data.val_fraction: [0]}", "ranked on validation"),
        ("space: [", "Can't read"),
    ],
)
def test_a_bad_spec_is_refused_before_anything_trains(sweep, spec, message):
    assert message in sweep(spec, status=2)
    assert not LOGS.exists()


def test_whole_number_ends_of_a_real_option_are_a_real_range(sweep):
    sweep("trials: 1\nspace: {model.weight_decay: {low: 0, high: 1}}")
    assert 0 < checkpoint("sweep_0/trial_0")["hyper_parameters"]["weight_decay"] < 1


def test_best_is_the_winner_without_a_test_split(run):
    photos = make_easy_folder(Path("easy"))
    Path("spec.yaml").write_text("space: {model.lr: [0.05, 1e-9]}")
    output = run("sweep", "spec.yaml", "--data.source", photos, *SMALL, "--trainer.max_epochs", 5)
    assert "The winner is trial 0" in output
    assert load("best").saved.path.parents[1].name == "trial_0"


@pytest.mark.parametrize(
    ("options", "usual"), [(["--config", "demo"], 0.1), (["--model.net", "timm/test_resnet"], 2.5e-4)]
)
def test_the_shipped_search_suits_the_recipe(run, hub, options, usual):
    spec = (REPOSITORY / "configs" / "sweeps" / "lr.yaml").read_text()
    Path("spec.yaml").write_text(spec.replace("trials: 8", "trials: 2"))
    small = ["--data.source", "demo", "--data.image_size", 32, "--trainer.max_steps", 1]
    run("sweep", "spec.yaml", *options, *small)
    for number in range(2):
        assert 0.3 <= checkpoint(f"sweep_0/trial_{number}")["hyper_parameters"]["lr"] / usual <= 4


def test_a_sweep_that_learns_nothing_says_so(sweep, blind):
    assert "Even the winner" in sweep("space: {model.lr: [1e-9, 1e-8]}", *blind)
