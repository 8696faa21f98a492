"""The nets, by name. To add one, write its file and add its row."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ..errors import require_known
from ..spec import Spec
from . import pretrained
from .fast import fast
from .resnet import resnet18, resnet20
from .tutorial import tutorial

# name: constructor(num_classes, image_size)
NETS: dict[str, Callable[[int, int], nn.Module]] = {
    "fast": partial(fast, widths=(32, 96, 256)),
    "fast-small": partial(fast, widths=(32, 64, 192)),
    "fast-large": partial(fast, widths=(64, 256, 256)),
    "tutorial": tutorial,
    "resnet20": resnet20,
    "resnet18": resnet18,
}
# These also take images smaller than they were built for, which --model.low_res_epochs needs.
ANY_SIZE = {"fast", "fast-small", "fast-large", "resnet20", "resnet18"}


def check_name(name: str) -> None:
    if not name.startswith(pretrained.PREFIX):
        require_known("net", name, [*NETS, f"{pretrained.PREFIX}NAME"])


def build(name: str, spec: Spec) -> nn.Module:
    """A net with random weights. Building one never needs the network."""
    check_name(name)
    constructor = NETS.get(name) or partial(pretrained.create, name)
    net = constructor(len(spec.classes), spec.image_size)
    return net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def freeze(net: nn.Module, backbone: bool, batchnorm: bool) -> None:
    if backbone:
        net.requires_grad_(False)
        for parameter in head(net).values():
            parameter.requires_grad = True
    for layer in net.modules():
        if batchnorm and isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.eval()  # Lightning keeps each layer's mode


def head(net: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that belong to the classes: a timm net's classifier, else the last linear layer."""
    if hasattr(net, "get_classifier"):
        found = net.get_classifier()  # type: ignore[operator]
        layers = nn.ModuleList(found if isinstance(found, tuple) else [found])
    else:
        layers = nn.ModuleList([layer for layer in net.modules() if isinstance(layer, nn.Linear)][-1:])
    parameters = set(layers.parameters())
    return {key: parameter for key, parameter in net.named_parameters() if parameter in parameters}


def initialise(net: nn.Module, sample: Callable[[], Tensor]) -> None:
    """Show training images to each layer that has an `initialise(images)` method."""
    for layer in net.modules():
        if hasattr(layer, "initialise"):
            layer.initialise(sample())  # type: ignore[operator]


def adopt(net: nn.Module, weights: dict[str, Tensor], keep_head: bool) -> None:
    """Start from trained weights. A new head starts at zero, so its first gradients can't harm the rest."""
    if not keep_head:
        weights = weights | {key: torch.zeros_like(parameter) for key, parameter in head(net).items()}
    net.load_state_dict(weights)
