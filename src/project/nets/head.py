"""The layers that give the classes: what they see, and fitting them before the rest of the net trains."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ClassLayer = nn.Linear | nn.Conv2d
MOST_CLASSES = 2000  # to fit at once; the memory grows with their square
PENALTY = (
    0.1  # on the squared weights, for features of unit spread. A cautious head leaves the backbone something to learn.
)


def class_layers(head: nn.Module) -> list[ClassLayer]:
    """The layers of a head that have a row for each class: the last one, or in a distilled net one for each branch."""
    branches = [part for part in head.modules() if part is head or hasattr(part, "head_dist")][-1].children()
    layers = [[layer for layer in branch.modules() if isinstance(layer, ClassLayer)] for branch in branches]
    return [found[-1] for found in layers if found]


def pooled(layer: nn.Module, x: Tensor) -> Tensor:
    """A class layer's input as [batch, features]. A few nets pool only after their last layer."""
    x = x.movedim(1, -1) if isinstance(layer, nn.Conv2d) else x
    return x if x.ndim == 2 else x.flatten(1, -2).mean(dim=1)


@contextmanager
def recording(layer: nn.Module) -> Iterator[list[Tensor]]:
    """What a class layer is given at each call, as [batch, features]."""
    seen: list[Tensor] = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen.append(pooled(layer, inputs[0]))

    with layer.register_forward_pre_hook(record):
        yield seen


def fit_new_rows(
    layers: list[ClassLayer],
    is_new: Tensor,
    forward: Callable[[Tensor], Tensor],
    batches: Iterable[tuple[Tensor, Tensor]],
    class_weights: Tensor,
) -> None:
    """Logistic regression on the frozen features, for the new classes only (Kumar et al., 2022)."""
    if len(is_new) > MOST_CLASSES:
        return
    labels = []
    with ExitStack() as stack, torch.no_grad():
        recorded = [stack.enter_context(recording(layer)) for layer in layers]
        for images, part in batches:
            forward(images)
            labels.append(part.cpu())
    for layer, seen in zip(layers, recorded, strict=True):
        if seen:  # an auxiliary branch may not run
            _fit_layer(layer, is_new, torch.cat(seen).float().cpu(), torch.cat(labels), class_weights.cpu())


def _fit_layer(layer: ClassLayer, is_new: Tensor, features: Tensor, labels: Tensor, class_weights: Tensor) -> None:
    gain = getattr(layer, "GAIN", 1.0)  # what the layer multiplies its result by
    weight = layer.weight.detach().flatten(1).cpu()
    bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach().cpu()
    known_logits = gain * F.linear(features, weight, bias)
    mean = features.mean(dim=0) * (layer.bias is not None)
    spread = (features - mean).std().clamp(min=1e-6)
    standard = (features - mean) / spread
    rows, offsets = torch.zeros_like(weight, requires_grad=True), torch.zeros_like(bias, requires_grad=True)
    optimizer = torch.optim.LBFGS([rows, offsets], max_iter=40, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = known_logits + is_new * F.linear(standard, rows, offsets * (layer.bias is not None))
        value = F.cross_entropy(logits, labels, class_weights, label_smoothing=0.1) + PENALTY * rows.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    with torch.no_grad():
        layer.weight += (rows / spread / gain).view(layer.weight.shape).to(layer.weight.device)
        if layer.bias is not None:
            layer.bias += ((offsets - rows @ mean / spread) / gain).to(layer.bias.device)
