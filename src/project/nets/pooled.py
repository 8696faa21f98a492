"""A timm model whose head also sees statistics of its later layers, named `pooled/NAME`.

A pretrained net's last features have lost much of the texture and small detail that tell similar classes apart.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import require
from ..spec import Spec
from .architecture import StateDict
from .head import Head
from .timm_net import TimmModel, TimmNet


class Pooled(nn.Module):
    """The head gets the body's own features, and the mean, maximum and deviation of each channel of three layers."""

    def __init__(self, body: TimmModel, num_classes: int) -> None:
        super().__init__()
        count = len(body.feature_info)
        step = max(count // 6, 1)  # blocks 8, 10 and 12 of twelve, or a convolutional net's last three stages
        self.body, self.indices = body, list(range(count))[::-step][:3][::-1]
        channels = sum(body.feature_info[index]["num_chs"] for index in self.indices)
        self.head = nn.Linear(body.head_hidden_size + 3 * channels, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        is_transformer = hasattr(self.body, "num_prefix_tokens")  # its final norm suits every block
        last, maps = self.body.forward_intermediates(images, indices=self.indices, norm=is_transformer)
        parts = [self.body.forward_head(last, pre_logits=True).float()]
        for values in (layer.flatten(2).float() for layer in maps):
            mean = values.mean(dim=2, keepdim=True)
            variance = (values - mean).square().mean(dim=2)
            parts += [mean[:, :, 0], values.amax(dim=2), (variance + 1e-6).sqrt()]  # sqrt has no gradient at 0
        features = torch.cat([F.layer_norm(part, part.shape[1:]) for part in parts], dim=1)
        return self.head(features / len(parts) ** 0.5)  # as long as one part, so the same learning rates suit it


class PooledTimmNet(TimmNet):
    PREFIX = "pooled/"
    DINOV2_SIZE = 154

    def create(self, num_classes: int, image_size: int, pretrained: bool) -> nn.Module:
        body = super().create(0, image_size, pretrained)
        require(
            hasattr(body, "forward_intermediates") and isinstance(getattr(body, "feature_info", None), list),
            f"timm doesn't give the layers of {self.name}, so they can't be pooled. Use {TimmNet.PREFIX}{self.name}.",
        )
        return Pooled(body, num_classes)

    def layers(self, net: TimmModel) -> list[list[nn.Parameter]]:
        return super().layers(net.body)

    def resize_weights(self, weights: StateDict, net: TimmModel) -> StateDict:
        of_body = {key.removeprefix("body."): value for key, value in weights.items() if key.startswith("body.")}
        return weights | {f"body.{key}": value for key, value in super().resize_weights(of_body, net.body).items()}

    def find_head(self, net: TimmModel, spec: Spec) -> Head:
        parameters = list(net.head.parameters())
        return Head(parameters, class_rows=parameters, layers=[net.head], is_linear=True)
