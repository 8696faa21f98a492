"""Other kernels for a few layers, where the usual ones are slow or unsafe. Only the rounding changes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_SIZE_FOR_PLAIN_ATTENTION = 256  # its memory grows with the fourth power of the image size


class TokenLinear(nn.Linear):
    """As a 1x1 convolution, torch gives the product to oneDNN. Its usual library is slow in fp32 on some AMD CPUs.

    A layer that learns doesn't use it, because with AVX2 oneDNN takes three times as long for the weights' gradient.
    """

    def forward(self, x: Tensor) -> Tensor:
        is_cpu_fp32 = x.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
        is_learning = torch.is_grad_enabled() and any(parameter.requires_grad for parameter in self.parameters())
        if not is_cpu_fp32 or is_learning or x.ndim < 3 or not x.numel() or torch.compiler.is_compiling():
            return super().forward(x)
        column = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)  # of tokens, channels last
        # Dilation changes nothing at 1x1, but without it a single thread would not get oneDNN.
        result = F.conv2d(column, self.weight[:, :, None, None], self.bias, dilation=2)
        return result.permute(0, 2, 3, 1).reshape(*x.shape[:-1], self.out_features)


def use_token_linears(net: nn.Module) -> None:
    for layer in net.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = TokenLinear  # in place, so the weights and their names stay


class CpuPool(nn.AdaptiveAvgPool2d):
    """MPS pools only to sizes that divide the input's (github.com/pytorch/pytorch/issues/96056)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.cpu()).to(x.device)


def suit_device(net: nn.Module, device: torch.device) -> None:
    if device.type != "mps":
        return
    # Channels-last BatchNorm crashes there, or gives wrong gradients, in some torch releases:
    # github.com/pytorch/pytorch/issues/175189
    net.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    for layer in net.modules():
        if type(layer) is nn.AdaptiveAvgPool2d and layer.output_size not in (1, (1, 1)):
            layer.__class__ = CpuPool


def suit_training(net: nn.Module, device: torch.device, image_size: int) -> None:
    """On a CPU, fused attention is slower than plain products on short sequences, above all in its backward pass."""
    if device.type == "cpu" and image_size <= MAX_SIZE_FOR_PLAIN_ATTENTION:
        for layer in net.modules():
            if hasattr(layer, "fused_attn"):
                layer.fused_attn = False  # type: ignore[assignment]


class SkippingConv(nn.Conv2d):
    """A 1x1 convolution with a stride. With few input channels, channels-last, torch 2.14's backward pass crashes."""

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x[:, :, :: self.stride[0], :: self.stride[1]], self.weight, self.bias, groups=self.groups)


def use_skipping_convs(net: nn.Module) -> None:
    for layer in net.modules():
        is_plain = type(layer) is nn.Conv2d and (layer.kernel_size, layer.padding) == ((1, 1), (0, 0))
        if is_plain and layer.stride != (1, 1) and layer.in_channels < 16:  # type: ignore[operator]
            layer.__class__ = SkippingConv
