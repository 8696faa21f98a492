"""A net of our own: any nn.Module whose last nn.Linear gives the classes."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from ..spec import Spec


@dataclass(frozen=True)
class OwnNet:
    build: Callable[[int, int], nn.Module]  # of (num_classes, image_size)
    any_size: bool
    has_weights = False  # published ones

    def download(self, num_classes: int, image_size: int) -> dict[str, Tensor]:
        """Its published weights."""
        return {}

    def inputs(self) -> dict:
        """The --data options that its published weights were trained with."""
        return {}

    def expected(self, spec: Spec) -> Spec:
        """The input that the net wants, when batches follow `spec`."""
        return spec

    def head(self, net: nn.Module) -> nn.Module:
        """The layers after the backbone."""
        return nn.ModuleList([layer for layer in net.modules() if isinstance(layer, nn.Linear)][-1:])
