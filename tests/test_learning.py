"""Nets, optimizers, schedules and calibration."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.nn.utils import parameters_to_vector as as_vector

from project import load, nets
from project.model.calibration import Temperature
from project.model.muon import orthogonalise
from project.model.optim import DEFAULT_LR, SCHEDULES, Schedule, build_optimizer, parameter_groups
from project.nets import transfer
from project.nets.head import Head
from project.spec import Spec
from project.tasks import SingleLabel

from .helpers import SMALL, rows, summary


def optimizer_of(net, head, name):
    backbone = transfer.backbone_layers([list(net.parameters())], Head(head))
    groups = parameter_groups(backbone, head, [], name, DEFAULT_LR[name], layer_decay=1, head_lr_factor=1)
    return build_optimizer(name, groups, momentum=None, weight_decay=0, bf16=False)


def build(name, size=16, classes=3):
    net = nets.build(name, Spec(tuple(map(str, range(classes))), size, size, (0,) * 3, (1,) * 3, True))
    transfer.initialise(net, lambda: torch.randn(8, 3, size, size))
    return net


@pytest.mark.parametrize(("name", "optimizer_name"), list(itertools.product(nets.NETS, DEFAULT_LR)))
def test_every_net_learns_with_every_optimizer(name, optimizer_name):
    net = build(name)
    images, labels = torch.randn(6, 3, 16, 16), torch.arange(6) % 3
    optimizer = optimizer_of(net, nets.find(name).find_head(net, Spec("abc", 16)).parameters, optimizer_name)
    schedule, losses = Schedule(optimizer, "linear", 0.3, 7), []
    for _ in range(7):
        optimizer.zero_grad()
        loss = F.cross_entropy(net(images), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("name", nets.NETS)
def test_every_net_takes_other_sizes_and_any_number_of_classes(name):
    assert build(name, 70, 101)(torch.randn(2, 3, 70, 70)).shape == (2, 101)


@pytest.mark.parametrize("name", ["fast", "lean"])
def test_the_fast_nets_gradients_stay_channels_last(name):
    """Kernels that meet two layouts are several times slower."""
    net, layouts = build(name, 32), []

    def watch(layer, inputs, output):
        output.register_hook(lambda grad: layouts.append(grad.is_contiguous(memory_format=torch.channels_last)))

    for layer in net[1:].modules():
        if isinstance(layer, torch.nn.GELU | torch.nn.SiLU):
            layer.register_forward_hook(watch)
    net(torch.randn(2, 3, 32, 32)).sum().backward()
    assert layouts == [True] * 6


@pytest.mark.parametrize(("size", "colours"), [(32, 3), (24, 1), (64, 3)])
def test_a_mirrored_net_gives_a_mirror_image_the_same_features_in_reverse(size, colours):
    images = torch.randn(4, colours, size, size).expand(-1, 3, -1, -1)
    net = nets.build("lean", Spec("ab", size)).eval()
    transfer.initialise(net, lambda: images)
    torch.testing.assert_close(net[:-1](images.flip(3)), net[:-1](images).flip(1), rtol=1e-3, atol=1e-3)


def test_a_mirrored_net_learns_to_tell_left_from_right(run):
    chance = np.random.default_rng(0)
    for name, step in {"left": 1, "right": -1}.items():
        Path("arrows", name).mkdir(parents=True)
        for number in range(50):
            pixels = chance.integers(60, size=(16, 16, 3), dtype=np.uint8)
            top, left = chance.integers(9, size=2)
            pixels[top : top + 7, left : left + 7] += 150 * np.tri(7, dtype=np.uint8)[:, ::step, None]
            Image.fromarray(pixels).save(f"arrows/{name}/{number}.png")
    options = ["--model.net", "lean-small", "--data.flip", "false", "--data.val_fraction", 0.3]
    run("fit", "--data.source", "arrows", *SMALL, *options, "--trainer.max_epochs", 5)
    assert summary("version_0")["val_acc"] > 0.9


def test_resnet20_has_the_size_of_the_papers():
    assert round(sum(p.numel() for p in build("resnet20", 32, 10).parameters()) / 1e6, 2) == 0.27


def rates(make, steps=100):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=2.0)
    schedule, result = make(optimizer), []
    for _ in range(steps):
        result.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return result


@pytest.mark.parametrize(
    ("name", "stock", "tolerance"),
    [
        ("constant", lambda o: torch.optim.lr_scheduler.ConstantLR(o, 1.0), 0),
        ("linear", lambda o: torch.optim.lr_scheduler.LinearLR(o, 1.0, 0.0, 100), 1e-9),
        ("cosine", lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 100), 1e-9),
        # OneCycleLR peaks one step earlier.
        ("onecycle", lambda o: torch.optim.lr_scheduler.OneCycleLR(o, 2.0, 100, cycle_momentum=False), 0.07),
    ],
)
def test_schedules_follow_torchs(name, stock, tolerance):
    assert rates(lambda o: Schedule(o, name, 0, 100)) == pytest.approx(rates(stock), abs=tolerance)


@pytest.mark.parametrize("name", SCHEDULES)
def test_warmup_rises_and_then_the_schedule_runs(name):
    warm = rates(lambda o: Schedule(o, name, 0.2, 100))
    assert warm[:20] == pytest.approx([2 * (step + 1) / 21 for step in range(20)])
    assert warm[20:] == pytest.approx(rates(lambda o: Schedule(o, name, 0, 80), 80))


def test_plateau_follows_torchs():
    ours, theirs = (torch.optim.SGD([torch.zeros(1)], lr=1.0) for _ in range(2))
    schedule = Schedule(ours, "plateau", 0, 100)
    stock = torch.optim.lr_scheduler.ReduceLROnPlateau(theirs, patience=2, eps=0)
    for loss in torch.rand(30, generator=torch.Generator().manual_seed(0)).tolist():
        schedule.step_plateau(loss)
        stock.step(loss)
        assert ours.param_groups[0]["lr"] == pytest.approx(theirs.param_groups[0]["lr"])
    assert ours.param_groups[0]["lr"] < 0.01


def test_plateau_works_with_a_validation_only_every_second_epoch(fit):
    assert "val loss" in fit("--model.schedule", "plateau", "--trainer.check_val_every_n_epoch", 2)


def test_a_net_may_end_in_a_convolution(fit, monkeypatch, photos):
    def convolutional(classes, size):
        return torch.nn.Sequential(torch.nn.Conv2d(3, classes, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())

    monkeypatch.setitem(nets.NETS, "convolutional", convolutional)
    fit("--model.net", "convolutional")
    assert load("best").embed(photos / "owls").shape == (11, 3)


@pytest.mark.parametrize("watched", ["val_loss", "train_loss"])
def test_plateau_steps_once_an_epoch_on_the_chosen_loss(fit, monkeypatch, watched):
    seen = []
    monkeypatch.setattr(Schedule, "step_plateau", lambda self, loss: seen.append(loss))
    fit("--model.schedule", "plateau", "--model.plateau_on", watched)
    assert seen == [float(row[watched]) for row in rows("version_0")]


@pytest.mark.parametrize(
    ("options", "sides"),
    [
        ("--trainer.max_epochs 7", [24] * 6 + [32] * 8),
        ("--trainer.max_epochs 3", [24] * 3 + [32] * 3),
        ("--trainer.max_epochs 7 --trainer.max_steps 2", [24, 32]),
        ("--model.low_res_epochs 0", [32] * 4),
        ("--model.net tutorial", [32] * 4),
        ("--data.image_size 18", [16, 16, 18, 18]),
    ],
)
def test_early_epochs_train_at_low_resolution_and_evaluation_never_does(fit, monkeypatch, options, sides):
    seen, build = {True: [], False: []}, nets.build

    def watched(*args):
        net = build(*args)
        net.register_forward_pre_hook(lambda net, inputs: seen[net.training].append(inputs[0].shape[3]))
        return net

    monkeypatch.setattr(nets, "build", watched)
    fit("--data.image_size", 32, "--model.low_res_epochs", 3, "--trainer.limit_train_batches", 2, *options.split())
    assert seen[True] == sides
    assert set(seen[False]) == {sides[-1]}


@pytest.mark.parametrize("name", sorted(nets.ANY_SIZE))
@pytest.mark.parametrize(("size", "smaller"), [(21, 16), (64, 48), (128, 96)])
def test_nets_of_any_size_take_smaller_images(name, size, smaller):
    assert build(name, size)(torch.randn(2, 3, smaller, smaller)).shape == (2, 3)


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
def test_orthogonalise_evens_out_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(1, 4, shape[1])
    values = torch.linalg.svdvals(orthogonalise(matrix / matrix.norm()))
    assert values.min() > 0.6
    assert values.max() < 1.3


@pytest.mark.parametrize("name", ["muon", "muon-sgd"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_moves_each_convolution_against_its_own_orthogonalised_momentum(layout, name):
    torch.manual_seed(0)
    convs = torch.nn.ModuleList(torch.nn.Conv2d(5, outputs, (2, 3), bias=False) for outputs in (4, 40, 4))
    weights = list(convs.to(memory_format=layout).parameters())
    optimizer, velocities = optimizer_of(convs, [], name), [0] * 3
    for _ in range(2):
        expected = []
        for number, weight in enumerate(weights):
            weight.grad = torch.randn_like(weight) * 10**number
            velocities[number] = 0.6 * velocities[number] + weight.grad
            ahead = (weight.grad + 0.6 * velocities[number]).flatten(1)
            direction = orthogonalise(ahead / ahead.norm())
            before = weight.detach().flatten(1)
            moved = before - DEFAULT_LR[name] * before.norm() / len(weight) ** 0.5 * direction
            expected.append(moved * before.norm() / moved.norm())
        optimizer.step()
        torch.testing.assert_close([weight.flatten(1) for weight in weights], expected)


@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_muon_sgd_moves_biases_and_head_along_sgds_step_whatever_the_size_of_the_gradients(scale):
    torch.manual_seed(0)
    norm, head = torch.nn.BatchNorm1d(6), torch.nn.Linear(6, 3)
    ours = optimizer_of(torch.nn.Sequential(norm, head), list(head.parameters()), "muon-sgd")
    plain = {layer: torch.zeros_like(as_vector(layer.parameters())) for layer in (norm, head)}
    sgd = torch.optim.SGD(plain.values(), lr=1, momentum=0.85, nesterov=True)
    for _ in range(3):
        before = {layer: as_vector(layer.parameters()).detach() for layer in plain}
        for layer, step in plain.items():
            for number, parameter in enumerate(layer.parameters()):
                parameter.grad = torch.randn_like(parameter) * scale * 5**number
            step.zero_().grad = as_vector(parameter.grad for parameter in layer.parameters())
        ours.step()
        sgd.step()
        for (layer, step), size in zip(plain.items(), (0.23, 0.015), strict=True):
            change = size * step / step.square().mean().sqrt() - 0.1 * before[layer]
            torch.testing.assert_close(as_vector(layer.parameters()), before[layer] + 0.16 * change)


@pytest.mark.parametrize("truth", [0.5, 2.0])
def test_the_temperature_undoes_a_known_scaling(truth):
    torch.manual_seed(0)
    logits = 2 * torch.randn(8000, 10)
    labels = torch.distributions.Categorical(logits=logits).sample()
    metric = Temperature(SingleLabel())
    for part, part_labels in zip(logits.split(300), labels.split(300), strict=True):
        metric.update(part * truth, part_labels)
    assert metric.compute().item() == pytest.approx(truth, rel=0.05)


def test_a_few_right_answers_do_not_make_the_model_certain():
    logits = torch.tensor([[2.0, 0.0]] * 8)
    temperature = Temperature(SingleLabel())(logits, torch.zeros(8, dtype=torch.long))
    assert (logits / temperature).softmax(1)[0, 0].item() == pytest.approx(8.5 / 9, abs=0.005)
