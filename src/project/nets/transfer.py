"""Transfer learning: loading the weights that fit, telling the backbone from the head, and freezing layers."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ..errors import some
from .architecture import StateDict
from .head import Head


def load_matching(
    net: nn.Module, head: Head, classes: Sequence[str], weights: StateDict, old_classes: Sequence[str]
) -> Tensor:
    """Load the pretrained weights that fit, and name the rest. Returns a mask of the classes that are new to the head.

    The head's rows are matched by class name. A new row is zero, so that its first gradients can't harm the rest.
    """
    own, weights = net.state_dict(), dict(weights)
    old_index = {name: index for index, name in enumerate(old_classes)}
    old_rows = torch.tensor([old_index.get(name, -1) for name in classes])
    class_rows = set(head.class_rows)
    keys = [key for key, parameter in net.named_parameters() if parameter in class_rows]
    if not all(key in weights and weights[key].shape[1:] == own[key].shape[1:] for key in keys):
        old_rows[:] = -1  # the head has other inputs now
        weights = {key: value for key, value in weights.items() if key not in keys}
    is_new, missing = old_rows < 0, own.keys() - weights.keys()
    for key in keys:
        rows = torch.zeros_like(own[key]) if head.is_linear else own[key].clone()  # a cosine head can't start at zero
        rows[~is_new] = weights.get(key, rows)[old_rows[~is_new]]
        weights[key] = rows
    fitting = {key: value for key, value in weights.items() if key in own and own[key].shape == value.shape}
    net.load_state_dict(fitting, strict=False)
    untrained = missing | (own.keys() - fitting.keys())
    dropped = sorted(old_index.keys() - set(classes))
    changes = {
        "Layers that are new or have another shape, and start untrained": _layers(untrained),
        "Layers that are no longer in the net": _layers(weights.keys() - own.keys()),
        "Classes added": [name for name in classes if name not in old_index] if old_classes else [],
        "Classes dropped": dropped,
    }
    for title, names in changes.items():
        if names:
            print(f"{title}: {some(names, 40)}")
    if dropped:
        print("The new model will forget those. To keep them, stop now, and add their training images to the source.")
    return is_new


def _layers(keys: set[str]) -> list[str]:
    return sorted({key.rpartition(".")[0] or key for key in keys})


def initialise(net: nn.Module, sample: Callable[[], Tensor]) -> None:
    """Show training images to each layer that has an `initialise(images)` method."""
    for layer in net.modules():
        if hasattr(layer, "initialise"):
            layer.initialise(sample())  # type: ignore[operator]


def batchnorms(net: nn.Module) -> nn.ModuleList:
    return nn.ModuleList(layer for layer in net.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm))


def backbone_layers(layers: list[list[nn.Parameter]], head: Head) -> list[list[nn.Parameter]]:
    """The layers without the head, and with each parameter only once."""
    taken, result = set(head.parameters), []
    for layer in layers:
        if rest := [parameter for parameter in layer if parameter not in taken]:
            taken.update(rest)
            result.append(rest)
    return result


def freeze_mlps(net: nn.Module) -> None:
    """Training only a transformer's attention does as well on a small set, for less work (Touvron et al., 2022)."""
    for block in net.modules():
        if hasattr(block, "attn") and isinstance(mlp := getattr(block, "mlp", None), nn.Module):
            for matrix in (parameter for parameter in mlp.parameters() if parameter.ndim > 1):
                matrix.requires_grad = False
