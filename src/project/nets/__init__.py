"""The nets, by name. To add one, write its function and add its row."""

from functools import partial

import torch
from torch import nn

from ..checks import Check
from ..errors import require_known
from ..spec import Spec
from .architecture import Architecture, Constructor, Pretrained
from .fast import fast
from .pooled import PooledTimmNet
from .resnet import resnet18, resnet20
from .timm_net import TimmNet
from .tutorial import tutorial

# name: constructor(num_classes, image_size), or Pretrained(constructor(num_classes, image_size, pretrained))
NETS: dict[str, Constructor | Pretrained] = {
    "lean": partial(fast, widths=(32, 128, 192), activation=nn.SiLU, halving_kernel=2, mirrored=True),  # `fit`'s net
    "lean-small": partial(fast, widths=(32, 96, 128), activation=nn.SiLU, halving_kernel=2, mirrored=True),
    "wide": partial(fast, widths=(64, 256, 384), activation=nn.SiLU, halving_kernel=2),
    "fast": partial(fast, widths=(32, 96, 256)),
    "fast-small": partial(fast, widths=(32, 64, 192)),
    "fast-large": partial(fast, widths=(64, 256, 256)),
    "tutorial": tutorial,
    "resnet20": resnet20,
    "resnet18": resnet18,
}
# These also take images smaller than they were built for, which --model.low_res_epochs and train_sizes need.
ANY_SIZE = {"lean", "lean-small", "wide", "fast", "fast-small", "fast-large", "resnet20", "resnet18"}


def find(name: str) -> Architecture:
    for family in (TimmNet, PooledTimmNet):
        if name.startswith(family.PREFIX):
            return family(name.removeprefix(family.PREFIX))
    require_known("net", name, [*NETS, f"{TimmNet.PREFIX}NAME", f"{PooledTimmNet.PREFIX}NAME"])
    row = NETS[name]
    architecture = row if isinstance(row, Pretrained) else Architecture(row)
    architecture.takes_low_res_epochs = architecture.takes_train_sizes = name in ANY_SIZE
    return architecture


@torch.inference_mode(False)  # finding the head takes gradients, even in a model that is only loaded to predict
def build(name: str, spec: Spec) -> nn.Module:
    """A net with random weights. Building one never downloads anything."""
    architecture = find(name)
    net = architecture.build(len(spec.classes), architecture.input_spec(spec).image_size)
    return net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


KNOWN = Check("a net's name", lambda option, name: find(name))
