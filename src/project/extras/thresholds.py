"""What each class's threshold trades: recall against false alarms. Thresholds are never chosen on test images."""

from collections.abc import Iterator
from decimal import ROUND_DOWN, Context
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .findings import Findings

RECALLS = (90, 95, 99)  # in percent. Each takes enough positives that one of them may be missed.
STEPS = np.linspace(0, 1, 101, dtype=np.float32)


class Outcome(NamedTuple):
    recall: float | None
    false_alarms: int
    negatives: int


class Choice(NamedTuple):
    recall: int
    threshold: float
    outcomes: list[Outcome]  # where it was chosen, and then on the test split if that is given


class TradeOff(NamedTuple):
    name: str
    positives: int
    precision: list[tuple[float, float]]  # (threshold, value)
    recall: list[tuple[float, float]]
    choices: list[Choice]


def trade_offs(validation: Findings, test: Findings | None) -> Iterator[TradeOff]:
    """One for each class that has a positive validation image."""
    splits = [validation, test] if test and test.has_probabilities else [validation]
    for label in validation.totals.seen.nonzero()[:, 0].tolist() if validation.has_probabilities else ():
        sides = [sorted_sides(findings.probabilities[:, label], findings.truth(label)) for findings in splits]
        positives, choices = sides[0][0], []
        for recall in RECALLS:
            if may_miss := len(positives) * (100 - recall) // 100:
                threshold = float(Context(4, ROUND_DOWN).create_decimal(float(positives[may_miss])))
                choices.append(Choice(recall, threshold, [outcome(*side, threshold) for side in sides]))
        hits, false_alarms = (reaching(side, STEPS) for side in sides[0])
        precision = [
            (step, hit / (hit + false))
            for step, hit, false in zip(STEPS.tolist(), hits, false_alarms, strict=True)
            if hit + false
        ]
        recalls = list(zip(STEPS.tolist(), hits / len(positives), strict=True))
        yield TradeOff(validation.classes[label], len(positives), precision, recalls, choices)


def sorted_sides(probabilities: Tensor, truth: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of (the positive images, the negative ones), lowest first."""
    return np.sort(probabilities[truth].numpy()), np.sort(probabilities[~truth].numpy())


def reaching(probabilities: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(probabilities) - probabilities.searchsorted(thresholds)


def outcome(positives: np.ndarray, negatives: np.ndarray, threshold: float) -> Outcome:
    hits, false_alarms = (int(reaching(side, np.array(threshold, np.float32))) for side in (positives, negatives))
    return Outcome(hits / len(positives) if len(positives) else None, false_alarms, len(negatives))
