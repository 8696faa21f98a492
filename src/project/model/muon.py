"""Keller Jordan's Muon for the parameter groups marked `matrices`, with AdamW or with SGD for the rest.

torch.optim.Muon rejects convolutions. Here each matrix also keeps its norm, and steps in proportion to it, so one
learning rate suits every layer and the matrices need no weight decay. Each `_foreach` call does a whole group at once,
because a GPU pays for every operation it is sent.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

Group = dict[str, Any]


class Muon(torch.optim.AdamW):
    ADAM_LR_FACTOR = 0.3  # AdamW's learning rate, as a fraction of Muon's

    def __init__(self, groups: list[Group], momentum: float, weight_decay: float, bf16: bool) -> None:
        super().__init__(groups, betas=(0.85, 0.99), weight_decay=weight_decay)
        self.momentum, self.bf16 = momentum, bf16

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        step_matrices(self)
        super().step()
        return loss


class MuonSGD(torch.optim.Optimizer):
    """SGD for the biases and the head, which beat AdamW on CIFAR-10 with large batches.

    Plain SGD would need learning rates for each net and batch size, so a group's step is scaled to a fixed size.
    """

    # In multiples of the learning rate: a step's root mean square, and the fraction by which it shrinks the values.
    BIAS_STEP, HEAD_STEP, DECAY = 0.23, 0.015, 0.1

    def __init__(self, groups: list[Group], momentum: float, weight_decay: float, bf16: bool) -> None:
        super().__init__(groups, {"size": self.BIAS_STEP, "weight_decay": weight_decay})
        for group in self.param_groups:
            if group.get("head"):
                group["size"] = self.HEAD_STEP
        self.momentum, self.bf16 = momentum, bf16

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        step_matrices(self)
        for group, weights, steps in nesterov_steps(self, self.param_groups, momentum=0.85):
            self._step_others(group, weights, steps)
        return loss

    @torch.no_grad()
    def _step_others(self, group: Group, weights: list[Tensor], steps: list[Tensor]) -> None:
        root_mean_square = torch.stack(norms(steps)).norm() / sum(step.numel() for step in steps) ** 0.5
        torch._foreach_div_(steps, root_mean_square)
        torch._foreach_mul_(weights, 1 - group["lr"] * (self.DECAY + group["weight_decay"]))
        torch._foreach_sub_(weights, steps, alpha=group["lr"] * group["size"])


def nesterov_steps(
    optimizer: Muon | MuonSGD, groups: list[Group], momentum: float
) -> Iterator[tuple[Group, list[Tensor], list[Tensor]]]:
    """(group, its weights that have a gradient, their steps). The gradients are taken away, so each is used once."""
    state = optimizer.state
    for group in groups:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            continue
        steps = [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None
            if not state[weight]:  # AdamW expects a `step` in each state that it loads
                state[weight].update(step=torch.tensor(0.0), velocity=torch.zeros_like(weight))
        velocities = [state[weight]["velocity"] for weight in weights]
        torch._foreach_mul_(velocities, momentum)
        torch._foreach_add_(velocities, steps)
        torch._foreach_add_(steps, velocities, alpha=momentum)
        yield group, weights, steps


@torch.no_grad()
def step_matrices(optimizer: Muon | MuonSGD) -> None:
    groups = [group for group in optimizer.param_groups if group.get("matrices")]
    for group, weights, steps in nesterov_steps(optimizer, groups, optimizer.momentum):
        torch._foreach_div_(steps, norms(steps))
        torch._foreach_copy_(steps, [direction(step.bfloat16() if optimizer.bf16 else step) for step in steps])
        before, rates = norms(weights), [group["lr"] / len(weight) ** 0.5 for weight in weights]
        torch._foreach_mul_(steps, torch._foreach_mul(before, rates))
        torch._foreach_sub_(weights, steps)
        torch._foreach_mul_(weights, torch._foreach_div(before, norms(weights)))


def norms(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return torch._foreach_clamp_min(torch._foreach_norm(tensors), 1e-12)


def direction(step: Tensor) -> Tensor:
    # The order of the columns doesn't matter, so take them as they lie in memory: channels last.
    matrix = step.movedim(1, -1)
    return orthogonalise(matrix.flatten(1)).view(matrix.shape).movedim(-1, 1)


def orthogonalise(x: Tensor) -> Tensor:
    """Push every singular value of a matrix of norm 1 towards 1, with three Newton-Schulz steps."""
    if x.shape[0] > x.shape[1]:
        return orthogonalise(x.T).T.contiguous()
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
