"""How a net starts: from trained weights, or from a look at the data."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import some
from .head import ClassLayer


def adopt(
    net: nn.Module,
    layers: list[ClassLayer],
    classes: Sequence[str],
    weights: dict[str, Tensor],
    their_classes: Sequence[str],
) -> Tensor:
    """Take the trained weights that fit, and name the rest. Returns a mask of the classes that are new to the head.

    The class layers' rows go by the classes' names. A new row is zero, so its first gradients can't harm the rest.
    """
    own, weights = net.state_dict(), dict(weights)
    place_of = {name: place for place, name in enumerate(their_classes)}
    places = torch.tensor([place_of.get(name, -1) for name in classes])
    by_class = {parameter for layer in layers for parameter in layer.parameters()}
    keys = [key for key, parameter in net.named_parameters() if parameter in by_class]
    if not all(key in weights and weights[key].shape[1:] == own[key].shape[1:] for key in keys):
        places[:] = -1  # the head has other inputs now
        weights = {key: value for key, value in weights.items() if key not in keys}
    is_new, unusable = places < 0, own.keys() - weights.keys()
    for key in keys:
        rows = torch.zeros_like(own[key])
        rows[~is_new] = weights.get(key, rows)[places[~is_new]]
        weights[key] = rows
    fitting = {key: value for key, value in weights.items() if key in own and own[key].shape == value.shape}
    net.load_state_dict(fitting, strict=False)
    changes = {
        "Layers that are new or have another shape, and start untrained": _layers(
            unusable | own.keys() - fitting.keys()
        ),
        "Layers that are no longer in the net": _layers(weights.keys() - own.keys()),
        "Classes added": [name for name in classes if name not in place_of] if their_classes else [],
        "Classes dropped": sorted(place_of.keys() - set(classes)),
    }
    for title, names in changes.items():
        if names:
            print(f"{title}: {some(names, 40)}")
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


def backbone_layers(layers: list[list[nn.Parameter]], head: nn.Module) -> list[list[nn.Parameter]]:
    """The layers without the head, and with each parameter only once."""
    taken, result = set(head.parameters()), []
    for layer in layers:
        if rest := [parameter for parameter in layer if parameter not in taken]:
            taken.update(rest)
            result.append(rest)
    return result


def freeze(net: nn.Module, kind: Any, settings: Any, is_trained: bool) -> None:
    """By a Classifier's settings. Those meant for trained weights leave random ones alone."""
    share = 0 if settings.freeze_backbone else settings.trained_share if is_trained else 1
    if share < 1:
        layers = backbone_layers(kind.layers(net), kind.head(net))
        for parameter in chain(*layers[: round(len(layers) * (1 - share))]):
            parameter.requires_grad = False
    if is_trained and settings.freeze_mlps:
        freeze_mlps(net)


def freeze_mlps(net: nn.Module) -> None:
    """Training only a transformer's attention does as well on a small set, for less work (Touvron et al., 2022)."""
    for block in net.modules():
        if hasattr(block, "attn") and isinstance(mlp := getattr(block, "mlp", None), nn.Module):
            for matrix in (parameter for parameter in mlp.parameters() if parameter.ndim > 1):
                matrix.requires_grad = False
