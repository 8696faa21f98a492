"""Each run's ONNX file, plain and as int8: its size, its speed, and its answers on the run's test split."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from project import load
from project.extras.export import export
from project.extras.export.runtime import Session, milliseconds
from project.runs.scoring import own_data


def row(ref: str, folder: Path) -> str:
    predictor, models = load(ref), []
    for options in ([], ["--quantize", "int8"]):
        export(["--ckpt_path", ref, "--output", str(folder / "model.onnx"), *options])
        models.append((folder / "model.onnx").read_bytes())
    data, name = own_data(predictor.saved, "test", {})
    split = data.splits[name]
    plain, small = (Session(model).results(predictor.spec.crop(split.images[split.rows])) for model in models)
    classes = len(predictor.classes)  # `predicted` is the last output
    accuracies = [one.answers[:, -classes:][range(len(split)), split.labels.numpy()].mean() for one in (plain, small)]
    cells = [
        ref,
        "; ".join(f"{len(model) / 1e6:.1f} MB" for model in models),
        "; ".join(f"{time:.1f} ms" for time in milliseconds(models, predictor.spec.image_size)),
        "; ".join(f"{accuracy:.1%}" for accuracy in accuracies),
        f"{small.agreement(plain):.1%}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="REF", help="of models with one label for an image")
    options = parser.parse_args()
    print("| Run | Size; as int8 | One image; as int8 | Accuracy; as int8 | Same answer |", "|---" * 5 + "|", sep="\n")
    for ref in options.runs:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            line = row(ref, Path(folder))
        print(line, flush=True)


if __name__ == "__main__":
    main()
