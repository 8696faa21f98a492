"""Any timm model, named `timm/NAME`. timm is slow to import, so each method imports it itself."""

import re
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ..errors import InputError, require
from ..spec import Spec
from . import kernels

PREFIX = "timm/"
DINOV2_SIZE = 126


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
        patch = re.search(r"patch(\d+)", name)
        self.patch = int(patch[1]) if patch else 1
        family = timm.model_entrypoint(name.partition(".")[0]).__module__.rpartition(".")[2]
        self.takes_smaller = not self.published.fixed_input_size or (family == "vision_transformer" and bool(patch))

    def build(self, num_classes: int, image_size: int, pretrained: bool = False) -> nn.Module:
        import timm

        size: Any = {"img_size": image_size} if self.published.fixed_input_size else {}  # as transformers need
        if size and self.takes_smaller:
            size["dynamic_img_size"] = True
        net = timm.create_model(self.name, pretrained, num_classes=num_classes, **size)
        kernels.use_token_linears(net)
        kernels.use_skipping_convs(net)
        return net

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
        size = published.input_size[-1]
        size = DINOV2_SIZE if "dinov2" in self.name else size  # their own 518 pixels would take over 20 times as long
        return {"image_size": size, "mean": list(published.mean), "std": list(published.std)}

    def expected(self, spec: Spec) -> Spec:
        if spec.as_given:
            return spec
        return replace(spec, mean=self.published.mean, std=self.published.std, image_size=self.nearest(spec.image_size))

    def nearest(self, size: float) -> int:
        return max(round(size / self.patch), 1) * self.patch

    def layers(self, net: Any) -> list[list[nn.Parameter]]:
        import timm

        groups = timm.models.group_parameters(net, net.group_matcher(coarse=False), return_values=True)
        return [groups[number] for number in sorted(groups)]

    def refit(self, weights: dict[str, Tensor], net: Any) -> dict[str, Tensor]:
        import timm

        theirs, ours = weights.get("pos_embed"), getattr(net, "pos_embed", None)
        if theirs is None or ours is None or theirs.shape == ours.shape or not hasattr(net, "num_prefix_tokens"):
            return weights
        prefix = 0 if getattr(net, "no_embed_class", False) else net.num_prefix_tokens
        resampled = timm.layers.resample_abs_pos_embed(theirs, net.patch_embed.grid_size, num_prefix_tokens=prefix)
        return weights | {"pos_embed": resampled}

    def head(self, net: Any) -> nn.Module:
        found = net.get_classifier()
        return nn.ModuleList(found if isinstance(found, tuple) else [found])
