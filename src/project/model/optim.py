"""Parameter groups, optimizers and learning-rate schedules."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from ..errors import require
from .muon import Group, Muon, MuonSGD

DEFAULT_LR = {"sgd": 0.01, "adamw": 0.001, "muon": 0.1, "muon-sgd": 0.16}
# Those would wreck pretrained weights.
FINE_TUNING_LR = {"sgd": 0.001, "adamw": 0.0001, "muon": 0.001, "muon-sgd": 0.001}

# The fraction of the peak learning rate, as training after the warm-up goes from 0 to 1.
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


def default_optimizer(fine_tuning: bool) -> str:
    return "adamw" if fine_tuning else "muon"


def default_options(given: Mapping[str, object], fine_tuning: bool) -> dict[str, object]:
    """Values for those of a Classifier's options that were left unset, to suit pretrained or random weights."""
    optimizer = str(given["optimizer"] or default_optimizer(fine_tuning))
    defaults = {
        "optimizer": optimizer,
        "lr": (FINE_TUNING_LR if fine_tuning else DEFAULT_LR)[optimizer],
        "head_lr_factor": 10.0 if fine_tuning and given["lr"] is None else 1.0,
        "freeze_batchnorm": fine_tuning,
    }
    return {name: value for name, value in defaults.items() if given[name] is None}


def parameter_groups(
    backbone: list[list[Parameter]],
    head: list[Parameter],
    outside: list[Parameter],
    optimizer: str,
    lr: float,
    layer_decay: float,
    head_lr_factor: float,
) -> list[Group]:
    """`backbone` has the layers from the input on, and `outside` the module's parameters that are not in the net.

    A stored run resumes only with the same groups in the same order. Append a new one, and only if it has parameters.
    """
    adam_lr = lr * Muon.ADAM_LR_FACTOR if optimizer == "muon" else lr
    groups: list[Group] = []
    for depth, layer in enumerate(reversed(backbone or [[]])):
        matrices, vectors = trainable(layer)
        if matrices or vectors or depth == 0:  # the first group's learning rate is the one that is logged
            groups.append({"params": matrices, "lr": lr * layer_decay**depth, "matrices": True})
            groups.append({"params": vectors, "lr": adam_lr * layer_decay**depth, "weight_decay": 0.0})
    head_lr = adam_lr * head_lr_factor
    groups.append({"params": head, "lr": head_lr, "head": True})
    matrices, vectors = trainable(outside)
    if matrices:
        groups.append({"params": matrices, "lr": head_lr, "head": True})
    if vectors:
        groups.append({"params": vectors, "lr": head_lr, "weight_decay": 0.0})
    return groups


def trainable(parameters: list[Parameter]) -> tuple[list[Parameter], list[Parameter]]:
    """Those that aren't frozen, as (weight matrices, biases and scales)."""
    parameters = [parameter for parameter in parameters if parameter.requires_grad]
    return [p for p in parameters if p.ndim > 1], [p for p in parameters if p.ndim <= 1]


def build_optimizer(
    name: str, groups: list[Group], momentum: float | None, weight_decay: float, bf16: bool
) -> Optimizer:
    """One optimizer with several groups, because two optimizers would force manual optimisation."""
    if momentum is None:
        momentum = 0.6 if name in ("muon", "muon-sgd") else 0.9
    if name == "sgd":
        return torch.optim.SGD(groups, momentum=momentum, weight_decay=weight_decay)
    if name == "muon-sgd":
        return MuonSGD(groups, momentum, weight_decay, bf16)
    if name == "muon":
        optimizer: Optimizer = Muon(groups, momentum, weight_decay, bf16)
    else:
        optimizer = torch.optim.AdamW(groups, betas=(momentum, 0.999), weight_decay=weight_decay)
    for group in optimizer.param_groups:
        group["fused"] = True  # if the constructor were told this, Lightning would refuse to clip gradients
    return optimizer


class Schedule(torch.optim.lr_scheduler.LRScheduler):
    """Warm-up, then one of SCHEDULES. A function of progress, so a resumed run may be made longer."""

    PATIENCE, CUT = 2, 0.1  # plateau: the third epoch in a row without a new lowest loss cuts the learning rate

    def __init__(self, optimizer: torch.optim.Optimizer, name: str, warmup: float, steps: float) -> None:
        endless = name in ("constant", "plateau") and not warmup
        require(endless or 0 <= steps < math.inf, "This schedule needs an end: set --trainer.max_epochs.")
        self.name, self.steps, self.warmup_steps = name, steps, warmup and math.floor(warmup * steps)
        self.scale, self.lowest_loss, self.bad_epochs = 1.0, math.inf, 0
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        step = self.last_epoch  # torch's name for the count of `step` calls
        if step < self.warmup_steps:
            fraction = (step + 1) / (self.warmup_steps + 1)
        else:
            fraction = SCHEDULES[self.name]((step - self.warmup_steps) / max(self.steps - self.warmup_steps, 1))
        return [base * fraction * self.scale for base in self.base_lrs]

    def step_plateau(self, loss: float) -> None:
        """ReduceLROnPlateau's rule. Lightning steps that class after the epoch's save, so a resume loses it."""
        if loss < self.lowest_loss * (1 - 1e-4):
            self.lowest_loss, self.bad_epochs = loss, 0
        elif self.bad_epochs < self.PATIENCE:
            self.bad_epochs += 1
        else:
            self.scale, self.bad_epochs = self.scale * self.CUT, 0
            self._apply()

    def state_dict(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in ("last_epoch", "scale", "lowest_loss", "bad_epochs")}

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        super().load_state_dict({key: state_dict[key] for key in self.state_dict()})
        self._apply()

    def _apply(self) -> None:
        for group, lr in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = lr
