"""The baseline: the tutorial as a plain PyTorch script, and the same with the obvious fixes."""

import itertools
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from project.nets.tutorial import tutorial
from project.runs.hardware import best_precision

from .common import parser_with_root

IMAGES = 10 * 50_000  # ten epochs


def ten_epochs_seconds(root: Path, fixed: bool = False, steps: int = 300) -> float:
    """Extrapolated from `steps` steps. `fixed` means batch 128, channels-last, and bf16 where it is native."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    batch_size, layout = (128, torch.channels_last) if fixed else (4, torch.contiguous_format)
    to_tensor = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)])
    batches = iter(DataLoader(datasets.CIFAR10(root, transform=to_tensor), batch_size, shuffle=True))
    net = tutorial(10, 32).to(device, memory_format=layout)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.001, momentum=0.9)
    bf16 = fixed and best_precision(device.type) == "bf16-mixed"

    def train(count: int) -> float:
        started = time.perf_counter()
        for images, labels in itertools.islice(batches, count):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                loss = torch.nn.functional.cross_entropy(
                    net(images.to(device, memory_format=layout)), labels.to(device)
                )
            loss.backward()
            optimizer.step()
            loss.item()  # the tutorial sums it for its curves
        return time.perf_counter() - started

    train(3)  # warm-up
    return train(steps) * IMAGES / (steps * batch_size)


if __name__ == "__main__":
    data_root = parser_with_root(__doc__).parse_args().root
    print(f"plain: {ten_epochs_seconds(data_root):.0f} s; fixed: {ten_epochs_seconds(data_root, True, 20):.0f} s")
