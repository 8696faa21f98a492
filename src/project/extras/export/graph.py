"""A predictor as an ONNX graph, from uint8 pixels to its outputs."""

import json
import logging
import warnings
from typing import TYPE_CHECKING

import torch

from ...data.pictures.decoder import LEAST_SIDE
from ...predict import Predictor

if TYPE_CHECKING:
    from onnx_ir import Graph

RULES = {
    "squash": "Scale the whole picture to a square of stored_size",
    "pad": "Scale the whole picture to fit a square of stored_size, centred on grey (128)",
    "crop": "Scale the largest central square to stored_size",
}


class Exported(torch.nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.predictor.outputs(image).values())


def convert(predictor: Predictor) -> bytes:
    spec = predictor.spec
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter's own deprecations
        program = torch.onnx.export(
            Exported(predictor).eval(),
            (trial_images(2, spec.image_size),),
            input_names=["image"],
            output_names=list(predictor.outputs(trial_images(2, spec.image_size))),
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert program
    remove_idle_resizes(program.model.graph)
    program.optimize()
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this computer
    program.model.metadata_props.update(
        classes=json.dumps(spec.classes),
        task=spec.task,
        thresholds=json.dumps(predictor.saved.thresholds),
        image_size=str(spec.image_size),
        stored_size=str(spec.stored_size),
        resize=f"{RULES[spec.resize]} (bicubic), then crop the central image_size.",
        resize_rule=spec.resize,
        draft_size=str(max(spec.stored_size, LEAST_SIDE) if spec.format > 1 else 0),
        pixel_range=json.dumps(spec.pixel_range),
    )
    return program.model_proto.SerializeToString()


def remove_idle_resizes(graph: "Graph") -> None:
    """timm resizes a position embedding to the size that it has, with a cubic mode that some runtimes refuse."""
    for node in [node for node in graph if node.op_type == "Resize"]:
        given, result = node.inputs[0], node.outputs[0]
        if given and given.shape and given.shape == result.shape:
            result.replace_all_uses_with(given)
            graph.remove(node, safe=True)


def trial_images(count: int, size: int) -> torch.Tensor:
    """Smooth blotches. White noise would drive a net to certainty, which hides differences."""
    colours = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))
    return (
        (255 * torch.nn.functional.interpolate(colours, size, mode="bilinear")).byte().permute(0, 2, 3, 1).contiguous()
    )
