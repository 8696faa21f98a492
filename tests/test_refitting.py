"""The last fit of the head, and nets whose head sees pooled layers."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

from project import Classifier, ImageData, Spec, load
from project.errors import InputError
from project.model.heatmaps import heat
from project.model.refitting import penalty
from project.nets import head

from .helpers import checkpoint, make_easy_folder, make_tagged, rows, same_weights, stock, summary, write_flags

REFIT = ["--model.refit_head", "true"]
STILL = ["--model.lr", 1e-30]  # so that only the fit of the head can learn
EARLY_STOP = ["--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor", "val_loss"]
EARLY_STOP += ["--trainer.callbacks.patience", 1, "--trainer.callbacks.min_delta", 99, "--trainer.max_epochs", 9]
AVERAGING = ["--trainer.callbacks+=EMAWeightAveraging", "--trainer.callbacks.decay", 0.5]


@pytest.fixture
def easy():
    return ["--data.source", make_easy_folder(Path("easy"))]


def training_loss(ref="best"):
    model, data = load(ref).model, ImageData("easy", image_size=16)
    images, labels = next(iter(data.eval_batches("train")))
    return F.cross_entropy(model.evaluate(images), labels).item()


@pytest.mark.parametrize(
    "options",
    [[], ["--trainer.max_steps", 8], ["--trainer.limit_train_batches", 3], EARLY_STOP, AVERAGING],
    ids=["epochs", "steps", "limited", "early stop", "averaging"],
)
def test_however_a_run_ends_its_figures_describe_the_refitted_model(fit, run, easy, options):
    assert fit(*easy, *REFIT, *STILL, *options).count("Fitting the head to 44 training images") == 1
    assert training_loss() < 0.2 < 0.5 < float(rows("version_0")[0]["val_loss"])
    printed = run("validate", "--ckpt_path", "best")
    assert float(printed.rpartition("loss ")[2][:6]) == pytest.approx(summary("version_0")["val_loss"], abs=1e-4)
    assert load("best").model.temperature < 1  # label smoothing holds the logits back


@pytest.mark.parametrize("options", [[], AVERAGING], ids=["plain", "averaging"])
def test_it_needs_no_validation(fit, easy, options):
    fit(*easy, *REFIT, *STILL, "--data.val_fraction", 0, *options)
    assert training_loss() < 0.2


@pytest.mark.parametrize("check", ["--trainer.fast_dev_run=true", "--trainer.overfit_batches=1"])
def test_a_quick_check_skips_it(fit, check):
    assert "Fitting the head" not in fit(*REFIT, check)


def test_validation_images_never_reach_the_head(fit, easy):
    for name, step in [("right", 1), ("swapped", -1)]:
        shutil.copytree("easy", f"{name}/train")
        for label, other in zip(["dark", "light"], ["dark", "light"][::step], strict=True):
            Path(name, "val", other).mkdir(parents=True)
            for number in range(4):
                Path(name, "train", label, f"{number}.png").rename(Path(name, "val", other, f"{number}.png"))
        fit("--name", name, "--data.source", name, *REFIT, "--data.mean", "[0.5,0.5,0.5]", "--data.std", "[1,1,1]")
    assert (summary("right")["val_acc"], summary("swapped")["val_acc"]) == (1, 0)
    assert same_weights(load("right").model.net.state_dict(), load("swapped").model.net.state_dict())


def test_the_refitted_model_is_best_unless_a_monitor_is_named(fit, edit):
    @edit
    class Worsening(Classifier):
        def on_validation_epoch_end(self):
            self.log("val_acc", 1 / (1 + self.current_epoch))

    fit("--name", "unnamed", *REFIT)
    fit("--name", "named", *REFIT, "--model.monitor", "val_acc")
    assert (summary("unnamed")["best_epoch"], summary("named")["best_epoch"]) == (2, 1)


@pytest.mark.parametrize("options", [[], AVERAGING], ids=["plain", "averaging"])
def test_a_longer_run_goes_on_from_the_trained_head(fit, run, options):
    options = [*REFIT, "--model.schedule", "constant", *options]
    fit("--name", "whole", *options, "--trainer.max_epochs", 3)
    fit("--name", "extended", *options)
    run("fit", "--ckpt_path", "last", "--trainer.max_epochs", 3)
    assert same_weights(checkpoint("whole")["state_dict"], checkpoint("extended")["state_dict"])


def test_it_minimises_the_users_own_loss(fit, edit, easy):
    @edit
    class Contrary(Classifier):
        def loss(self, logits, targets):
            return super().loss(logits, 1 - targets)

    fit(*easy, *REFIT, *STILL)
    assert summary("version_0")["val_acc"] == 0


def test_with_many_images_it_does_not_memorise_wrong_labels():
    labels, layer = torch.arange(2000) % 2, torch.nn.Linear(1000, 2)
    features = torch.randn(2000, 1000) + 0.08 * (2 * labels[:, None] - 1)
    layer.weight.data = torch.tensor([[-0.02], [0.02]]).repeat(1, 1000)  # as good as a head can be: 99% right
    noisy = (labels ^ (torch.rand(2000) < 0.15))[:1000]
    found = head.Head(layers=[layer])
    head.fit_rows(found, torch.ones(2, dtype=torch.bool), [features[:1000]], noisy, F.cross_entropy, penalty(noisy, 2))
    assert (layer(features[1000:]).argmax(dim=1) == labels[1000:]).float().mean() > 0.93


def test_it_fits_tags(fit):
    fit("--data.source", write_flags("set/tags.csv", make_tagged("set")), *REFIT, *STILL)
    assert summary("version_0")["test_f1"] > 0.9


def test_a_stock_trainer_refits_with_image_data_and_refuses_other_loaders(easy):
    data, trainer = ImageData("easy", image_size=16, batch_size=8, min_batches=0), stock()
    trainer.fit(Classifier(data.spec, net="fast-small", lr=1e-30, refit_head=True), data)
    assert training_loss(trainer.checkpoint_callback.best_model_path) < 0.2
    loader = DataLoader(TensorDataset(*next(iter(data.eval_batches("train")))), 8)
    with pytest.raises(InputError, match="needs ImageData"):
        stock().fit(Classifier(data.spec, net="fast-small", refit_head=True), loader)


@pytest.mark.parametrize(
    "name",
    [
        "test_vit",
        "test_resnet",
        "test_convnext",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("swin_tiny_patch4_window7_224", "hiera_tiny_224")),
    ],
)
def test_every_weight_of_a_pooled_net_gets_a_finite_gradient(name):
    """DDP refuses a net with unused weights."""
    model = Classifier(Spec("abc", 224), net=f"pooled/{name}", pretrained=False, optimizer="adamw", lr=1e-3)
    F.cross_entropy(model(torch.zeros(2, 3, 224, 224)), torch.arange(2)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert {p for group in model.parameter_groups() for p in group["params"]} == set(model.parameters())


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_a_pooled_net_trains_and_gives_embeddings_heat_maps_and_weights_for_another_size(run, hub, easy, name):
    line = ["fit", *easy, "--data.min_batches", 0, "--trainer.max_epochs", 1]
    run(*line, "--name", "first", "--model.net", f"pooled/{name}", "--data.image_size", 64)
    assert summary("first")["val_acc"] == 1
    predictor = load("best")
    logits = predictor.model.net.head(predictor.embed("easy/dark"))
    expected = [answer.probabilities["dark"] for answer in predictor.predict("easy/dark")]
    assert predictor.model.probabilities(logits)[:, 0].tolist() == pytest.approx(expected, abs=1e-5)
    assert heat(predictor.model, torch.randn(2, 3, 64, 64)).amax(dim=(1, 2)).tolist() == [1, 1]
    other = make_easy_folder(Path("other"))
    assert "untrained" not in run(
        *line, "--data.source", other, "--weights", "first", "--data.image_size", 96, "--data.val_fraction", 0
    )
