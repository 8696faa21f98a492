"""Pretrained starts. The hub is stood in for by timm's own tiny test net, except in the slow test."""

import copy
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image

from project import Classifier, Spec, load, nets
from project.model.inputs import Adapter
from project.nets import kernels

from .helpers import LOGS, assert_same_run, checkpoint, make_folder, same_weights, summary

TINY = ["--model.net", "timm/test_resnet.r160_in1k", "--data.image_size", 32, "--trainer.max_epochs", 1]
AS_STARTED = ["--model.lr", 1e-30, "--model.refit_head", "false"]  # the run ends with the weights that it began with


def net_weights(run, which="last"):
    weights = checkpoint(run, which)["state_dict"]
    return {key.removeprefix("net."): value for key, value in weights.items() if key.startswith("net.")}


@pytest.mark.parametrize(
    ("options", "optimizer"),
    [
        ("--data.source photos", "adamw"),
        ("--model.net timm/resnet50", "adamw"),
        ("--weights some.ckpt", "adamw"),
        ("--config mine.yaml", "adamw"),
        ("--data.source photos --model.net fast", "muon"),
        ("--data.source photos --config quick", "muon"),
        ("--model.net timm/resnet50 --model.pretrained false", "muon"),
        ("--data.source demo", "muon"),
    ],
)
def test_which_recipe_is_chosen(run, options, optimizer):
    Path("mine.yaml").write_text("model: {net: timm/resnet50}")
    output = run("fit", *options.split(), "--print_config")
    assert f"optimizer: {optimizer}" in output
    assert ("Using the finetune recipe" in output) == (optimizer == "adamw")


@pytest.mark.parametrize("start", ["--model.net timm/resnet18", "--weights best"])
def test_a_from_scratch_recipe_does_not_silently_wreck_weights(run, start):
    assert "would wreck" in run("fit", "--config", "quick", *start.split(), status=2)


def test_a_frozen_backbone_stays_as_published_and_needs_no_network_afterwards(run, hub, photos):
    run("fit", "--data.source", photos, *TINY, "--model.freeze_backbone", "true")
    published = dict(hub)
    hub.clear()
    run("fit", "--ckpt_path", "last", "--trainer.max_epochs", 2)
    changed = {key for key, value in net_weights("version_0").items() if not torch.equal(value, published[key])}
    assert changed == {"fc.weight", "fc.bias"}
    assert load("best").spec.mean == timm.get_pretrained_cfg("test_resnet.r160_in1k").mean == (0.5, 0.5, 0.5)
    assert "--model.net fast" in run("fit", "--data.source", photos, *TINY, status=2)
    assert len(list(LOGS.iterdir())) == 1


def test_weights_start_a_new_run_with_a_new_head_only_for_other_classes(run, trained, photos):
    still = ["--weights", trained, *AS_STARTED, "--model.freeze_backbone", "true", "--trainer.max_epochs", 1]
    line = ["fit", "--name", "same", "--ckpt_path", "last", "--config", "finetune", "--data.source", photos, *still]
    assert "new head" not in run(*line)
    assert "nothing to train" in run(*line)
    assert same_weights(net_weights("same"), net_weights("done", "best"))
    others = make_folder(Path("others"), {"ants": 5, "bees": 5, "bats": 5}, seed=7)
    assert "new head" in run("fit", "--name", "other", "--data.source", others, *still)
    before, after = net_weights("done", "best"), net_weights("other")
    assert [key for key in before if not torch.equal(before[key], after[key])] == list(before)[-2:]
    settings = yaml.safe_load((LOGS / "other" / "config.yaml").read_text())
    assert (settings["model"]["net"], settings["data"]["image_size"]) == ("fast-small", 16)


@pytest.mark.slow
def test_the_finetune_recipe_starts_from_the_hubs_weights(run, photos):
    run("fit", "--data.source", photos, "--trainer.max_epochs", 1)
    published = timm.create_model("vit_small_patch14_reg4_dinov2.lvd142m", pretrained=True).state_dict()
    weights = load("last").model.net.body.state_dict()
    moved = {key: (value - published[key]).abs().max() for key, value in weights.items() if "qkv" in key}
    assert 0 == moved["blocks.0.attn.qkv.weight"] < moved["blocks.11.attn.qkv.weight"] < 3e-3
    assert (load("best").spec.image_size, load("best").spec.resize) == (154, "squash")


def test_weights_after_an_edit_take_the_layers_that_fit_and_name_the_rest(run, trained, photos, monkeypatch):
    monkeypatch.setitem(nets.NETS, "fast-small", partial(nets.NETS["fast-small"], widths=(32, 64, 96)))
    assert "use --weights" in run("test", "--ckpt_path", trained, status=2)
    output = run("fit", "--weights", trained, "--data.source", photos, "--model.lr", 1e-30, "--trainer.max_epochs", 1)
    assert "start untrained: 5.1, 5.3, 6.branch.0, 6.branch.1, 7" in output
    assert torch.equal(net_weights("version_0")["3.1.weight"], net_weights("done", "best")["3.1.weight"])


def test_weights_with_an_added_class_keep_the_old_ones_by_name_and_learn_the_new(run, trained, photos):
    more = Path(shutil.copytree(photos, "more"))
    shutil.rmtree(more / "dogs")
    (more / "bats").mkdir()
    for number in range(40):
        lines = np.random.default_rng(number).integers(256, size=(32, 1, 3), dtype=np.uint8).repeat(32, axis=1)
        Image.fromarray(lines).save(more / "bats" / f"{number}.png" if number < 20 else f"new-{number}.png")
    output = run("fit", "--name", "still", "--weights", trained, "--data.source", more, *AS_STARTED)
    assert "Classes added: bats\nClasses dropped: dogs" in output
    assert torch.equal(net_weights("still")["7.weight"][1:], net_weights("done", "best")["7.weight"][[0, 2]])
    run("fit", "--weights", trained, "--data.source", more)
    assert [answer.label for answer in load("best").predict(Path().glob("new-*"))].count("bats") >= 17


FAMILIES = [
    "levit_128s",
    "repvit_m0_9",
    "caformer_s18",
    "convformer_s18",
    "fastvit_t8",
    "deit_tiny_distilled_patch16_224",
]


@pytest.mark.parametrize("name", [FAMILIES[1], *(pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES)])
def test_a_gradient_reaches_the_body_through_a_new_head(hub, name):
    model = Classifier(Spec("ab", 224), net=f"timm/{name}", freeze_batchnorm=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):  # the first step moves only the zeroed layer
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.randn(2, 3, 224, 224)), torch.arange(2)).backward()
        optimizer.step()
    assert next(parameter for parameter in model.parameters() if parameter.ndim == 4).grad.any()


VIT = ["--model.net", "timm/vit_tiny_patch16_224", "--trainer.max_epochs", 1, "--data.min_batches", 0]


def test_a_transformer_trains_its_later_layers_at_growing_sizes_and_resumes_exactly(run, hub, photos, monkeypatch):
    line = ["fit", "--data.source", photos, *VIT, "--data.image_size", 130, "--model.train_sizes", "[0.5, 0.75, 1]"]
    sides, at_train_size = [], Adapter.at_train_size

    def watching(self, images):
        images = at_train_size(self, images)
        if torch.is_grad_enabled():
            sides.append(images.shape[3])
        return images

    monkeypatch.setattr(Adapter, "at_train_size", watching)
    assert "rounded from 130 to 128" in run(*line, "--name", "whole")
    assert sides[-3:] == [80, 96, 128]
    groups = checkpoint("whole")["optimizer_states"][0]["param_groups"]
    assert [group["initial_lr"] for group in groups[:-1:2]] == pytest.approx(
        [2.5e-4 * 0.85**depth for depth in range(10)]
    )
    with monkeypatch.context() as patch:
        patch.setattr(Classifier, "on_before_backward", lambda *args: signal.raise_signal(signal.SIGTERM))
        run(*line, "--name", "stopped", status=143)
    run(*line, "--name", "stopped", "--ckpt_path", "last")
    assert_same_run("whole", "stopped")
    other = make_folder(Path("other"), seed=3)
    assert "untrained" not in run(
        "fit", "--data.source", other, "--weights", "whole", *VIT[2:], "--data.image_size", 96
    )


def test_the_head_is_fitted_before_the_first_step(run, hub):
    for number in range(40):
        Path("set", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(40 + 200 * (number % 2), size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"set/{'ab'[number % 2]}/{number}.png")
    for fit_head in ("true", "false"):
        run(
            "fit",
            "--name",
            f"head-{fit_head}",
            "--data.source",
            "set",
            *TINY,
            *AS_STARTED,
            "--model.fit_head",
            fit_head,
        )
        assert (summary(f"head-{fit_head}")["val_loss"] < 0.5) == (fit_head == "true")


def test_the_faster_linear_layer_gives_the_same_values():
    plain = torch.nn.Linear(5, 7)
    faster, tokens = copy.deepcopy(plain), torch.randn(2, 3, 5)
    kernels.use_token_linears(faster)
    with torch.no_grad():
        torch.testing.assert_close(faster(tokens), plain(tokens))


def test_weights_bring_their_mirroring_and_resizing_unless_those_are_given(fit):
    fit("--name", "first", "--data.flip", "false", "--data.resize", "pad")
    fit("--name", "kept", "--weights", "first")
    fit("--name", "given", "--weights", "first", "--data.flip", "true")
    specs = [checkpoint(name)["spec"] for name in ("kept", "given")]
    assert [(spec["flip"], spec["resize"]) for spec in specs] == [(False, "pad"), (True, "pad")]
