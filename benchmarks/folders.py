"""Image folders: how preparation scales, and the speed of batches against torchvision's ImageFolder."""

import os
import tempfile
import time
from pathlib import Path

import lightning as L
import numpy as np
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from project.data.datamodule import ImageData

from .common import fit_command, watch


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> Path:
    """JPEGs of smooth colour with grain, which compress about as photos do."""
    chance = np.random.default_rng(0)
    grain = Image.fromarray(chance.integers(256, size=(size[1], size[0], 3), dtype=np.uint8))
    for number in range(count):
        path = folder / f"class_{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        colours = Image.fromarray(chance.integers(256, size=(6, 8, 3), dtype=np.uint8))
        Image.blend(colours.resize(size, Image.Resampling.BILINEAR), grain, 0.08).save(path, quality=90)
    return folder


def scaling(home: Path, count: int) -> None:
    folder = write_photos(home / str(count), count, (160, 120))
    started = time.perf_counter()
    ImageData(str(folder), str(home / "timed"), image_size=112).load()
    seconds = time.perf_counter() - started
    options = ["--data.source", folder, "--data.root", home / "watched", "--data.image_size", 112]
    options += ["--model.net", "fast-small", "--data.batch_size", 32, "--trainer.max_steps", 20]
    memory = watch(fit_command(home, str(count), *options, "--trainer.limit_val_batches", 5))["private_gb"]
    print(f"{count:,} images: prepared in {seconds:.1f} s; {memory:.2f} GB private memory to prepare and train")


def against_image_folder(home: Path, count: int = 64) -> None:
    folder = write_photos(home / "large", count, (4000, 3000))
    steps = [transforms.Resize(256), transforms.RandomCrop(224), transforms.RandomHorizontalFlip()]
    dataset = datasets.ImageFolder(folder, transforms.Compose([*steps, transforms.ToTensor()]))
    data = ImageData(str(folder), str(home / "timed"), 16, image_size=224, val_fraction=0, min_batches=0)
    started = time.perf_counter()
    data.load()
    print(f"{count} 12-megapixel JPEGs: prepared once in {time.perf_counter() - started:.1f} s")
    data.trainer, seconds = L.Trainer(accelerator="cpu", logger=False), []
    for loader in (DataLoader(dataset, 16, shuffle=True, num_workers=os.cpu_count()), data.train_dataloader()):
        started = time.perf_counter()
        assert sum(len(labels) for _, labels in loader) == count
        seconds.append(time.perf_counter() - started)
    theirs, ours = seconds
    print(f"An epoch's batches: ImageFolder {theirs:.2f} s, ours {ours:.3f} s, {theirs / ours:.0f} times faster")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        against_image_folder(Path(scratch))
        for images in (5_000, 50_000):
            scaling(Path(scratch), images)
