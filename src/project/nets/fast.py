"""The net that `fit` trains, which learns in a few epochs. The method is that of Keller Jordan's cifar10-airbench."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .mirrored import FirstMirroredConv, MirroredConv, sums_and_differences

Layer = Callable[..., nn.Module]


def fast(
    num_classes: int,
    image_size: int,
    widths: tuple[int, int, int],
    activation: Layer = nn.GELU,
    halving_kernel: int = 3,
    mirrored: bool = False,
) -> nn.Module:
    """Three stages that each halve the image. With `mirrored` filters it learns more from a short run."""
    first, second, third = widths
    layer = partial(convolution, activation=activation, conv_class=MirroredConv if mirrored else nn.Conv2d)
    layers = [
        Whiten(activation, sums_and_differences() if mirrored else torch.eye(12)[None]),
        # Where the image is largest a 2x2 kernel does as well as a 3x3, for less than half the work.
        layer(Whiten.CHANNELS, first, kernel=2, pool=True, conv_class=FirstMirroredConv if mirrored else nn.Conv2d),
    ]
    while image_size >= 64:  # each doubling of the image gets a stage of its own
        layers.append(layer(first, first, halving_kernel, pool=True))
        image_size //= 2
    return nn.Sequential(
        *layers,
        Residual(layer(first, first)),
        layer(first, second, halving_kernel, pool=True),
        Residual(layer(second, second)),
        layer(second, third, halving_kernel, pool=True),
        PooledResidual(layer(third, third)),
        ScaledLinear(third, num_classes),
    )


def convolution(
    inputs: int, outputs: int, kernel: int = 3, pool: bool = False, *, activation: Layer, conv_class: type[nn.Conv2d]
) -> nn.Module:
    conv = conv_class(inputs, outputs, kernel, padding=0 if pool else 1, bias=False)
    copying = inputs // 2 if isinstance(conv, MirroredConv) else inputs  # their partners copy the other half
    nn.init.dirac_(conv.weight.data[:copying])  # starting as the identity lets the signal through at once
    norm = nn.BatchNorm2d(outputs, momentum=0.4)  # short runs change too fast for the usual 0.1
    norm.weight.requires_grad = False
    if not pool:
        return nn.Sequential(conv, norm, activation())
    # Sides are odd here, and pooling drops the last row and column. Padding only the first saves computing them.
    pad = nn.ZeroPad2d((1, 0, 1, 0)) if kernel == 3 else nn.Identity()
    # Pooling first leaves a quarter of the pixels to normalise and activate.
    return nn.Sequential(pad, conv, nn.MaxPool2d(2), norm, activation())


class Residual(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class PooledResidual(Residual):
    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        # Unlike Tensor.max, this keeps the gradient channels-last, which the layers before need for speed.
        return F.max_pool2d(x, x.shape[2:]).flatten(1)


class ScaledLinear(nn.Linear):
    GAIN = 1 / 8  # small logits let the head take steps as large as the biases' without overshooting

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * self.GAIN


class Whiten(nn.Module):
    """A fixed convolution that makes the values of each 2x2 patch uncorrelated and equally large.

    `groups` is [groups, directions, a patch's 12 values]. Directions are mixed only within their group.
    """

    CHANNELS = 24  # 12 directions, and their negatives so that the activation loses nothing
    filters: Tensor

    def __init__(self, activation: Layer, groups: Tensor) -> None:
        super().__init__()
        self.activation, self.groups = activation(), groups
        self.register_buffer("filters", with_negatives(groups))  # `initialise` replaces these

    def initialise(self, images: Tensor) -> None:
        if not torch.equal(self.filters.cpu(), with_negatives(self.groups)):  # the weights were trained with these
            return
        images, groups = images.cpu(), self.groups.double()  # not every device has doubles
        patches = F.unfold(images, kernel_size=2).transpose(1, 2).flatten(0, 1).double()
        variances, directions = torch.linalg.eigh(groups @ (patches.T @ patches / len(patches)) @ groups.mT)
        self.filters.copy_(with_negatives((directions / (variances[:, None] + 5e-4).sqrt()).mT @ groups))

    def forward(self, images: Tensor) -> Tensor:
        return self.activation(F.conv2d(images, self.filters))


def with_negatives(directions: Tensor) -> Tensor:
    return torch.cat([directions, -directions]).view(-1, 3, 2, 2)
