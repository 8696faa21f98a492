"""A checkpoint as one file to hand over."""

import json
import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..cli import checkpoint_parser
from ..config.parser import parse_thresholds
from ..data.pictures.decoder import LEAST_SIDE
from ..errors import InputError, import_extra, require
from ..predict import Predictor
from ..storage import checkpoint
from ..storage.files import replacing
from ..storage.outputs import HINT, add_overwrite_option
from ..storage.run_folder import Run

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

TOLERANCE = 1e-3
TRAINING_STATE = {"optimizer_states", "lr_schedulers", "loops", "callbacks", "resume", "journal"}
TRAINING_STATE |= {"current_model_state", "averaging_state"}  # a callback that averages weights adds these
RULES = {
    "squash": "Scale the whole picture to a square of stored_size",
    "pad": "Scale the whole picture to fit a square of stored_size, centred on grey (128)",
    "crop": "Scale the largest central square to stored_size",
}


def export(args: list[str]) -> None:
    """Write one ONNX file, from uint8 pixels to probabilities, or a checkpoint without the training state."""
    parser = checkpoint_parser("export", export.__doc__)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="the .onnx or .ckpt file to write")
    add_overwrite_option(parser)
    options = parser.parse_args(args)
    output = options.output.expanduser()
    require(output.suffix.lower() in (".onnx", ".ckpt"), "--output must end in .onnx or .ckpt.")
    for name in ("onnx", "onnxscript", "onnxruntime") if output.suffix.lower() == ".onnx" else ():
        import_extra(name, "onnx")
    predictor = Predictor(options.ckpt_path, options.name, thresholds=parse_thresholds(options.threshold))
    print(predictor.saved.describe())
    would_lose = output.exists() and (Run.holding(output) or output.samefile(predictor.saved.path))
    require(not would_lose, f"{output} holds a run's training state, which would be lost. Choose another --output.")
    is_free = options.overwrite or not output.exists() or not output.stat().st_size or is_an_export(output)
    require(is_free, f"{output} exists, and is not an earlier export. {HINT}")
    (write_onnx if output.suffix.lower() == ".onnx" else write_checkpoint)(predictor, output)


def is_an_export(path: Path) -> bool:
    if path.suffix.lower() == ".onnx":
        return b"stored_size" in path.read_bytes()  # a key of its metadata
    with suppress(InputError):
        return not {"loops", "optimizer_states"} & checkpoint.read(path).contents.keys()
    return False


def write_checkpoint(predictor: Predictor, output: Path) -> None:
    saved = predictor.saved
    checkpoint.write({key: value for key, value in saved.contents.items() if key not in TRAINING_STATE}, output)
    print(f"Wrote {output}, {output.stat().st_size / 1e6:.1f} MB.")


def write_onnx(predictor: Predictor, output: Path) -> None:
    runtime = import_extra("onnxruntime", "onnx")
    model = convert(predictor)
    difference = largest_difference(predictor, runtime.InferenceSession(model, providers=["CPUExecutionProvider"]))
    require(
        difference <= TOLERANCE,
        f"ONNX and PyTorch differ by {difference:.2g} on this net. Nothing was written.",
    )
    with replacing(output, binary=True) as file:
        file.write(model)
    print(f"Wrote {output}. In onnxruntime, its probabilities are within {difference:.1e} of PyTorch's.")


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


def largest_difference(predictor: Predictor, session: "InferenceSession") -> float:
    differences = []
    for count in (1, 5):  # other batch sizes than the traced one
        images = trial_images(count, predictor.spec.image_size)
        with torch.inference_mode():
            differences.append(abs(session.run(None, {"image": images.numpy()})[0] - predictor(images).numpy()).max())
    return float(np.max(differences))


def trial_images(count: int, size: int) -> torch.Tensor:
    """Smooth blotches. White noise would drive a net to certainty, which hides differences."""
    colours = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))
    return (
        (255 * torch.nn.functional.interpolate(colours, size, mode="bilinear")).byte().permute(0, 2, 3, 1).contiguous()
    )
