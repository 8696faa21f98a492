"""The classic CIFAR-10 tutorial CNN: 5,852,234 parameters with ten classes."""

from torch import nn


def block(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, middle, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.Conv2d(middle, outputs, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(outputs),
    )


def tutorial(num_classes: int, image_size: int) -> nn.Module:
    return nn.Sequential(
        block(3, 32, 64),
        block(64, 128, 128),
        block(128, 256, 256),
        nn.Identity() if image_size == 32 else nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(256 * 4 * 4, 1024),
        nn.ReLU(),
        nn.Linear(1024, 512),
        nn.ReLU(),
        nn.Linear(512, num_classes),
    )
