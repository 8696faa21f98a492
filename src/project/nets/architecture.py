"""What the rest of the code needs to know about a net, besides its forward pass."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor, nn

from ..spec import IMAGENET_MEAN, IMAGENET_STD, Spec
from .head import Head, trace_head

Constructor = Callable[[int, int], nn.Module]  # of (num_classes, image_size)
StateDict = dict[str, Tensor]


class Architecture:
    """A net that is trained from scratch."""

    is_pretrained = False
    takes_low_res_epochs = takes_train_sizes = False  # whether those options may give it smaller images

    def __init__(self, constructor: Callable[..., nn.Module]) -> None:
        self.constructor = constructor

    def build(self, num_classes: int, image_size: int) -> nn.Module:
        return self.constructor(num_classes, image_size)

    def download(self, num_classes: int, image_size: int) -> StateDict:
        """Its pretrained weights."""
        return {}

    def data_options(self) -> dict[str, object]:
        """The --data options that its pretrained weights were trained with."""
        return {}

    def input_spec(self, spec: Spec) -> Spec:
        """The input that the net expects, when batches follow `spec`."""
        return spec

    def nearest_size(self, size: float) -> int:
        """The nearest image size that suits it."""
        return round(size)

    def layers(self, net: nn.Module) -> list[list[nn.Parameter]]:
        """Its parameters, layer by layer from the input on."""
        layers = [list(net.parameters(recurse=False)), *(list(child.parameters()) for child in net.children())]
        return [layer for layer in layers if layer]

    def resize_weights(self, weights: StateDict, net: nn.Module) -> StateDict:
        """A checkpoint's weights, made to fit a net that was built for another image size."""
        return weights

    def find_head(self, net: nn.Module, spec: Spec) -> Head:
        return trace_head(net, len(spec.classes), self.input_spec(spec).image_size)


class Pretrained(Architecture):
    """A net that is fine-tuned. The size and the normalisation are those that its weights were trained with."""

    is_pretrained = True

    def __init__(
        self,
        constructor: Callable[[int, int, bool], nn.Module],  # of (num_classes, image_size, pretrained)
        image_size: int = 224,
        mean: tuple[float, ...] = IMAGENET_MEAN,
        std: tuple[float, ...] = IMAGENET_STD,
    ) -> None:
        super().__init__(constructor)
        self.image_size, self.mean, self.std = image_size, mean, std

    def build(self, num_classes: int, image_size: int) -> nn.Module:
        return self.constructor(num_classes, image_size, False)

    def download(self, num_classes: int, image_size: int) -> StateDict:
        return self.constructor(num_classes, image_size, True).state_dict()

    def data_options(self) -> dict[str, object]:
        return {"image_size": self.image_size, "mean": list(self.mean), "std": list(self.std)}

    def input_spec(self, spec: Spec) -> Spec:
        if spec.as_given:
            return spec
        return replace(spec, mean=self.mean, std=self.std, image_size=self.nearest_size(spec.image_size))
