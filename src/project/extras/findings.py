"""What a checkpoint gets right and wrong on one split."""

import math
from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional import classification
from tqdm import tqdm

from ..data.batches import EvalBatches
from ..data.source import Split
from ..metrics import Scores
from ..predict import Predictor

BINS = 15


class Findings:
    def __init__(self, predictor: Predictor, split: Split) -> None:
        self.split, self.classes, self.labels = split, predictor.spec.classes, split.labels
        spec, model, count = predictor.spec, predictor.model, len(self.classes)
        batches = EvalBatches(split, spec.eval_batch_size, spec.crop, model.temperature.device)

        def evaluate(tta: bool) -> tuple[Tensor, dict[str, float]]:
            with torch.inference_mode():
                parts = [model(spec.normalise(x), tta).cpu() for x, _ in tqdm(batches, disable=None, leave=False)]
                logits = torch.cat(parts)
                return logits, {name: value.item() for name, value in Scores(count)(logits, self.labels).items()}

        logits, self.scores = evaluate(model.hparams.tta)
        if model.hparams.tta:
            self.scores["plain_acc"] = evaluate(tta=False)[1]["acc"]
        probabilities = (logits / model.temperature.item()).softmax(dim=1)
        self.confidence, self.guesses = probabilities.max(dim=1)
        self.confusion = classification.multiclass_confusion_matrix(self.guesses, self.labels, count)
        self.calibration_error = classification.multiclass_calibration_error(
            probabilities, self.labels, count, BINS
        ).item()

    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy, which holds for few images and near 100% too."""
        accuracy, spread = self.scores["acc"], 1.96**2 / len(self.labels)
        half = math.sqrt(spread * accuracy * (1 - accuracy) + spread**2 / 4)
        return (accuracy + spread / 2 - half) / (1 + spread), (accuracy + spread / 2 + half) / (1 + spread)

    def by_class(self) -> list[tuple[Any, ...]]:
        """(name, images, precision, recall, F1)."""
        measures = (
            classification.multiclass_precision,
            classification.multiclass_recall,
            classification.multiclass_f1_score,
        )
        columns = [measure(self.guesses, self.labels, len(self.classes), average=None).tolist() for measure in measures]
        return list(zip(self.classes, self.confusion.sum(dim=1).tolist(), *columns, strict=True))

    def confused_pairs(self, most: int = 10) -> list[tuple[str, str, int]]:
        """(true, predicted, images)."""
        errors = self.confusion.clone().fill_diagonal_(0)
        pairs = [(self.classes[i], self.classes[j], int(errors[i, j])) for i, j in errors.nonzero().tolist()]
        return sorted(pairs, key=lambda pair: -pair[2])[:most]

    def row(self, index: int) -> dict[str, Any]:
        return {
            "item": self.split.items[int(self.split.rows[index])],
            "true": self.classes[self.labels[index]],
            "label": self.classes[self.guesses[index]],
            "probability": self.confidence[index].item(),
        }

    def mistakes(self, most: int = 24) -> list[dict[str, Any]]:
        """The most confident ones, each a row with its `image`."""
        wrong = (self.guesses != self.labels).nonzero().flatten()
        worst = wrong[self.confidence[wrong].argsort(descending=True, stable=True)[:most]].tolist()
        return [self.row(index) | {"image": self.split.images[self.split.rows[index]].numpy()} for index in worst]

    def reliability(self) -> list[tuple[float, float, int]]:
        """(mean confidence, accuracy, images) of each band of confidence that has any."""
        bands, right = (
            (self.confidence * BINS).long().clamp(max=BINS - 1),
            (self.guesses == self.labels).float(),
        )
        masks = [bands == band for band in bands.unique()]
        return [(self.confidence[mask].mean().item(), right[mask].mean().item(), int(mask.sum())) for mask in masks]
