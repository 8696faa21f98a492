"""A checkpoint as one file to hand over."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from ...cli import checkpoint_parser
from ...config.parser import parse_thresholds
from ...errors import InputError, import_extra, require
from ...predict import Predictor
from ...storage import checkpoint
from ...storage.files import replacing
from ...storage.outputs import HINT, add_overwrite_option
from ...storage.run_folder import Run
from . import samples
from .graph import convert, trial_images
from .runtime import Session, milliseconds

TOLERANCE = 1e-3
LEAST_AGREEMENT = 0.97
# Integer activations are faster and change more answers. Weights alone are as small, so these have a higher bar.
AGREEMENT_FOR_ACTIVATIONS, MAX_DRIFT = 0.99, 0.2
TRAINING_STATE = {"optimizer_states", "lr_schedulers", "loops", "callbacks", "resume", "journal"}
TRAINING_STATE |= {"current_model_state", "averaging_state"}  # a callback that averages weights adds these


def export(args: list[str]) -> None:
    """Write one ONNX file, from uint8 pixels to probabilities, or a checkpoint without the training state."""
    parser = checkpoint_parser("export", export.__doc__)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="the .onnx or .ckpt file to write")
    parser.add_argument("--quantize", choices=["int8"], help="a smaller ONNX file, if it keeps the model's answers")
    parser.add_argument("--images", type=Path, metavar="DIR", help="check --quantize on these, not on the run's own")
    add_overwrite_option(parser)
    options = parser.parse_args(args)
    output = options.output.expanduser()
    is_onnx = output.suffix.lower() == ".onnx"
    require(is_onnx or output.suffix.lower() == ".ckpt", "--output must end in .onnx or .ckpt.")
    require(is_onnx or not options.quantize, "--quantize needs an --output that ends in .onnx.")
    require(options.quantize or not options.images, "--images is only for checking --quantize int8.")
    for name in ("onnx", "onnxscript", "onnxruntime") if is_onnx else ():
        import_extra(name, "onnx")
    predictor = Predictor(options.ckpt_path, options.name, thresholds=parse_thresholds(options.threshold))
    print(predictor.saved.describe())
    would_lose = output.exists() and (Run.holding(output) or output.samefile(predictor.saved.path))
    require(not would_lose, f"{output} holds a run's training state, which would be lost. Choose another --output.")
    is_free = options.overwrite or not output.exists() or not output.stat().st_size or is_an_export(output)
    require(is_free, f"{output} exists, and is not an earlier export. {HINT}")
    if not is_onnx:
        write_checkpoint(predictor, output)
    elif options.quantize:
        write_int8(predictor, output, options.images)
    else:
        model = checked_graph(predictor)
        write_onnx(model, output, *milliseconds([model], predictor.spec.image_size))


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


def write_onnx(model: bytes, output: Path, time: float) -> None:
    with replacing(output, binary=True) as file:
        file.write(model)
    print(f"Wrote {output}: {len(model) / 1e6:.1f} MB, and {time:.1f} ms for one image in onnxruntime on one thread.")


def write_int8(predictor: Predictor, output: Path, folder: Path | None) -> None:
    from . import int8  # it imports the extra

    images, where = samples.in_folder(predictor, folder) if folder else samples.of_its_run(predictor)
    original = checked_graph(predictor)
    print(f"Checking int8 on {where}.")
    expected = Session(original).results(images)

    def compare(model: bytes, method: str) -> tuple[float, float]:
        agreement, drift = (actual := Session(model).results(images)).agreement(expected), actual.drift(expected)
        print(f"With int8 {method}, {agreement:.1%} keep their answer, and log-probabilities move by {drift:.2f}.")
        return agreement, drift

    if small := int8.with_activations(original, images):
        agreement, drift = compare(small, "weights and activations")
        small = small if agreement >= AGREEMENT_FOR_ACTIVATIONS and drift <= MAX_DRIFT else None
    if not small:
        agreement, _ = compare(small := int8.weights_only(original), "weights alone")
        refusal = f"That is below {LEAST_AGREEMENT:.0%}, so nothing was written. Export this model without --quantize."
        require(agreement >= LEAST_AGREEMENT, refusal)
    before, after = milliseconds([original, small], predictor.spec.image_size)
    write_onnx(small, output, after)
    speed = f"{before / after:.1f} times as fast" + ", which is slower" * (round(before / after, 1) < 1)
    print(f"That is {len(original) / len(small):.1f} times smaller, and on this CPU {speed}.")


def checked_graph(predictor: Predictor) -> bytes:
    model = convert(predictor)
    session, differences = Session(model), []
    for count in (1, 5):  # other batch sizes than the traced one
        images = trial_images(count, predictor.spec.image_size)
        with torch.inference_mode():
            differences.append(abs(session.run(images)["probabilities"] - predictor(images).numpy()).max())
    difference = float(np.max(differences))
    require(difference <= TOLERANCE, f"ONNX and PyTorch differ by {difference:.2g} on this net. Nothing was written.")
    print(f"In onnxruntime, the probabilities are within {difference:.1e} of PyTorch's.")
    return model
