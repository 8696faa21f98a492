"""What a checkpoint gets right and wrong on one split."""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from ..data.batches import EvalBatches
from ..data.source import Split
from ..predict import Predictor

BINS = 15
THRESHOLDS = (0.5, 0.7, 0.9, 0.95, 0.99)
FEW_CLASSES, MAX_IN_MATRIX = 20, 100


def wilson_interval(accuracy: float, images: int) -> tuple[float, float]:
    """A 95% interval that holds for few images, and near 100%, too."""
    spread = 1.96**2 / images
    half = math.sqrt(spread * accuracy * (1 - accuracy) + spread**2 / 4)
    return (accuracy + spread / 2 - half) / (1 + spread), (accuracy + spread / 2 + half) / (1 + spread)


class Findings:
    def __init__(self, predictor: Predictor, split: Split) -> None:
        self.split, self.classes, self.labels = split, predictor.spec.classes, split.labels
        spec, model, count = predictor.spec, predictor.model, len(self.classes)
        batches = EvalBatches(split, spec.eval_batch_size, spec.eval_input, model.temperature.device)

        def evaluate(tta: bool) -> tuple[Tensor, Tensor, dict[str, float]]:
            """Batch by batch, because the logits of many classes would not fit in memory."""
            scores, answers = model.task.scores(count), []
            for images, labels in tqdm(batches, disable=None, leave=False):
                logits = model.evaluate(images, tta)
                scores.update(logits.cpu(), labels)
                answers.append([part[:, 0].cpu().clone() for part in model.task.rank(model.probabilities(logits))])
            confidence, guesses = map(torch.cat, zip(*answers, strict=True))
            return confidence, guesses, {name: value.item() for name, value in scores.compute().items()}

        self.confidence, self.guesses, self.scores = evaluate(model.hparams.tta)
        if model.hparams.tta:
            self.scores["plain_acc"] = evaluate(tta=False)[2]["acc"]
        self.pairs = Counter(zip(self.labels.tolist(), self.guesses.tolist(), strict=True))  # (true, predicted)
        gaps = [abs(stated - right) * images for stated, right, images in self.reliability()]
        self.calibration_error = sum(gaps) / len(self.labels)

    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.scores["acc"], len(self.labels))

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
        """The most confident mistakes, each a row with its `image`."""
        wrong = (self.guesses != self.labels).nonzero().flatten()
        worst = wrong[self.confidence[wrong].argsort(descending=True, stable=True)[:limit]].tolist()
        return [self.row(index) | {"image": self.split.images[self.split.rows[index]].numpy()} for index in worst]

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
