"""The wide matrix of interruptions, in one process. test_processes.py uses real kills."""

import shutil
import signal
from pathlib import Path

import pytest
import torch

from project import nets
from project.logs import plots
from project.model.optim import SCHEDULES, Schedule
from project.module import Classifier
from project.runs import saver
from project.storage.run_folder import exclusive

from .helpers import LOGS, SEED, assert_same_run, checkpoint, curves, files, rows, same_weights, summary

STOP_EARLY = "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val_loss --trainer.callbacks.min_delta 9"


class Killed(BaseException):
    """Ends a run with no chance to save."""


@pytest.fixture
def fit(fit, monkeypatch):
    """With dropout, so that random state matters."""
    plain = nets.NETS["fast-small"]
    monkeypatch.setitem(nets.NETS, "fast-small", lambda *args: torch.nn.Sequential(torch.nn.Dropout(0.1), plain(*args)))
    return fit


@pytest.fixture
def interrupt(monkeypatch):
    """Signal this process, or with no number kill the run, just before each of some calls of a function."""

    def arrange(owner, name, calls, number=None):
        original, count = getattr(owner, name), iter(range(10**6))

        def wrapper(*args, **kwargs):
            if next(count) in calls:
                if number is None:
                    raise Killed
                signal.raise_signal(number)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, wrapper)

    return arrange


def resume_until_done(fit, options):
    """Repeat one command line, as a cluster does. Returns how many times it was stopped."""
    for stops in range(60):
        try:
            fit("--name", "stopped", "--ckpt_path", "last", *options, status=(0, 143))
        except Killed:
            continue
        if summary("stopped")["status"] == "finished":
            return stops
    raise AssertionError("The run never finished.")


def test_stopping_after_every_batch_changes_nothing(fit, interrupt):
    options = ["--trainer.log_every_n_steps", 1]
    fit("--name", "whole", *options)
    interrupt(Classifier, "training_step", range(99), signal.SIGTERM)
    assert resume_until_done(fit, options) == 12
    assert_same_run("whole", "stopped")


@pytest.mark.parametrize(
    "options",
    [
        *(f"--model.schedule {name} --model.warmup 0.2" for name in SCHEDULES if name != "plateau"),
        "--model.optimizer sgd --model.weight_decay 0.01 --data.min_batches 8",
        "--model.optimizer muon-sgd --data.augment colour --trainer.gradient_clip_val 0.5",
        "--model.optimizer adamw --trainer.gradient_clip_val 0.5 --model.balance_classes true",
        "--trainer.accumulate_grad_batches 4 --trainer.log_every_n_steps 1",
        "--trainer.val_check_interval 2",
        "--trainer.check_val_every_n_epoch 2 --trainer.num_sanity_val_steps 1",
        "--trainer.max_steps 15",
        "--trainer.limit_train_batches 5 --data.val_fraction 0",
        "--trainer.precision bf16-mixed",
        "--data.augment resized_crop,rotation,colour,vertical_flip,erasing,mixup,cutmix --model.layer_decay 0.8",
        "--data.image_size 24 --model.low_res_epochs 2",
        "--model.net lean-small",
        "--model.refit_head true --data.max_batches 4",
    ],
)
def test_resume_is_exact_with(fit, interrupt, options):
    options = ["--trainer.max_epochs", 3, "--trainer.log_every_n_steps", 2, *options.split()]
    fit("--name", "whole", *options)
    interrupt(Classifier, "training_step", {1, 5, 8}, signal.SIGTERM)
    assert resume_until_done(fit, options) >= 2
    assert_same_run("whole", "stopped")


def test_plateau_and_early_stopping_go_on_where_they_were(fit, interrupt, monkeypatch):
    monkeypatch.setattr(Schedule, "PATIENCE", 1)
    step_plateau = Schedule.step_plateau
    monkeypatch.setattr(Schedule, "step_plateau", lambda self, loss: step_plateau(self, 1.0))  # a plateau for certain
    options = ["--model.schedule", "plateau", "--model.lr", 0.9, "--trainer.max_epochs", 20]
    options += [*STOP_EARLY.split(), "--trainer.callbacks.patience", 7]
    fit("--name", "whole", *options)
    assert len(rows("whole")) == 8
    assert float(rows("whole")[-1]["lr"]) == pytest.approx(0.9 * 0.1**3)
    interrupt(Classifier, "training_step", {11, 14, 23, 33, 47}, signal.SIGTERM)
    assert resume_until_done(fit, options) == 5
    assert_same_run("whole", "stopped")


@pytest.mark.parametrize(
    ("owner", "name", "calls"),
    [
        (Classifier, "training_step", {0, 4, 14}),  # the first two come before any save
        (Classifier, "validation_step", {0, 2}),
        (Classifier, "test_step", {0}),
        (plots, "save", {1}),
    ],
)
def test_a_kill_loses_only_time(run, interrupt, owner, name, calls):
    def fit(*args, status=0):
        options = ["--data.batch_size", 16, "--trainer.max_epochs", 3, "--trainer.log_every_n_steps", 1]
        return run("fit", "--config", "demo", "--data.image_size", 16, *options, *args, status=status)

    fit("--name", "whole")
    interrupt(owner, name, calls)
    assert resume_until_done(fit, []) == len(calls)
    assert_same_run("whole", "stopped")


@pytest.mark.parametrize("name", ["best.ckpt", "last.ckpt"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_kill_just_before_a_checkpoint_takes_its_place_loses_only_time(run, monkeypatch, name, exists):
    def fit(*args, status=0):
        options = ["--data.batch_size", 16, "--trainer.max_epochs", 3, "--trainer.log_every_n_steps", 1]
        options += ["--data.val_fraction", 0]  # so that every epoch is the best so far
        return run("fit", "--config", "demo", "--data.image_size", 16, *options, *args, status=status)

    def dying(partial, path):
        if path.name == name and path.exists() == exists:
            monkeypatch.setattr(Path, "replace", replace)
            raise Killed
        return replace(partial, path)

    fit("--name", "whole")
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", dying)
    assert resume_until_done(fit, []) == 1
    assert_same_run("whole", "stopped")


def test_timed_saves_bound_what_a_kill_loses(fit, run, interrupt, monkeypatch):
    fit("--name", "whole")
    monkeypatch.setattr(saver, "SAVE_EVERY_SECONDS", 0)
    interrupt(Classifier, "training_step", {4})
    with pytest.raises(Killed):
        fit("--name", "stopped")
    saved = checkpoint("stopped")
    assert saved["global_step"] == 4
    saved["journal"]["seconds"] = 1000.0
    torch.save(saved, LOGS / "stopped" / "checkpoints" / "last.ckpt")
    run("fit", "--ckpt_path", "last")
    assert_same_run("whole", "stopped")
    assert summary("stopped")["train_seconds"] > float(rows("stopped")[0]["seconds"]) > 1000


@pytest.mark.parametrize("ref", ["moved/here", "moved/here/checkpoints/last.ckpt"])
def test_a_moved_run_resumes_with_moved_data(fit, run, interrupt, photos, ref):
    fit("--name", "whole")
    interrupt(Classifier, "training_step", {8}, signal.SIGINT)
    assert f"fit --ckpt_path {LOGS / 'stopped'}" in fit("--name", "stopped", status=130)
    assert summary("stopped")["status"] == "interrupted"
    shutil.move(LOGS / "stopped", "moved/here")
    elsewhere = ["--data.source", shutil.copytree(photos, "copy"), "--data.root", "other"]
    assert "bit-exact" not in run("fit", "--ckpt_path", ref, *elsewhere, "--trainer.enable_progress_bar", "false")
    shutil.move("moved/here", LOGS / "stopped")
    assert_same_run("whole", "stopped")


def test_a_finished_run_trains_nothing(run, trained):
    before = files(trained)
    assert "nothing to train" in run("fit", "--ckpt_path", "last")
    assert files(trained) == before


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_more_epochs_extend_a_run_along_the_longer_schedule(fit, run, schedule):
    options = ["--model.schedule", schedule, "--trainer.log_every_n_steps", 1]
    fit("--name", "long", *options)
    fit("--name", "short", *options, "--trainer.max_epochs", 1)
    run("fit", "--ckpt_path", "last", "--trainer.max_epochs", 2)
    assert curves("short")["lr"][6:] == curves("long")["lr"][6:]
    assert len(curves("short")["final/val_acc"]) == 1
    assert (summary("short")["status"], len(rows("short"))) == ("finished", 2)
    if schedule == "constant":
        assert_same_run("long", "short")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model.lr 0.5", "not 0.5"),
        ("--model.net tutorial", "has fast-small, not tutorial"),
        ("--data.batch_size 4", "has 8, not 4"),
        ("--data.source demo", "not demo"),
        ("--seed_everything 333", f"has {SEED}, not 333"),
        ("--trainer.max_epochs 2", "has 3, not 2"),
        ("--trainer.accumulate_grad_batches 2", "has 1, not 2"),
        ("--config tutorial", "has muon, not sgd"),
    ],
)
def test_options_that_change_the_result_are_refused(run, trained, options, message):
    before = files(trained)
    output = run("fit", "--ckpt_path", trained, *options.split(), status=2)
    assert message in output
    assert "start a new run" in output
    assert files(trained) == before


def test_an_edited_config_is_refused_too(run, trained):
    config = trained / "config.yaml"
    config.write_text(config.read_text().replace("warmup: 0.0", "warmup: 0.5"))
    assert "has 0.0, not 0.5" in run("fit", "--ckpt_path", trained, status=2)


def test_an_option_that_is_new_since_the_run_began_is_said_and_remarked(run, trained):
    saved, config = checkpoint("done"), trained / "config.yaml"
    del saved["hyper_parameters"]["warmup"]
    torch.save(saved, trained / "checkpoints" / "last.ckpt")
    config.write_text(config.read_text().replace("  warmup: 0.0\n", ""))
    remark = "--model.warmup is new since this run began. From step 18 on, it is 0.9."
    assert remark in run("fit", "--ckpt_path", trained, "--trainer.max_epochs", 4, "--model.warmup", 0.9)
    assert checkpoint("done")["hyper_parameters"]["warmup"] == 0.9
    assert "is new" not in run("fit", "--ckpt_path", trained, "--trainer.max_epochs", 5)
    assert config.read_text().startswith(f"# {remark}\n")


def test_other_hardware_is_accepted_with_a_notice(run, trained):
    saved = checkpoint("done")
    saved["resume"]["hardware"]["device"] = "Abacus"
    torch.save(saved, trained / "checkpoints" / "last.ckpt")
    output = run("fit", "--ckpt_path", trained, "--trainer.max_epochs", 4)
    assert "device was Abacus" in output
    assert "won't be bit-exact" in output


def test_the_thread_count_is_restored(fit, run, interrupt):
    torch.set_num_threads(2)
    try:
        fit("--name", "whole")
        interrupt(Classifier, "training_step", {2}, signal.SIGTERM)
        fit("--name", "stopped", status=143)
        torch.set_num_threads(1)
        run("fit", "--ckpt_path", "last")
    finally:
        torch.set_num_threads(1)
    assert_same_run("whole", "stopped")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_a_compiled_net_learns_in_bf16_and_resumes_exactly(fit, run, interrupt):
    compiled = ["--model.compile", "true", "--trainer.precision", "bf16-mixed", "--trainer.limit_train_batches", 5]
    compiled += ["--data.image_size", 32, "--model.low_res_epochs", 1]  # at 16 there is one pixel left to pool
    fit("--name", "plain")
    fit("--name", "whole", *compiled)
    assert float(rows("whole")[1]["train_loss"]) < float(rows("whole")[0]["train_loss"])
    assert checkpoint("whole")["state_dict"].keys() == checkpoint("plain")["state_dict"].keys()
    interrupt(Classifier, "training_step", {6}, signal.SIGTERM)  # after the low-resolution epoch
    fit("--name", "stopped", *compiled, status=143)
    torch.compiler.reset()  # as in a new process
    run("fit", "--ckpt_path", "last")
    assert_same_run("whole", "stopped")


def test_another_checkpoint_goes_on_in_a_new_folder(fit, run, interrupt):
    fit("--name", "whole")
    interrupt(Classifier, "training_step", {8}, signal.SIGTERM)
    fit("--name", "stopped", status=143)
    before = files(LOGS / "stopped")
    run("fit", "--ckpt_path", "best")
    run(
        "fit",
        "--ckpt_path",
        shutil.copy(LOGS / "stopped/checkpoints/last.ckpt", "alone.ckpt"),
        "--trainer.max_epochs",
        2,
    )
    assert files(LOGS / "stopped") == before
    for name in ("version_0", "version_1"):
        assert same_weights(checkpoint(name)["state_dict"], checkpoint("whole")["state_dict"])
        assert curves(name)["val/by_epoch/loss"] == curves("whole")["val/by_epoch/loss"]
    assert summary("version_0")["val_acc"] == summary("whole")["val_acc"]


def test_a_name_is_never_overwritten(run, trained):
    before = files(trained)
    assert "already exists" in run("fit", "--config", "demo", "--name", "done", status=2)
    assert files(trained) == before
    (trained / "checkpoints" / "last.ckpt").unlink()
    assert "last.ckpt is missing" in run("fit", "--ckpt_path", trained, status=2)


def test_a_live_run_is_refused(run, trained):
    with exclusive(trained):
        assert "in use" in run("fit", "--ckpt_path", trained, "--trainer.max_epochs", 4, status=2)


def test_a_job_killed_before_its_first_file_starts_again(fit):
    Path(LOGS, "job").mkdir(parents=True)
    fit("--name", "job", "--ckpt_path", "last")
    assert summary("job")["status"] == "finished"
