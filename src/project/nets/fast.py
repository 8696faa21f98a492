"""A net that learns in a few epochs. The method is that of Keller Jordan's cifar10-airbench."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def fast(num_classes: int, image_size: int, widths: tuple[int, int, int]) -> nn.Module:
    first, second, third = widths
    # Where the image is largest a 2x2 kernel does as well as a 3x3, for less than half the work.
    layers = [Whiten(), convolution(Whiten.CHANNELS, first, kernel=2, pool=True)]
    while image_size >= 64:  # each doubling of the image gets a stage of its own
        layers.append(convolution(first, first, pool=True))
        image_size //= 2
    return nn.Sequential(
        *layers,
        Residual(first),
        convolution(first, second, pool=True),
        Residual(second),
        convolution(second, third, pool=True),
        PooledResidual(third),
        Head(third, num_classes),
    )


def convolution(inputs: int, outputs: int, kernel: int = 3, pool: bool = False) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=0 if pool else 1, bias=False)
    nn.init.dirac_(conv.weight.data[:inputs])  # starting as the identity lets the signal through at once
    norm = nn.BatchNorm2d(outputs, momentum=0.4)  # short runs change too fast for the usual 0.1
    norm.weight.requires_grad = False
    if not pool:
        return nn.Sequential(conv, norm, nn.GELU())
    # Sides are odd here, and pooling drops the last row and column. Padding only the first saves computing them.
    pad = nn.ZeroPad2d((1, 0, 1, 0)) if kernel == 3 else nn.Identity()
    # Pooling first leaves a quarter of the pixels to normalise and activate.
    return nn.Sequential(pad, conv, nn.MaxPool2d(2), norm, nn.GELU())


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = convolution(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class PooledResidual(Residual):
    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        # Unlike Tensor.max, this keeps the gradient channels-last, which the layers before need for speed.
        return F.max_pool2d(x, x.shape[2:]).flatten(1)


class Head(nn.Linear):
    GAIN = 1 / 8  # small logits let the head take steps as large as the biases' without overshooting

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * self.GAIN


class Whiten(nn.Module):
    """A fixed convolution that makes the values of each 2x2 patch uncorrelated and equally large."""

    CHANNELS = 24  # 12 directions, and their negatives so that the activation loses nothing
    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filters", self.copying_filters())

    @staticmethod
    def copying_filters() -> Tensor:
        """Until it has seen images, it passes each patch on as it is."""
        return torch.cat([torch.eye(12), -torch.eye(12)]).view(-1, 3, 2, 2)

    def initialise(self, images: Tensor) -> None:
        if not torch.equal(self.filters.cpu(), self.copying_filters()):  # trained weights depend on these
            return
        images = images.cpu()  # not every device has doubles
        patches = F.unfold(images, kernel_size=2).transpose(1, 2).flatten(0, 1).double()
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + 5e-4).sqrt()).T.reshape(-1, 3, 2, 2)
        self.filters.copy_(torch.cat([filters, -filters]))

    def forward(self, images: Tensor) -> Tensor:
        return F.gelu(F.conv2d(images, self.filters))
