"""A generated data set: ten shapes in random colours, among clutter and noise. It needs no download."""

import math
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..source import Source, Split

SIZES = {"train": 5000, "test": 1000}
CANVAS = 64  # drawn at twice the size, for smooth edges

# name: (corners, the radius of every second corner, whether it is filled)
SHAPES = {
    "circle": (24, 1.0, True),
    "cross": (8, 0.3, True),
    "frame": (4, 1.0, False),
    "hexagon": (6, 1.0, True),
    "lozenge": (4, 0.45, True),
    "ring": (24, 1.0, False),
    "square": (4, 1.0, True),
    "star": (10, 0.45, True),
    "sun": (20, 0.65, True),
    "triangle": (3, 1.0, True),
}


def load(root: Path) -> Source:
    splits = {}
    for seed, (name, size) in enumerate(SIZES.items()):
        chance, labels = random.Random(seed), np.arange(size) % len(SHAPES)
        images = np.stack([draw(list(SHAPES)[label], chance) for label in labels])
        noise = np.random.RandomState(seed).randint(-20, 21, images.shape, dtype=np.int16)
        splits[name] = Split.of(name, (images + noise).clip(0, 255).astype(np.uint8), labels)
    note = "This data is generated: coloured shapes, not CIFAR-10."
    return Source(tuple(SHAPES), splits, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25), notes=[note])


def draw(shape: str, chance: random.Random) -> np.ndarray:
    def colour() -> tuple[int, ...]:
        return tuple(chance.randbytes(3))

    image = Image.new("RGB", (CANVAS, CANVAS), colour())
    pen = ImageDraw.Draw(image)
    for _ in range(5):
        pen.line([chance.uniform(0, CANVAS) for _ in range(4)], colour(), width=3)
    corners, inner, filled = SHAPES[shape]
    x, y, radius = chance.uniform(22, 42), chance.uniform(22, 42), chance.uniform(14, 24)
    turn = chance.uniform(0, math.tau)
    points = []
    for corner in range(corners + 1):
        angle, reach = turn + math.tau * corner / corners, radius * (inner if corner % 2 else 1)
        points.append((x + reach * math.cos(angle), y + reach * math.sin(angle)))
    if filled:
        pen.polygon(points, colour())
    else:
        pen.line(points, colour(), width=4)
    return np.asarray(image.reduce(2))
