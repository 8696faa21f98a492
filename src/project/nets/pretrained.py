"""Any timm model, named `timm/NAME`. timm is slow to import, so each function imports it itself."""

from typing import Any

from torch import Tensor, nn

from ..errors import InputError, require

PREFIX = "timm/"


def published(net: str) -> Any:
    """timm's description of the weights. Only its built-in names pass, so a name can't point at a URL."""
    import timm

    name = net.removeprefix(PREFIX)
    unknown = f"timm has no model {name!r}. List them with timm.list_pretrained()."
    require(timm.is_model(name) and ":" not in name, unknown)
    try:
        return timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(unknown) from error


def inputs(net: str) -> dict[str, Any]:
    """The data settings that the weights were trained with."""
    config = published(net)
    return {"image_size": config.input_size[-1], "mean": list(config.mean), "std": list(config.std)}


def create(net: str, num_classes: int, image_size: int, pretrained: bool = False) -> nn.Module:
    import timm

    size: Any = {"img_size": image_size} if published(net).fixed_input_size else {}  # as transformers need
    return timm.create_model(net.removeprefix(PREFIX), pretrained, num_classes=num_classes, **size)


def download(net: str, num_classes: int, image_size: int) -> dict[str, Tensor]:
    try:
        return create(net, num_classes, image_size, pretrained=True).state_dict()
    except Exception as error:  # the hub's client raises many kinds, with no common base
        raise InputError(
            f"Could not get the pretrained weights of {net}: {error}\n"
            "To train from scratch instead, add --model.net fast or --model.pretrained false."
        ) from error
