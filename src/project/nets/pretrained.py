"""Any timm model, named `timm/NAME`. timm is slow to import, so each method imports it itself."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ..errors import InputError, require
from ..spec import Spec

PREFIX = "timm/"


class TimmNet:
    """The counterpart of OwnNet, which says what each method is for."""

    any_size = False
    has_weights = True
    published: Any  # timm's description of the weights

    def __init__(self, name: str) -> None:
        import timm

        # Only timm's built-in names pass, so a name can't point at a URL.
        unknown = f"timm has no model {name!r}. List them with timm.list_pretrained()."
        require(timm.is_model(name) and ":" not in name, unknown)
        try:
            self.name, self.published = name, timm.models.get_pretrained_cfg(name)
        except RuntimeError as error:
            raise InputError(unknown) from error

    def build(self, num_classes: int, image_size: int, pretrained: bool = False) -> nn.Module:
        import timm

        size: Any = {"img_size": image_size} if self.published.fixed_input_size else {}  # as transformers need
        return timm.create_model(self.name, pretrained, num_classes=num_classes, **size)

    def download(self, num_classes: int, image_size: int) -> dict[str, Tensor]:
        try:
            return self.build(num_classes, image_size, pretrained=True).state_dict()
        except Exception as error:  # the hub's client raises many kinds, with no common base
            raise InputError(
                f"Could not get the pretrained weights of {PREFIX}{self.name}: {error}\n"
                "To train from scratch instead, add --model.net fast or --model.pretrained false."
            ) from error

    def inputs(self) -> dict:
        published = self.published
        return {"image_size": published.input_size[-1], "mean": list(published.mean), "std": list(published.std)}

    def expected(self, spec: Spec) -> Spec:
        return spec if spec.as_given else replace(spec, mean=self.published.mean, std=self.published.std)

    def head(self, net: Any) -> nn.Module:
        found = net.get_classifier()
        return nn.ModuleList(found if isinstance(found, tuple) else [found])
