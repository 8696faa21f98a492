"""ResNets for small images (He et al., 2015), from torchvision's parts."""

import torchvision
from torch import nn
from torchvision.models.resnet import BasicBlock, conv1x1, conv3x3


def resnet20(num_classes: int, image_size: int) -> nn.Module:
    layers: list[nn.Module] = [conv3x3(3, 16), nn.BatchNorm2d(16), nn.ReLU()]
    inputs = 16
    for width in (16, 16, 16, 32, 32, 32, 64, 64, 64):
        if width == inputs:
            layers.append(BasicBlock(width, width))
        else:
            shortcut = nn.Sequential(conv1x1(inputs, width, stride=2), nn.BatchNorm2d(width))
            layers.append(BasicBlock(inputs, width, stride=2, downsample=shortcut))
        inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, num_classes))


def resnet18(num_classes: int, image_size: int) -> nn.Module:
    net = torchvision.models.resnet18(num_classes=num_classes)
    # The ImageNet stem would shrink a 32-pixel image to 8 before the first block.
    net.conv1, net.maxpool = conv3x3(3, 64), nn.Identity()
    return net
