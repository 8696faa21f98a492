"""A net of our own: any nn.Module whose last nn.Linear, or else last convolution, gives the classes."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from ..spec import Spec


@dataclass(frozen=True)
class OwnNet:
    build: Callable[[int, int], nn.Module]  # of (num_classes, image_size)
    any_size: bool
    has_weights = False  # published ones

    @property
    def takes_smaller(self) -> bool:
        """Than it was built for."""
        return self.any_size

    def download(self, num_classes: int, image_size: int) -> dict[str, Tensor]:
        """Its published weights."""
        return {}

    def inputs(self) -> dict:
        """The --data options that its published weights were trained with."""
        return {}

    def expected(self, spec: Spec) -> Spec:
        """The input that the net wants, when batches follow `spec`."""
        return spec

    def nearest(self, size: float) -> int:
        """The nearest image size that suits it."""
        return round(size)

    def layers(self, net: nn.Module) -> list[list[nn.Parameter]]:
        """Its parameters, layer by layer from the input on."""
        layers = [list(net.parameters(recurse=False)), *(list(child.parameters()) for child in net.children())]
        return [layer for layer in layers if layer]

    def refit(self, weights: dict[str, Tensor], net: nn.Module) -> dict[str, Tensor]:
        """Its trained weights, made to fit a net that was built for another image size."""
        return weights

    def head(self, net: nn.Module) -> nn.Module:
        """The layers after the backbone."""
        linears, convolutions = ([m for m in net.modules() if isinstance(m, kind)] for kind in (nn.Linear, nn.Conv2d))
        return nn.ModuleList((linears or convolutions)[-1:])
