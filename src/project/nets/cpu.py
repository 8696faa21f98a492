"""Two changes of kernel that make a transformer faster on a CPU. They change only the rounding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MOST_FOR_PLAIN_ATTENTION = 256  # pixels of image size. Its memory grows with the fourth power of that.


class TokenLinear(nn.Linear):
    """As a 1x1 convolution, torch gives the product to oneDNN. Its usual library is slow in fp32 on AMD's CPUs."""

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu" or x.ndim < 3 or not x.numel() or torch.compiler.is_compiling():
            return super().forward(x)
        column = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)  # of tokens, channels last
        result = F.conv2d(column, self.weight[:, :, None, None], self.bias)
        return result.permute(0, 2, 3, 1).reshape(*x.shape[:-1], self.out_features)


def use_token_linears(net: nn.Module) -> None:
    for layer in net.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = TokenLinear  # in place, so the weights and their names stay


def use_plain_attention(net: nn.Module, image_size: int) -> None:
    """For training. On a CPU, the fused kernel's backward pass is slower than plain products on short sequences."""
    for layer in net.modules() if image_size <= MOST_FOR_PLAIN_ATTENTION else ():
        if hasattr(layer, "fused_attn"):
            layer.fused_attn = False  # type: ignore[assignment]
