"""What a checkpoint gets right and wrong on one split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..data.batches import EvalBatches
from ..data.source import Split
from ..logs.metrics import wilson_interval
from ..model.base import BaseClassifier

BINS = 15
THRESHOLDS = (0.5, 0.7, 0.9, 0.95, 0.99)
FEW_CLASSES, MAX_IN_MATRIX = 20, 100


def logits_of(model: BaseClassifier, split: Split, tta: bool) -> Iterator[Tensor]:
    """Batch by batch, because the logits of many classes would not fit in memory."""
    for images, _ in tqdm(EvalBatches.of(split, model.spec, model.temperature.device), disable=None, leave=False):
        yield model.evaluate(images, tta)


class Findings:
    def __init__(
        self, model: BaseClassifier, split: Split, logits: Iterable[Tensor], plain_logits: Iterable[Tensor] | None
    ) -> None:
        """The logits are in the split's order. `plain_logits` lack test-time augmentation, if that is on."""
        self.split, self.classes, self.labels = split, model.spec.classes, split.labels

        def evaluate(batches: Iterable[Tensor]) -> tuple[Tensor, Tensor, dict[str, float]]:
            scores, answers, done = model.task.scores(len(self.classes)), [], 0
            for batch in batches:
                scores.update(batch.cpu(), self.labels[done : done + len(batch)])
                done += len(batch)
                probabilities = model.probabilities(batch.to(model.temperature.device))
                answers.append([part[:, 0].cpu().clone() for part in model.task.rank(probabilities)])
            confidence, guesses = map(torch.cat, zip(*answers, strict=True))
            return confidence, guesses, {name: value.item() for name, value in scores.compute().items()}

        self.confidence, self.guesses, self.scores = evaluate(logits)
        if plain_logits is not None:
            self.scores["plain_acc"] = evaluate(plain_logits)[2]["acc"]
        self.pairs = Counter(zip(self.labels.tolist(), self.guesses.tolist(), strict=True))  # (true, predicted)
        gaps = [abs(stated - right) * images for stated, right, images in self.reliability()]
        self.calibration_error = sum(gaps) / len(self.labels)

    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.scores["acc"], self.split.count_groups())

    def accuracy_on(self, part: Split) -> float:
        """`part` has some of the split's groups."""
        return float((self.guesses == self.labels).numpy()[np.isin(self.split.groups, part.groups)].mean())

    def by_class(self) -> list[tuple]:
        """(number, name, images, precision, recall, F1). With many classes, the worst come first."""
        right = self.labels[self.labels == self.guesses]
        images, guessed, hits = (
            part.bincount(minlength=len(self.classes)) for part in (self.labels, self.guesses, right)
        )
        measures = [(hits / total.clamp(min=0.5)).tolist() for total in (guessed, images, (guessed + images) / 2)]
        rows = list(zip(range(1, len(images) + 1), self.classes, images.tolist(), *measures, strict=True))
        return rows if len(rows) <= FEW_CLASSES else sorted(rows, key=lambda row: (not row[2], row[5]))

    def confusion(self) -> tuple[list[str], Tensor, Tensor]:
        """(classes, [true, predicted] counts, each class's images), for the worst classes if there are too many."""
        worst = self.by_class()[: len(self.classes) if len(self.classes) <= MAX_IN_MATRIX else FEW_CLASSES * 2]
        shown = sorted(number - 1 for number, *_ in worst)
        counts = torch.tensor([[self.pairs[true, guess] for guess in shown] for true in shown])
        return (
            [self.classes[label] for label in shown],
            counts,
            self.labels.bincount(minlength=len(self.classes))[shown],
        )

    def confused_pairs(self, limit: int = 10) -> list[tuple[str, str, int]]:
        """(true, predicted, images)."""
        errors = sorted((-count, true, guess) for (true, guess), count in self.pairs.items() if true != guess)
        return [(self.classes[true], self.classes[guess], -count) for count, true, guess in errors[:limit]]

    def row(self, index: int) -> dict[str, Any]:
        return {
            "item": self.split.items[index],
            "true": self.classes[self.labels[index]],
            "label": self.classes[self.guesses[index]],
            "probability": self.confidence[index].item(),
        }

    def mistakes(self, limit: int = 24) -> list[dict[str, Any]]:
        """The most confident mistakes, one for each group. Each is a row with its `image`, `index` and `others`."""
        wrong = (self.guesses != self.labels).nonzero().flatten()
        by_group, keys = defaultdict(list), self.split.group_keys()
        for index in wrong[self.confidence[wrong].argsort(descending=True, stable=True)].tolist():
            by_group[keys[index]].append(index)
        return [
            self.row(index)
            | {"image": self.split.images[self.split.rows[index]].numpy(), "index": index, "others": len(others)}
            for index, *others in list(by_group.values())[:limit]
        ]

    def by_threshold(self) -> list[tuple[float, float, float]]:
        """(a probability, the fraction of images that reach it, the fraction of those that are right)."""
        right, masks = (self.guesses == self.labels).float(), {t: self.confidence >= t for t in THRESHOLDS}
        return [(threshold, mask.float().mean().item(), right[mask].mean().item()) for threshold, mask in masks.items()]

    def reliability(self) -> list[tuple[float, float, int]]:
        """(mean confidence, accuracy, images) of each band of confidence that has any."""
        bands, right = (
            (self.confidence * BINS).long().clamp(max=BINS - 1),
            (self.guesses == self.labels).float(),
        )
        masks = [bands == band for band in bands.unique()]
        return [(self.confidence[mask].mean().item(), right[mask].mean().item(), int(mask.sum())) for mask in masks]
