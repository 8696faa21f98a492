"""The nets, by name. To add one, write its function and add its row."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from ..errors import require_known
from ..spec import Spec
from .fast import fast
from .own import OwnNet
from .pretrained import PREFIX, TimmNet
from .resnet import resnet18, resnet20
from .tutorial import tutorial

# name: constructor(num_classes, image_size)
NETS: dict[str, Callable[[int, int], nn.Module]] = {
    "lean": partial(fast, widths=(32, 128, 192), activation=nn.SiLU, halving_kernel=2, mirrored=True),
    "lean-small": partial(fast, widths=(32, 96, 128), activation=nn.SiLU, halving_kernel=2, mirrored=True),
    "wide": partial(fast, widths=(64, 256, 384), activation=nn.SiLU, halving_kernel=2),
    "fast": partial(fast, widths=(32, 96, 256)),
    "fast-small": partial(fast, widths=(32, 64, 192)),
    "fast-large": partial(fast, widths=(64, 256, 256)),
    "tutorial": tutorial,
    "resnet20": resnet20,
    "resnet18": resnet18,
}
# These also take images smaller than they were built for, which --model.low_res_epochs needs.
ANY_SIZE = {"lean", "lean-small", "wide", "fast", "fast-small", "fast-large", "resnet20", "resnet18"}


def find(name: str) -> OwnNet | TimmNet:
    """What the rest of the code needs to know about a net. Both classes answer the same questions."""
    if name.startswith(PREFIX):
        return TimmNet(name.removeprefix(PREFIX))
    require_known("net", name, [*NETS, f"{PREFIX}NAME"])
    return OwnNet(NETS[name], any_size=name in ANY_SIZE)


def build(name: str, spec: Spec) -> nn.Module:
    """A net with random weights. Building one never needs the network."""
    net = find(name).build(len(spec.classes), spec.image_size)
    return net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
