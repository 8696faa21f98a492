"""How a net starts: from trained weights or from a look at the data, and with which layers frozen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def adopt(net: nn.Module, weights: dict[str, Tensor], head: nn.Module, keep_head: bool) -> list[str]:
    """Take the trained weights that fit. Returns a line for each kind of layer that doesn't."""
    own = net.state_dict()
    if not keep_head:  # a new head starts at zero, so its first gradients can't harm the rest
        new = set(head.parameters())
        weights = weights | {key: torch.zeros_like(value) for key, value in net.named_parameters() if value in new}
    fitting = {key: value for key, value in weights.items() if key in own and own[key].shape == value.shape}
    net.load_state_dict(fitting, strict=False)
    misfits = {
        "These layers are new or have another shape, so they start untrained": own.keys() - fitting.keys(),
        "These layers of the weights are no longer in the net": weights.keys() - own.keys(),
    }
    return [f"{title}: {', '.join(_layers(keys))}" for title, keys in misfits.items() if keys]


def _layers(keys: set[str]) -> list[str]:
    return sorted({key.rpartition(".")[0] or key for key in keys})


def class_layers(head: nn.Module) -> list[nn.Linear | nn.Conv2d]:
    """The layers of a head that have a row for each class: the last one, or in a distilled net one for each branch."""
    branches = [part for part in head.modules() if part is head or hasattr(part, "head_dist")][-1].children()
    layers = [[layer for layer in branch.modules() if isinstance(layer, nn.Linear | nn.Conv2d)] for branch in branches]
    return [found[-1] for found in layers if found]


@contextmanager
def recording(layer: nn.Module) -> Iterator[list[Tensor]]:
    """What a class layer is given at each call, as [batch, features]."""
    seen: list[Tensor] = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]
        seen.append(x if x.ndim == 2 else x.flatten(1, -2).mean(dim=1))  # a few nets pool after their last layer

    with layer.register_forward_pre_hook(record):
        yield seen


def initialise(net: nn.Module, sample: Callable[[], Tensor]) -> None:
    """Show training images to each layer that has an `initialise(images)` method."""
    for layer in net.modules():
        if hasattr(layer, "initialise"):
            layer.initialise(sample())  # type: ignore[operator]


def batchnorms(net: nn.Module) -> nn.ModuleList:
    return nn.ModuleList(layer for layer in net.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm))
