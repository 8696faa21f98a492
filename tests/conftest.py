import os
import shutil

os.environ["OMP_NUM_THREADS"] = "1"  # the nets are tiny, and tests run side by side
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
if os.environ.get("TEST_ACCELERATOR") != "cuda":
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # most tests demand equal bits, which only a CPU gives

import pytest
import timm
import torch

import project
from project.__main__ import main
from project.config import parser
from project.data.sources import demo
from project.runs import hardware

from .helpers import ACCELERATOR, LOGS, SEED, SMALL, make_folder

if ACCELERATOR != "mps":
    torch.backends.mps.is_available = lambda: False  # likewise; other processes get SMALL's accelerator
hardware.cpu_has_bf16 = lambda: False  # a test that wants bf16 asks for it
parser.DEFAULT_SEED = SEED


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "SIZES", {"train": 100, "test": 37})
    torch.manual_seed(SEED)


@pytest.fixture
def run(capsys):
    """Call the real entry point, check its exit status, and return what it printed."""

    def call(*args, status=0):
        capsys.readouterr()
        actual = main([str(arg) for arg in args])
        output = "".join(capsys.readouterr())
        assert actual in (status if isinstance(status, tuple) else [status]), output
        return output

    return call


@pytest.fixture
def edit(monkeypatch):
    """Make the commands use a subclass, as if module.py had been edited."""

    def use(subclass):
        for module in ("train", "predict", "config.parser", "runs.scoring"):
            monkeypatch.setattr(f"{project.__name__}.{module}.Classifier", subclass)
        return subclass

    return use


@pytest.fixture
def blind(monkeypatch):
    """The options for a net that gives every image the same answer, so that no luck makes it better than guessing."""

    def build(classes, size):
        erase = torch.nn.Threshold(torch.inf, 0)
        return torch.nn.Sequential(erase, torch.nn.Flatten(), torch.nn.Linear(3 * size**2, classes))

    monkeypatch.setitem(project.nets.NETS, "blind", build)
    return ["--model.net", "blind"]


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def fit(run, photos):
    """Two epochs of six batches on `photos`."""

    def call(*args, status=0):
        return run("fit", "--data.source", photos, *SMALL, "--trainer.max_epochs", 2, *args, status=status)

    return call


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    """A finished run on a folder that has a test split."""
    home = tmp_path_factory.mktemp("trained")
    make_folder(home / "photos" / "train")
    make_folder(home / "photos" / "test", {"cats": 9, "dogs": 8, "owls": 4}, seed=1)
    places = ["--data.source", home / "photos", "--data.root", home / "data", "--trainer.default_root_dir", home]
    assert main(["fit", "--name", "done", *SMALL, "--trainer.max_epochs", "3", *map(str, places)]) == 0
    return home


@pytest.fixture
def trained(trained_once):
    """A copy of that run, as lightning_logs/done."""
    return shutil.copytree(trained_once / LOGS / "done", LOGS / "done")


@pytest.fixture
def hub(monkeypatch):
    """The weights that a download of timm's tiny test net gives. Clear it to go offline."""
    create, published = timm.create_model, timm.create_model("test_resnet", num_classes=3).state_dict()
    for key, value in published.items():
        if key.endswith("weight") and value.ndim == 1:
            value.fill_(1)  # timm starts some at zero, as no trained net has them

    def create_model(name, pretrained=False, **options):
        net = create(name, False, **options)
        if pretrained and not published:
            raise ConnectionError("no network")
        if pretrained and name.startswith("test_resnet"):
            net.load_state_dict({key: value for key, value in published.items() if "fc." not in key}, strict=False)
        return net

    monkeypatch.setattr(timm, "create_model", create_model)
    return published
