"""Other machines, as far as their answers can be imitated."""

import pytest
import torch

from project import Classifier, Spec
from project.nets import kernels
from project.runs import accelerators, hardware

from .helpers import SMALL, finish, start, summary


@pytest.fixture
def card(monkeypatch):
    """A GTX 1080 under a torch that starts at the next generation."""
    accelerators.cuda_is_usable.cache_clear()
    answers = {"device_count": 1, "is_available": True, "get_device_capability": (6, 1)}
    answers |= {"get_arch_list": ["sm_75", "sm_90a", "compute_120"], "get_device_name": "GTX 1080"}
    for name in answers:
        monkeypatch.setattr(torch.cuda, name, lambda name=name: answers[name])
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    yield answers
    accelerators.cuda_is_usable.cache_clear()


@pytest.mark.parametrize(("has_driver", "reason"), [(True, "no kernels for the GTX 1080"), (False, "may be too old")])
def test_a_card_that_torch_can_not_use_is_explained(card, capsys, has_driver, reason):
    card["is_available"] = has_driver
    assert accelerators.best_device().type == "cpu"
    assert reason in capsys.readouterr().err


def test_fit_then_runs_on_the_cpu(card, run):
    card["is_available"] = False
    assert "thread(s)" in run("fit", "--config", "demo", "--trainer.max_steps", 1)


def test_a_net_that_is_suited_to_mps_is_contiguous_pools_on_the_cpu_and_gives_the_same():
    net, images = Classifier(Spec("ab", 40), "tutorial").net.eval(), torch.randn(2, 3, 40, 40)
    expected = net(images)
    kernels.suit_device(net, torch.device("mps"))
    assert all(weight.is_contiguous() for weight in net.parameters())
    assert [type(layer) for layer in net.modules() if isinstance(layer, torch.nn.AdaptiveAvgPool2d)] == [
        kernels.CpuPool
    ]
    torch.testing.assert_close(net(images), expected)


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16-mixed"), (False, "32-true")])
def test_the_default_precision_is_bf16_only_where_it_is_native(run, monkeypatch, native, precision):
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: native)
    run("fit", "--config", "demo", "--trainer.accelerator", "cpu", "--trainer.max_steps", 1)
    assert summary("version_0")["precision"] == precision


def test_predict_takes_a_device(run, trained, photos):
    line = ["predict", "--ckpt_path", "best", photos / "owls", "--device"]
    assert run(*line, "cpu").count(".png: ") == 11
    assert "Can't use the device abacus" in run(*line, "abacus", status=2)


def test_slurm_tasks_that_only_ask_for_cores_or_that_miss_the_devices(fit, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert "Trained for" in fit()
    monkeypatch.setenv("SLURM_STEP_ID", "0")  # now under srun
    assert "SLURM started 4 task(s), for 1 device(s)" in fit(status=2)


@pytest.mark.slow
def test_one_slurm_task_still_trains_on_two_devices(photos, monkeypatch):
    for name, value in {"NTASKS": 1, "STEP_ID": 0, "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    finish(start("fit", "--data.source", photos, *SMALL, "--trainer.max_epochs", 1, "--trainer.devices", 2))
    assert summary("version_0")["devices"] == 2
