"""A net's head: finding it, recording the features that it is given, and fitting it to them."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .fast import ScaledLinear

Loss = Callable[[Tensor, Tensor], Tensor]  # of logits and targets
MAX_CLASSES = 2000  # to fit at once; the memory grows with their square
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


def can_be_fitted(head: Head) -> bool:
    return head.is_linear and all(len(rows) <= MAX_CLASSES for rows in head.class_rows)


def fit_rows(head: Head, chosen: Tensor, features: list[Tensor], targets: Tensor, loss: Loss, penalty: float) -> None:
    """Logistic regression for the chosen classes, on what each of the head's layers is given.

    The penalty is on the squared change of the weights, for features that are centred and of unit length on average.
    """
    for layer, inputs in zip(head.layers, features, strict=True):
        if len(inputs) == len(targets) and isinstance(layer, nn.Linear | nn.Conv2d):  # an auxiliary branch may not run
            _fit_layer(layer, chosen.to(targets.device), inputs, targets, loss, penalty)


def _fit_layer(
    layer: nn.Linear | nn.Conv2d, chosen: Tensor, features: Tensor, targets: Tensor, loss: Loss, penalty: float
) -> None:
    gain = getattr(layer, "GAIN", 1.0)  # what the layer multiplies its result by
    weight = layer.weight.detach().flatten(1)
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
    known_logits = gain * F.linear(features, weight, bias)
    mean = features.mean(dim=0) * (layer.bias is not None)
    standard = features - mean
    length = standard.norm(dim=1).mean().clamp(min=1e-6)
    standard /= length
    rows, offsets = torch.zeros_like(weight, requires_grad=True), torch.zeros_like(bias, requires_grad=True)
    optimizer = torch.optim.LBFGS([rows, offsets], max_iter=40, history_size=10, line_search_fn="strong_wolfe")

    def penalised_loss() -> Tensor:
        optimizer.zero_grad()
        logits = known_logits + chosen * F.linear(standard, rows, offsets * (layer.bias is not None))
        value = loss(logits, targets) + penalty * rows.square().sum()
        value.backward(inputs=[rows, offsets])  # a loss may have parameters of its own
        return value

    optimizer.step(penalised_loss)
    with torch.no_grad():
        layer.weight += (rows / length / gain).view(layer.weight.shape)
        if layer.bias is not None:
            layer.bias += (offsets - rows @ mean / length) / gain
