"""Parameter groups, optimizers and learning-rate schedules."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .errors import require

USUAL_LR = {"sgd": 0.01, "adamw": 0.001, "muon": 0.1}
FINE_TUNING_LR = {"sgd": 0.001, "adamw": 0.0001, "muon": 0.001}  # the usual ones would wreck trained weights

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
        momentum = 0.6 if name == "muon" else 0.9
    if name == "sgd":
        return torch.optim.SGD(groups, momentum=momentum, weight_decay=weight_decay)
    if name == "muon":
        optimizer: Optimizer = Muon(groups, momentum, weight_decay, bf16=precision == "bf16-mixed")
    else:
        optimizer = torch.optim.AdamW(groups, betas=(momentum, 0.999), weight_decay=weight_decay)
    for group in optimizer.param_groups:  # not by the constructor, after which Lightning refuses to clip gradients
        group["fused"] = True
    return optimizer


class Muon(torch.optim.AdamW):
    """Keller Jordan's Muon for the groups marked `matrices`, and AdamW for the rest.

    torch.optim.Muon rejects convolutions. Here each matrix also keeps its norm, and steps in proportion
    to it, so one rate suits every layer and the matrices need no weight decay.
    """

    ADAM_SHARE = 0.3  # of the main rate

    def __init__(self, groups: list[dict[str, Any]], momentum: float, weight_decay: float, bf16: bool) -> None:
        super().__init__(groups, betas=(0.85, 0.99), weight_decay=weight_decay)
        self.momentum, self.bf16 = momentum, bf16

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if group.get("matrices") and weights:
                self._step_matrices(weights, group["lr"])
        super().step()
        return loss

    @torch.no_grad()
    def _step_matrices(self, weights: list[Any], lr: float) -> None:
        """Each `_foreach` call does all the matrices at once, because a GPU pays for every operation it is sent."""
        for weight in weights:
            if not self.state[weight]:  # AdamW expects a `step` in each state that it loads
                self.state[weight].update(step=torch.tensor(0.0), velocity=torch.zeros_like(weight))
        velocities = [self.state[weight]["velocity"] for weight in weights]
        steps = [weight.grad for weight in weights]  # the gradients turn into the steps, in place
        torch._foreach_mul_(velocities, self.momentum)
        torch._foreach_add_(velocities, steps)
        torch._foreach_add_(steps, velocities, alpha=self.momentum)  # Nesterov's look ahead
        torch._foreach_div_(steps, norms(steps))
        torch._foreach_copy_(steps, [self._direction(step) for step in steps])
        before = norms(weights)
        torch._foreach_mul_(steps, torch._foreach_mul(before, [lr / len(weight) ** 0.5 for weight in weights]))
        torch._foreach_sub_(weights, steps)
        torch._foreach_mul_(weights, torch._foreach_div(before, norms(weights)))
        for weight in weights:
            weight.grad = None  # so AdamW passes over it

    def _direction(self, gradient: Tensor) -> Tensor:
        # The order of the columns doesn't matter, so take them as they lie in memory: channels last.
        matrix = (gradient.bfloat16() if self.bf16 else gradient).movedim(1, -1)
        return orthogonalise(matrix.flatten(1)).view(matrix.shape).movedim(-1, 1)


def norms(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return torch._foreach_clamp_min(torch._foreach_norm(tensors), 1e-12)


def orthogonalise(x: Tensor) -> Tensor:
    """Push every singular value of a matrix of norm 1 towards 1, with three Newton-Schulz steps."""
    if x.shape[0] > x.shape[1]:
        return orthogonalise(x.T).T.contiguous()
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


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
