"""Everything about a model's input. A checkpoint carries it, and training, `predict` and `export` follow it."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

Batch = tuple[Tensor, Tensor]  # (images [batch, 3, size, size], targets)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Decoding:
    """How a file becomes stored pixels. Spec explains the fields."""

    size: int
    resize: str
    pixel_range: tuple[float, ...] | None = None
    format: int = 3


@dataclass(frozen=True)
class Spec:
    classes: tuple[str, ...]
    image_size: int  # the side of the square that the net sees
    stored_size: int = 0  # the side of the square that a photo is resized to, if larger: room for crops
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    flip: bool = True  # whether a mirrored image keeps its class
    as_given: bool = False  # whether even a pretrained net takes this size and normalisation, unconverted
    resize: str = "squash"  # how a picture becomes square: squash, pad or crop
    pixel_range: tuple[float, ...] | None = None  # black and white in files of more than 8 bits
    format: int = 3  # whose rules read the files: a model goes on getting the pixels that it was trained on
    task: str = "single_label"  # a name in tasks.TASKS

    def __post_init__(self) -> None:
        plain = {  # lists, arrays and tensors become what a checkpoint can hold
            "classes": tuple(map(str, self.classes)),
            "stored_size": self.stored_size or self.image_size,
            "mean": tuple(map(float, self.mean)),
            "std": tuple(map(float, self.std)),
            "pixel_range": self.pixel_range and tuple(map(float, self.pixel_range)),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.stored_size, self.resize, self.pixel_range, self.format)

    @property
    def eval_batch_size(self) -> int:
        """Every command evaluates with this batch size, which takes about the same memory at any image size."""
        return max(2**18 // self.image_size**2, 8)

    def crop(self, images: Tensor) -> Tensor:
        """The centre of stored images, [batch, height, width, 3]."""
        start = (self.stored_size - self.image_size) // 2
        return images[:, start : start + self.image_size, start : start + self.image_size]

    def eval_input(self, images: Tensor) -> Tensor:
        """Stored images as the model's input, with no augmentation."""
        return self.normalise(self.crop(images))

    def normalise(self, images: Tensor) -> Tensor:
        """Pixels from 0 to 255, [batch, height, width, 3], to the model's input: float [batch, 3, height, width]."""
        make = _row.__wrapped__ if torch.compiler.is_exporting() else _row
        mean, std = (make(pixel, images.shape[2], images.device) for pixel in (self.mean, self.std))
        # Permuting without copying gives channels-last memory, which convolutions are fastest on.
        return ((images.float() / 255 - mean) / std).permute(0, 3, 1, 2)


@cache  # copying even three numbers to a GPU would make every step wait for it
def _row(pixel: tuple[float, ...], width: int, device: torch.device) -> Tensor:
    """A CPU can vectorise arithmetic with a whole row, but not with three numbers."""
    with torch.inference_mode(False):  # training reuses it
        return torch.tensor([pixel] * width, device=device)
