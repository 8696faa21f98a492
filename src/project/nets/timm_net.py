"""Any timm model, named `timm/NAME`. timm is slow to import, so each method imports it itself."""

import re
from typing import Any

from torch import nn

from ..errors import InputError, require
from ..spec import Spec
from . import kernels
from .architecture import Pretrained, StateDict
from .head import Head

TimmModel = Any  # timm's models have methods in common, but no base class that declares them


class TimmNet(Pretrained):
    PREFIX = "timm/"
    DINOV2_SIZE = 126  # their own 518 pixels would take over 20 times as long

    def __init__(self, name: str) -> None:
        import timm

        # Only timm's built-in names pass, so a name can't point at a URL.
        unknown = f"timm has no model {name!r}. List them with timm.list_pretrained()."
        require(timm.is_model(name) and ":" not in name, unknown)
        try:
            published = timm.models.get_pretrained_cfg(name)
        except RuntimeError as error:
            raise InputError(unknown) from error
        assert published
        size = self.DINOV2_SIZE if "dinov2" in name else published.input_size[-1]
        super().__init__(self.create, size, published.mean, published.std)
        patch = re.search(r"patch(\d+)", name)
        family = timm.model_entrypoint(name.partition(".")[0]).__module__.rpartition(".")[2]
        self.name, self.patch, self.has_fixed_size = name, int(patch[1]) if patch else 1, published.fixed_input_size
        self.takes_train_sizes = not self.has_fixed_size or (family == "vision_transformer" and bool(patch))

    def create(self, num_classes: int, image_size: int, pretrained: bool) -> nn.Module:
        import timm

        size: dict[str, Any] = {"img_size": image_size} if self.has_fixed_size else {}
        if size and self.takes_train_sizes:
            size["dynamic_img_size"] = True
        net = timm.create_model(self.name, pretrained, num_classes=num_classes, **size)
        kernels.use_token_linears(net)
        kernels.use_skipping_convs(net)
        return net

    def download(self, num_classes: int, image_size: int) -> StateDict:
        try:
            return super().download(num_classes, image_size)
        except Exception as error:  # the hub's client raises many types, with no common base
            raise InputError(
                f"Could not get the pretrained weights of {self.PREFIX}{self.name}: {error}\n"
                "To train from scratch instead, add --model.net fast or --model.pretrained false."
            ) from error

    def nearest_size(self, size: float) -> int:
        return max(round(size / self.patch), 1) * self.patch

    def layers(self, net: TimmModel) -> list[list[nn.Parameter]]:
        import timm

        groups = timm.models.group_parameters(net, net.group_matcher(coarse=False), return_values=True)
        return [groups[number] for number in sorted(groups)]

    def resize_weights(self, weights: StateDict, net: TimmModel) -> StateDict:
        import timm

        old, new = weights.get("pos_embed"), getattr(net, "pos_embed", None)
        if old is None or new is None or old.shape == new.shape or not hasattr(net, "num_prefix_tokens"):
            return weights
        prefix = 0 if getattr(net, "no_embed_class", False) else net.num_prefix_tokens
        resampled = timm.layers.resample_abs_pos_embed(old, net.patch_embed.grid_size, num_prefix_tokens=prefix)
        return weights | {"pos_embed": resampled}

    def find_head(self, net: TimmModel, spec: Spec) -> Head:
        """timm names the classifier. A distilled net has two branches in it, and each ends in a layer of classes."""
        classifier = net.get_classifier()
        if isinstance(classifier, tuple):
            branches = list(classifier)
        elif hasattr(classifier, "head_dist"):
            branches = list(classifier.children())
        else:
            branches = [classifier]
        layers = [layer for branch in branches for layer in weight_layers(branch)[-1:]]
        return Head(
            parameters=list(nn.ModuleList(branches).parameters()),
            class_rows=[parameter for layer in layers for parameter in layer.parameters()],
            layers=layers,
            is_linear=True,
        )


def weight_layers(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
