"""Real processes, real signals, and several devices."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from project import Classifier

from .helpers import LOGS, SMALL, assert_same_run, checkpoint, finish, make_folder, start, summary

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
LONG = ["--trainer.max_epochs", 5, "--data.min_batches", 18, "--trainer.log_every_n_steps", 3]


def ddp(devices):
    return ["--trainer.accelerator", "cpu", "--trainer.devices", devices, "--trainer.strategy", "ddp"]


def stop_after_an_epoch(process, number, group=False):
    for line in process.stdout:
        if line.startswith("Epoch"):
            break
    time.sleep(0.05)
    (os.killpg if group else os.kill)(process.pid, number)
    return process


def test_each_signal_in_turn_leaves_the_result_unchanged(fit, run, photos):
    fit("--name", "whole", *LONG)
    line = ["fit", "--name", "stopped", "--ckpt_path", "last", "--data.source", photos, *SMALL, *LONG]
    for number, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)]:
        output = finish(stop_after_an_epoch(start(*line), number), status)
        assert "Traceback" not in output
        assert ("To resume: python -m project fit --ckpt_path" in output) == (number != signal.SIGKILL)
        assert ("killed" in run("compare")) == (number == signal.SIGKILL)
    run("fit", "--ckpt_path", "last")
    assert_same_run("whole", "stopped")


def test_nothing_follows_a_commands_own_output(trained, photos):
    output = finish(start("predict", "--ckpt_path", trained, photos / "cats" / "0.png"))
    assert re.fullmatch(r".*0\.png: \w+ [\d.]+%", output.splitlines()[-1])


def test_a_second_ctrl_c_quits_at_once(fit, monkeypatch):
    monkeypatch.setattr(
        Classifier, "on_before_backward", lambda *args: [signal.raise_signal(signal.SIGINT) for _ in "12"]
    )
    fit(status=130)
    assert not list(LOGS.rglob("*.ckpt"))


def assert_scores_match_one_process(run, name):
    for command, split in [("validate", "val"), ("test", "test")]:
        accuracy, loss = re.search(
            r"accuracy ([\d.]+)%.*loss ([\d.]+)", run(command, "--ckpt_path", LOGS / name)
        ).groups()
        assert float(accuracy) == pytest.approx(100 * summary(name)[f"{split}_acc"], abs=0.006)
        assert float(loss) == pytest.approx(summary(name)[f"{split}_loss"], abs=0.0001)


def test_two_processes_resume_exactly_and_count_odd_splits_once(run, trained_once):
    line = ["fit", "--data.source", trained_once / "photos", *SMALL, *LONG, *ddp(2), "--data.batch_size", 9]
    line += ["--model.refit_head", "true"]
    output = finish(start(*line, "--name", "whole"))
    assert "5 val, 21 test" in output
    assert output.count("rounded from 9 to 8") == output.count("Epoch 1/") == 1
    assert "Warning" not in output
    assert_scores_match_one_process(run, "whole")
    finish(stop_after_an_epoch(start(*line, "--name", "stopped"), signal.SIGTERM), 143)
    finish(start("fit", "--ckpt_path", "last"))
    assert_same_run("whole", "stopped")
    assert sorted(path.name for path in LOGS.iterdir()) == ["stopped", "whole"]


@pytest.mark.slow
def test_three_processes_survive_ctrl_c_and_a_kill_with_a_device_that_has_no_validation(run):
    for split, counts in [("train", None), ("val", {"cats": 1, "dogs": 1}), ("test", {"cats": 3, "dogs": 4})]:
        make_folder(Path("photos", split), counts)
    line = ["fit", "--data.source", "photos", *SMALL, *LONG, *ddp(3)]
    line += ["--trainer.accumulate_grad_batches", 2, "--ckpt_path", "last"]
    finish(start(*line, "--name", "whole"))
    assert_scores_match_one_process(run, "whole")
    for number, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        process = start(*line, "--name", "stopped", start_new_session=True)
        finish(stop_after_an_epoch(process, number, group=True), status)
    finish(start(*line, "--name", "stopped"))
    assert_same_run("whole", "stopped")


@pytest.mark.slow
def test_torchrun_on_two_nodes_gives_the_same_run_as_one_node(run, photos):
    line = ["fit", "--data.source", photos, *SMALL, "--trainer.max_epochs", 2]
    finish(start(*line, *ddp(2), "--name", "one-node"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes", 2, "--master-addr", "127.0.0.1"]
    job = ["--master-port", port, "-m", "project", *line, *ddp(1), "--trainer.num_nodes", 2]
    nodes = [
        subprocess.Popen(list(map(str, [*torchrun, "--node-rank", rank, *job])), stdout=subprocess.PIPE, text=True)
        for rank in range(2)
    ]
    assert ["Epoch" in finish(node) for node in nodes] == [True, False]
    assert_same_run("one-node", "version_0")
    assert len(checkpoint("version_0")["resume"]["metric_states"]) == 2
    assert "devices was 2, is 1" in run(
        "fit", "--ckpt_path", "last", "--trainer.num_nodes", 1, "--trainer.strategy", "auto", "--trainer.max_epochs", 3
    )


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_a_run_saves_although_its_output_has_gone(photos, name):
    process = start("fit", "--data.source", photos, *SMALL, *LONG, "--trainer.max_epochs", 99)
    next(line for line in process.stdout if line.startswith("Epoch"))
    process.stdout.close()  # as `tee` does at Ctrl-C
    time.sleep(1)
    process.send_signal(signal.Signals[name])
    assert process.wait(60) == 128 + signal.Signals[name]
    assert summary("version_0")["status"] == "interrupted"
    assert checkpoint("version_0")["epoch"] >= summary("version_0")["epochs"] - 1
