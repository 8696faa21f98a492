"""Where a model looked: Grad-CAM (Selvaraju et al., 2017)."""

import math
from contextlib import ExitStack

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..errors import require
from ..nets.pooled import Pooled
from .base import BaseClassifier


def heat(model: BaseClassifier, images: Tensor, label: int | None = None) -> Tensor:
    """How much each pixel of normalised images speaks for a class, or their own label: [batch, size, size], 0 to 1."""
    is_pooled, outputs = isinstance(model.net, Pooled), list[Tensor]()
    net = model.net.get_submodule("body") if is_pooled else model.net
    blocks, prefix = getattr(net, "blocks", None), getattr(net, "num_prefix_tokens", None)
    is_transformer = blocks is not None and prefix is not None
    layers = list(net.modules())
    if blocks and is_transformer:  # a pooled head also reads the patches that go around the last attention
        layers = [blocks[-2] if is_pooled else getattr(blocks[-1], "norm1", blocks[-1])]
    with ExitStack() as hooks, torch.enable_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda layer, inputs, output: outputs.append(output)))
        logits = model(images.clone().requires_grad_())
        labels = model.task.rank(model.probabilities(logits), model.predicted(logits))[:, :1]
        evidence = model.task.evidence(logits).gather(1, labels if label is None else labels.fill_(label)).sum()
    if is_transformer:
        maps = [output for output in outputs if _is_square(output[:, prefix:].shape[1])]
    else:
        maps = [output for output in outputs if isinstance(output, Tensor) and output.ndim == 4]
        maps = [output for output in maps if output.shape[2] == output.shape[3] > 1]
    require(maps and getattr(net, "output_fmt", "NCHW") == "NCHW", f"There are no heat maps for {model.hparams.net}.")
    values, (gradient,) = maps[-1].detach(), torch.autograd.grad(evidence, maps[-1])
    if is_transformer:
        side = math.isqrt(values[:, prefix:].shape[1])
        values, gradient = (tokens[:, prefix:].mT.unflatten(2, (side, side)) for tokens in (values, gradient))
    values = values - values.mean(dim=(2, 3), keepdim=True)  # what is the same everywhere points nowhere
    weights = gradient if is_transformer else gradient.mean(dim=(2, 3), keepdim=True)
    cam = F.interpolate((weights * values).sum(dim=1, keepdim=True).relu(), images.shape[2:], mode="bilinear")[:, 0]
    return (cam / cam.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)).cpu()


def overlay(pixels: Tensor, heat_map: Tensor) -> Image.Image:
    """A picture [size, size, 3] in grey, with its heat in colour on top."""
    from matplotlib import colormaps  # slow to import

    grey, opacity = pixels.cpu().float().mean(dim=2, keepdim=True).numpy(), 0.7 * heat_map.numpy()[:, :, None] ** 0.5
    colours = colormaps["inferno"](0.3 + 0.7 * heat_map.numpy(), bytes=True)[:, :, :3]
    return Image.fromarray((0.7 * grey * (1 - opacity) + opacity * colours).astype(np.uint8))


def _is_square(count: int) -> bool:
    return count > 1 and math.isqrt(count) ** 2 == count
