"""Every command and Python entry point, on few photos and on many, and `predict` beside onnxruntime."""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lightning as L
import onnxruntime
import torch

from project import Classifier, ImageData, fit, load
from project.logs import console

from .common import source_of, watch
from .folders import write_photos

SWEEP = "trials: 2\nspace: {model.label_smoothing: [0.1, 0.2]}\n"
START_UP = {
    "python -c 'import torch'": ["-c", "import torch"],
    "python -c 'import lightning'": ["-c", "import lightning"],
    "python -c 'from project import load'": ["-c", "from project import load"],
    "--help": ["-m", "project", "--help"],
    "fit --help": ["-m", "project", "fit", "--help"],
}
COMMANDS = [  # in an order in which each finds what it needs
    "fit --data.source photos",
    "validate --ckpt_path best",
    "test --ckpt_path best",
    "predict --ckpt_path best photos/test/class_0/0.jpg",
    "predict --ckpt_path best photos",
    "export --ckpt_path best --output model.onnx",
    "export --ckpt_path best --output model.ckpt",
    "report",
    "audit --data.source photos",
    "sweep sweep.yaml --config quick --data.source photos --data.min_batches 0",
    "compare",
]


def in_new_process(words: list[str], env: dict[str, str] | None = None) -> float:
    return watch([sys.executable, *words], env)["wall_seconds"]


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def under_stock_trainer() -> None:
    data = ImageData("photos", batch_size=180, min_batches=0)
    L.Trainer(max_epochs=2, logger=False, enable_checkpointing=False).fit(Classifier(data.spec, "fast-small"), data)


def from_python() -> dict[str, float]:
    """After the imports. The predictor is the photo default's."""
    predictor = load("model.ckpt")
    calls = {
        "fit('quick')": lambda: fit("quick", name="small", data={"source": "photos", "min_batches": 0}),
        "a stock Trainer, with the same net": under_stock_trainer,
        "load()": lambda: load("model.ckpt"),
        ".predict(one photo)": lambda: predictor.predict("photos/test/class_0/0.jpg"),
        ".embed(photos)": lambda: predictor.embed("photos"),
    }
    return {name: seconds(call) for name, call in calls.items()}


def against_onnxruntime(checkpoint: str, exported: str) -> str:
    """Both decode with the same code, and take turns, because a machine's speed drifts."""
    predictor, settings = load(checkpoint).on_best_device("cpu"), onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would starve the decoding
    session = onnxruntime.InferenceSession(exported, settings, providers=["CPUExecutionProvider"])

    def with_runtime(files: list[Path]) -> None:
        for _, _, pixels in predictor.batches(files):
            session.run(None, {"image": pixels.contiguous().numpy()})

    files, ours, theirs = sorted(Path("photos").rglob("*.jpg")), 0.0, 0.0
    for part in (files[start::3] for start in range(3)):
        ours += seconds(partial(predictor.predict, part))
        theirs += seconds(partial(with_runtime, part))
    net = predictor.model.hparams.net
    return f"{net}: .predict takes {len(files) / ours:.0f} photos a second, {theirs / ours:.0%} of onnxruntime's speed"


def measure(count: int) -> dict[str, float]:
    write_photos(Path("photos"), count, (640, 480), classes=4)
    for number, file in enumerate(sorted(Path("photos").rglob("*.jpg"))):
        moved = Path("photos", "train" if number % 5 else "test", file.parent.name, file.name)
        moved.parent.mkdir(parents=True, exist_ok=True)
        file.rename(moved)
    for emptied in Path("photos").glob("class_*"):
        emptied.rmdir()
    Path("sweep.yaml").write_text(SWEEP)
    return {line: in_new_process(["-m", "project", *line.split()]) for line in COMMANDS} | from_python()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", nargs=2, type=int, default=[40, 800], metavar=("FEW", "MANY"))
    parser.add_argument("--against", metavar="COMMIT", help="also time the start-up of an earlier commit")
    options, columns = parser.parse_args(), []
    console.quieten()
    with tempfile.TemporaryDirectory() as home, contextlib.redirect_stdout(sys.stderr):
        earlier = source_of(options.against, Path(home)) if options.against else None
        notes = []
        for name, words in START_UP.items():
            now = min(in_new_process(words) for _ in range(2))
            then = f", and {min(in_new_process(words, earlier) for _ in range(2)):.1f} s before" if earlier else ""
            notes.append(f"{name}: {now:.1f} s{then}")
        for count in options.photos:
            with contextlib.chdir(folder := Path(tempfile.mkdtemp(dir=home))):
                columns.append(measure(count))
        with contextlib.chdir(folder):
            small = "lightning_logs/small"
            in_new_process(["-m", "project", "export", "--ckpt_path", small, "--output", "small.onnx"])
            notes += [against_onnxruntime("model.ckpt", "model.onnx"), against_onnxruntime(small, "small.onnx")]
    few, many = columns
    print(f"| | {options.photos[0]} photos | {options.photos[1]} photos |\n|---|---|---|")
    print(*(f"| {name} | {few[name]:.2f} s | {many[name]:.2f} s |" for name in few), "", *notes, sep="\n")


if __name__ == "__main__":
    main()
