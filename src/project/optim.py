"""Parameter groups, optimizers and learning-rate schedules."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .errors import require
from .muon import Muon, MuonSGD

USUAL_LR = {"sgd": 0.01, "adamw": 0.001, "muon": 0.1, "muon-sgd": 0.16}
# The usual ones would wreck trained weights.
FINE_TUNING_LR = {"sgd": 0.001, "adamw": 0.0001, "muon": 0.001, "muon-sgd": 0.001}

# The share of the full rate, as training after the warm-up goes from 0 to 1.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: _fall(progress),
    # OneCycleLR's shape: up from 1/25 for 30% of the run, then down to nothing.
    "onecycle": lambda progress: 1 - 0.96 * _fall(progress / 0.3) if progress < 0.3 else _fall((progress - 0.3) / 0.7),
    "plateau": lambda progress: 1.0,
}


def _fall(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def usual_optimizer(trained: bool) -> str:
    return "adamw" if trained else "muon"


def usual_settings(given: Mapping[str, Any], trained: bool) -> dict[str, Any]:
    """Values for those of a Classifier's arguments that were left unset, to suit trained or random weights."""
    optimizer = given["optimizer"] or usual_optimizer(trained)
    usual = {
        "optimizer": optimizer,
        "lr": (FINE_TUNING_LR if trained else USUAL_LR)[optimizer],
        "head_lr_factor": 10.0 if trained and given["lr"] is None else 1.0,
        "freeze_batchnorm": trained,
    }
    return {name: value for name, value in usual.items() if given[name] is None}


def build_optimizer(layers: list[list[Any]], head: Iterable[Tensor], settings: Any, precision: str) -> Optimizer:
    """One optimizer with several groups, because two optimizers would force manual optimisation.

    `layers` are the backbone's, from the input on. `settings` are a Classifier's.
    """
    name, lr, momentum, weight_decay = settings.optimizer, settings.lr, settings.momentum, settings.weight_decay
    other_lr = lr * Muon.ADAM_SHARE if name == "muon" else lr
    groups: list[dict[str, Any]] = []
    for depth, layer in enumerate(reversed(layers or [[]])):
        trained, share = [p for p in layer if p.requires_grad], settings.layer_decay**depth
        if trained or not depth:  # the first group's rate is the one that is logged
            groups.append({"params": [p for p in trained if p.ndim > 1], "lr": lr * share, "matrices": True})
            groups.append({"params": [p for p in trained if p.ndim <= 1], "lr": other_lr * share, "weight_decay": 0.0})
    groups.append({"params": list(head), "lr": other_lr * settings.head_lr_factor})
    if momentum is None:
        momentum = 0.6 if name in ("muon", "muon-sgd") else 0.9
    if name == "sgd":
        return torch.optim.SGD(groups, momentum=momentum, weight_decay=weight_decay)
    bf16 = precision == "bf16-mixed"
    if name == "muon-sgd":
        return MuonSGD(groups, momentum, weight_decay, bf16)
    if name == "muon":
        optimizer: Optimizer = Muon(groups, momentum, weight_decay, bf16)
    else:
        optimizer = torch.optim.AdamW(groups, betas=(momentum, 0.999), weight_decay=weight_decay)
    for group in optimizer.param_groups:  # not by the constructor, after which Lightning refuses to clip gradients
        group["fused"] = True
    return optimizer


class Schedule(torch.optim.lr_scheduler.LRScheduler):
    """Warm-up, then one of SCHEDULES. A function of progress, so a resumed run may be made longer."""

    PATIENCE, CUT = 2, 0.1  # plateau: the third epoch in a row without a new lowest loss cuts the rate

    def __init__(self, optimizer: torch.optim.Optimizer, name: str, warmup: float, steps: float) -> None:
        endless = name in ("constant", "plateau") and not warmup
        require(endless or 0 <= steps < math.inf, "This schedule needs an end: set --trainer.max_epochs.")
        self.name, self.steps, self.warmup_steps = name, steps, warmup and math.floor(warmup * steps)
        self.scale, self.lowest_loss, self.bad_epochs = 1.0, math.inf, 0
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        step = self.last_epoch  # torch's name for the count of `step` calls
        if step < self.warmup_steps:
            share = (step + 1) / (self.warmup_steps + 1)
        else:
            share = SCHEDULES[self.name]((step - self.warmup_steps) / max(self.steps - self.warmup_steps, 1))
        return [base * share * self.scale for base in self.base_lrs]

    def step_plateau(self, loss: float) -> None:
        """ReduceLROnPlateau's rule. Lightning steps that class after the epoch's save, so a resume loses it."""
        if loss < self.lowest_loss * (1 - 1e-4):
            self.lowest_loss, self.bad_epochs = loss, 0
        elif self.bad_epochs < self.PATIENCE:
            self.bad_epochs += 1
        else:
            self.scale, self.bad_epochs = self.scale * self.CUT, 0
            self._apply()

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("last_epoch", "scale", "lowest_loss", "bad_epochs")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({key: state_dict[key] for key in self.state_dict()})
        self._apply()

    def _apply(self) -> None:
        for group, lr in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = lr
