"""What a checkpoint gets right and wrong on one split."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc
from tqdm import tqdm

from ..data.batches import EvalBatches
from ..data.source import Split
from ..data.sources.listing import MAX_TAG_CELLS
from ..logs.metrics import finite, wilson_interval
from ..model.base import BaseClassifier
from ..scores import Scores, average_precisions
from ..tasks import MultiLabel, SingleLabel

BINS = 15
THRESHOLDS = (0.5, 0.7, 0.9, 0.95, 0.99)
FEW_CLASSES, MANY_CLASSES = 20, 100
JACKKNIFE_PARTS = 30
Logits = Iterable[Tensor]  # in a split's order


def logits_of(model: BaseClassifier, split: Split, tta: bool) -> Iterator[Tensor]:
    """Batch by batch, because the logits of many classes would not fit in memory."""
    for images, _ in tqdm(EvalBatches.of(split, model.spec, model.temperature.device), disable=None, leave=False):
        yield model.evaluate(images, tta)


@dataclass
class Mistake:
    kind: str  # "false" for a class or tag that was predicted, and "missed" for a tag that wasn't
    index: int  # of the image
    label: int
    probability: float
    true: str | None = None  # the class that it should have been
    others: int = 0  # more images of its group with such a mistake
    heat: str | None = None  # its heat map, for the page


class Findings:
    """What both tasks share. A subclass has the rest, and `details` names its part of the page."""

    details: str

    def __init__(self, model: BaseClassifier, split: Split, logits: Logits, plain_logits: Logits | None) -> None:
        """`plain_logits` lack test-time augmentation, if that is on."""
        self.split, self.classes, self.task = split, model.spec.classes, model.task
        self.has_probabilities = len(split) * len(self.classes) <= MAX_TAG_CELLS
        self.totals, self.confidence, self.guesses, self.probabilities = self.evaluate(model, logits)
        self.scores = finite({name: value.item() for name, value in self.totals.compute().items()})
        if plain_logits is not None:
            plain = self.evaluate(model, plain_logits)[0].compute()[self.task.headline]
            self.scores |= finite({f"plain_{self.task.headline}": plain.item()})

    def evaluate(self, model: BaseClassifier, batches: Logits) -> tuple[Scores, Tensor, Tensor, Tensor]:
        """(the scores, each image's first class's probability, that class, every probability if they fit)."""
        scores, answers, done = self.task.scores(len(self.classes)), [], 0
        for logits in (batch.to(model.temperature.device) for batch in batches):
            probabilities, predicted = model.probabilities(logits).cpu(), model.predicted(logits).cpu()
            scores.update(logits.cpu(), self.split.targets(slice(done, done + len(logits))), predicted)
            done += len(logits)
            first = self.task.rank(probabilities, predicted)[:, :1].clone()
            kept = probabilities if self.has_probabilities else torch.empty(len(logits), 0)
            answers.append((probabilities.gather(1, first)[:, 0], first[:, 0], kept))
        confidence, guesses, probabilities = map(torch.cat, zip(*answers, strict=True))
        return scores, confidence, guesses, probabilities

    def truth(self, label: int) -> Tensor:
        """For each image, whether it has a class or tag."""
        raise NotImplementedError

    def claims(self) -> tuple[Tensor, Tensor]:
        """(stated probabilities, whether each came true)."""
        raise NotImplementedError

    def interval(self) -> tuple[float, float]:
        """The headline metric's, at 95%."""
        raise NotImplementedError

    def score_on(self, part: Split) -> float:
        """The headline metric on some of the split's groups."""
        raise NotImplementedError

    def mistakes(self) -> list[Mistake]:
        raise NotImplementedError

    def names(self, index: int) -> dict[str, object]:
        """The cells of an image's row that name classes."""
        raise NotImplementedError

    def columns(self) -> list[str]:
        each = [f"probability_{name}" for name in self.classes] if len(self.classes) <= MANY_CLASSES else []
        return ["item", "true", "label", "probability", *self.task.columns, *each * self.has_probabilities]

    def rows(self) -> Iterator[dict[str, object]]:
        each = self.columns()[4 + len(self.task.columns) :]
        for index, (item, label) in enumerate(zip(self.split.items, self.guesses.tolist(), strict=True)):
            row = {"item": item, "label": self.classes[label], "probability": self.confidence[index].item()}
            yield (
                row | self.names(index) | dict(zip(each, self.probabilities[index, : len(each)].tolist(), strict=True))
            )

    def once_for_each_group(self, mistakes: Iterable[Mistake], limit: int) -> list[Mistake]:
        by_group, keys = defaultdict[object, list[Mistake]](list), self.split.group_keys()
        for mistake in mistakes:
            by_group[keys[mistake.index]].append(mistake)
        for first, *others in by_group.values():
            first.others = len({other.index for other in others} - {first.index})
        return [first for first, *_ in by_group.values()][:limit]

    def class_table(self, hits: Tensor, predicted: Tensor, *more: Tensor) -> list[tuple]:
        """(number, name, images, precision, recall, F1, any more). With many classes, the worst come first."""
        images = self.split.class_counts(len(self.classes))
        measures = [hits / total.clamp(min=0.5) for total in (predicted, images, (predicted + images) / 2)]
        columns = (column.tolist() for column in (images, *measures, *more))
        rows = list(zip(range(1, len(images) + 1), self.classes, *columns, strict=True))
        return rows if len(rows) <= FEW_CLASSES else sorted(rows, key=lambda row: (not row[2], row[-1]))

    def reliability(self) -> list[tuple[float, float, int]]:
        """(mean probability, the fraction that came true, their number) of each band of probability that has any."""
        stated, came_true = self.claims()
        bands = (stated * BINS).byte().clamp(max=BINS - 1)
        masks = (bands == band for band in bands.unique())
        return [(stated[mask].mean().item(), came_true[mask].float().mean().item(), int(mask.sum())) for mask in masks]

    def calibration_error(self) -> float:
        bands = self.reliability()
        return sum(abs(stated - true) * count for stated, true, count in bands) / sum(band[2] for band in bands)


class ClassFindings(Findings):
    details = "report_classes.html"

    def truth(self, label: int) -> Tensor:
        return self.split.labels == label

    def claims(self) -> tuple[Tensor, Tensor]:
        return self.confidence, self.guesses == self.split.labels

    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.scores["acc"], self.split.count_groups())

    def score_on(self, part: Split) -> float:
        return float(self.claims()[1].numpy()[np.isin(self.split.groups, part.groups)].mean())

    def mistakes(self) -> list[Mistake]:
        labels, guesses, confidence = self.split.labels.tolist(), self.guesses.tolist(), self.confidence.tolist()
        wrong = sorted((i for i in range(len(labels)) if labels[i] != guesses[i]), key=lambda i: -confidence[i])
        found = (Mistake("false", i, guesses[i], confidence[i], self.classes[labels[i]]) for i in wrong)
        return self.once_for_each_group(found, 24)

    def names(self, index: int) -> dict[str, object]:
        return {"true": self.classes[self.split.labels[index]]}

    def by_class(self) -> list[tuple]:
        return self.class_table(self.totals.correct, self.guesses.bincount(minlength=len(self.classes)))

    def pairs(self) -> Counter[tuple[int, int]]:
        """(true, predicted)."""
        return Counter(zip(self.split.labels.tolist(), self.guesses.tolist(), strict=True))

    def confusion(self) -> tuple[list[str], Tensor, Tensor]:
        """(classes, [true, predicted] counts, each class's images), for the worst classes if there are too many."""
        worst = self.by_class()[: len(self.classes) if len(self.classes) <= MANY_CLASSES else FEW_CLASSES * 2]
        shown, pairs = sorted(number - 1 for number, *_ in worst), self.pairs()
        counts = torch.tensor([[pairs[true, guess] for guess in shown] for true in shown])
        return [self.classes[label] for label in shown], counts, self.totals.seen[shown]

    def confused_pairs(self, limit: int = 10) -> list[tuple[str, str, int]]:
        """(true, predicted, images)."""
        errors = sorted((-count, true, guess) for (true, guess), count in self.pairs().items() if true != guess)
        return [(self.classes[true], self.classes[guess], -count) for count, true, guess in errors[:limit]]

    def by_threshold(self) -> list[tuple[float, float, float]]:
        """(a probability, the fraction of images that reach it, the fraction of those that are right)."""
        right, masks = self.claims()[1].float(), {t: self.confidence >= t for t in THRESHOLDS}
        return [(threshold, mask.float().mean().item(), right[mask].mean().item()) for threshold, mask in masks.items()]

    def roc_auc(self) -> float | None:
        """Only two classes have one, and both must occur."""
        has_one = len(self.classes) == 2 and self.totals.seen.all()
        # Near 1 a probability is coarse, so the ranking takes both.
        return (
            binary_auroc(self.probabilities.double().diff()[:, 0].sigmoid(), self.split.labels).item()
            if has_one
            else None
        )


class TagFindings(Findings):
    details = "report_tags.html"

    def __init__(self, model: BaseClassifier, split: Split, logits: Logits, plain_logits: Logits | None) -> None:
        batches = [batch.cpu() for batch in logits]
        super().__init__(model, split, batches, plain_logits)
        self.logits, self.targets = torch.cat(batches), split.targets().bool()
        self.predicted = self.task.predicted(self.probabilities, model.thresholds.cpu())

    def truth(self, label: int) -> Tensor:
        return self.targets[:, label]

    def claims(self) -> tuple[Tensor, Tensor]:
        return self.probabilities.flatten(), self.targets.flatten()

    def interval(self) -> tuple[float, float]:
        """By a jackknife over groups. A tag that a part takes away keeps its value."""
        numbers = {key: number for number, key in enumerate(dict.fromkeys(self.split.group_keys()))}
        parts = torch.tensor([numbers[key] % JACKKNIFE_PARTS for key in self.split.group_keys()])
        whole = average_precisions(self.logits, self.targets)
        without = [average_precisions(self.logits[parts != i], self.targets[parts != i]) for i in parts.unique()]
        means = torch.stack([part.where(~part.isnan(), whole).nanmean() for part in without])
        half = 2 * math.sqrt((len(means) - 1) * means.var(correction=0)) if len(means) > 1 else 1
        return max(whole.nanmean().item() - half, 0), min(whole.nanmean().item() + half, 1)

    def score_on(self, part: Split) -> float:
        mask = torch.from_numpy(np.isin(self.split.groups, part.groups))
        return average_precisions(self.logits[mask], self.targets[mask]).nanmean().item()

    def mistakes(self) -> list[Mistake]:
        shown = []
        for kind, is_wrong in {"false": self.predicted > self.targets, "missed": self.predicted < self.targets}.items():
            order = self.logits[is_wrong].argsort(descending=kind == "false", stable=True)
            found = zip(is_wrong.nonzero()[order].tolist(), self.probabilities[is_wrong][order].tolist(), strict=True)
            shown += self.once_for_each_group((Mistake(kind, index, tag, p) for (index, tag), p in found), 12)
        return shown

    def names(self, index: int) -> dict[str, object]:
        masks = {"true": self.targets[index], "labels": self.predicted[index]}
        return {column: [self.classes[tag] for tag in mask.nonzero()[:, 0].tolist()] for column, mask in masks.items()}

    def by_class(self) -> list[tuple]:
        return self.class_table(
            self.totals.correct, self.predicted.sum(0), average_precisions(self.logits, self.targets)
        )


FINDINGS = {SingleLabel.name: ClassFindings, MultiLabel.name: TagFindings}
