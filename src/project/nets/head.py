"""A net's head: finding it, recording the features that it is given, and fitting it before the rest trains."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..spec import Batch
from .fast import ScaledLinear

Loss = Callable[[Tensor, Tensor], Tensor]  # of logits and targets
MAX_CLASSES = 2000  # to fit at once; the memory grows with their square
PENALTY = 0.1  # on the squared weights, for standardised features. A cautious head leaves the backbone more to learn.
NOT_FOUND = "Its head must be a module that the net calls on its features, with a row of weights for each class."


@dataclass(frozen=True)
class Head:
    parameters: list[nn.Parameter] = field(default_factory=list)
    class_rows: list[nn.Parameter] = field(default_factory=list)  # those that have a row for each class
    layers: list[nn.Module] = field(default_factory=list)  # the modules that turn features into logits
    is_linear: bool = False  # only then can new rows start at zero, and be fitted by logistic regression


def trace_head(net: nn.Module, num_classes: int, image_size: int) -> Head:
    """The head is the last layer on the way to the logits that has weights for each class. One pass shows it."""
    with ExitStack() as restore, torch.inference_mode(False), torch.enable_grad():
        called: set[nn.Module] = set()
        for layer in net.modules():
            restore.enter_context(layer.register_forward_pre_hook(lambda layer, inputs: called.add(layer)))
            restore.callback(setattr, layer, "training", layer.training)
        # Calling `forward` itself goes around torch.compile, and keeps the net out of `called`.
        output = net.eval().forward(torch.zeros(2, 3, image_size, image_size, device=next(net.parameters()).device))
    logits = output[0] if isinstance(output, tuple | list) else output
    names = {parameter: name for name, parameter in net.named_parameters()}
    weight = next((w for w in weights_behind(logits) if w in names and w.ndim > 1 and num_classes in w.shape), None)
    if weight is None:
        return Head()
    # A parametrization, such as weight_norm, keeps its tensors below the layer that they belong to.
    layer = net.get_submodule(names[weight].rpartition(".")[0].partition(".parametrizations")[0])
    parameters = list(layer.parameters()) if layer in called else list(layer.parameters(recurse=False))
    return Head(
        parameters,
        class_rows=[parameter for parameter in parameters if parameter.shape[:1] == (num_classes,)],
        layers=[layer] if layer in called else [],
        is_linear=layer in called and type(layer) in (nn.Linear, nn.Conv2d, ScaledLinear),
    )


def weights_behind(output: object) -> Iterator[nn.Parameter]:
    """The parameters that an output depends on, nearest first."""
    nodes, visited = deque([getattr(output, "grad_fn", None)]), set()
    while nodes:
        node = nodes.popleft()
        if node is not None and node not in visited:
            visited.add(node)
            nodes.extend(earlier for earlier, _ in node.next_functions)
            if hasattr(node, "variable"):
                yield node.variable


def pooled(layer: nn.Module, x: Tensor) -> Tensor:
    """A head layer's input as [batch, features]. A few nets pool only after their last layer."""
    x = x.movedim(1, -1) if isinstance(layer, nn.Conv2d) else x
    return x if x.ndim == 2 else x.flatten(1, -2).mean(dim=1)


@contextmanager
def recording(layer: nn.Module) -> Iterator[list[Tensor]]:
    """What a head layer is given at each call, as [batch, features]."""
    features: list[Tensor] = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        features.append(pooled(layer, inputs[0]))

    with layer.register_forward_pre_hook(record):
        yield features


def fit_new_rows(
    head: Head, is_new: Tensor, forward: Callable[[Tensor], Tensor], batches: Iterable[Batch], loss: Loss
) -> None:
    """Logistic regression on the frozen features, for the new classes only (Kumar et al., 2022)."""
    if not head.is_linear or len(is_new) > MAX_CLASSES:
        return
    labels = []
    with ExitStack() as stack, torch.no_grad():
        recorded = [stack.enter_context(recording(layer)) for layer in head.layers]
        for images, batch_labels in batches:
            forward(images)
            labels.append(batch_labels.cpu())
    for layer, features in zip(head.layers, recorded, strict=True):
        if features and isinstance(layer, nn.Linear | nn.Conv2d):  # an auxiliary branch may not run
            _fit_layer(layer, is_new, torch.cat(features).float().cpu(), torch.cat(labels), loss)


def _fit_layer(layer: nn.Linear | nn.Conv2d, is_new: Tensor, features: Tensor, labels: Tensor, loss: Loss) -> None:
    gain = getattr(layer, "GAIN", 1.0)  # what the layer multiplies its result by
    weight = layer.weight.detach().flatten(1).cpu()
    bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach().cpu()
    known_logits = gain * F.linear(features, weight, bias)
    mean = features.mean(dim=0) * (layer.bias is not None)
    std = (features - mean).std().clamp(min=1e-6)
    standard = (features - mean) / std
    rows, offsets = torch.zeros_like(weight, requires_grad=True), torch.zeros_like(bias, requires_grad=True)
    optimizer = torch.optim.LBFGS([rows, offsets], max_iter=40, history_size=10, line_search_fn="strong_wolfe")

    def penalised_loss() -> Tensor:
        optimizer.zero_grad()
        logits = known_logits + is_new * F.linear(standard, rows, offsets * (layer.bias is not None))
        value = loss(logits, labels) + PENALTY * rows.square().sum()
        value.backward()
        return value

    optimizer.step(penalised_loss)
    with torch.no_grad():
        layer.weight += (rows / std / gain).view(layer.weight.shape).to(layer.weight.device)
        if layer.bias is not None:
            layer.bias += ((offsets - rows @ mean / std) / gain).to(layer.bias.device)
