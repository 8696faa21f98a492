"""Running and timing an ONNX file in onnxruntime."""

import time
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from ...errors import import_extra
from .graph import trial_images


class Results(NamedTuple):
    probabilities: np.ndarray
    answers: np.ndarray  # a row of true and false for each image: `unfamiliar` if there is one, and then `predicted`

    def agreement(self, other: Self) -> float:
        return float((self.answers == other.answers).all(axis=1).mean())

    def drift(self, other: Self) -> float:
        """The mean change of a log-probability. Unlike agreement, it shows on images that a model is sure of."""
        ours, theirs = (np.log(one.probabilities.clip(1e-12)) for one in (self, other))
        return float(abs(ours - theirs).mean())


class Session:
    def __init__(self, model: bytes, threads: int = 0) -> None:
        """With 0 threads, it takes all the cores."""
        onnxruntime = import_extra("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(self, images: Tensor) -> dict[str, np.ndarray]:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, {"image": images.contiguous().numpy()}), strict=True))

    def results(self, images: Tensor) -> Results:
        batches = [self.run(batch) for batch in images.split(8)]
        probabilities = np.vstack([batch.pop("probabilities") for batch in batches])
        return Results(probabilities, np.vstack([np.column_stack(list(batch.values())) for batch in batches]))


def milliseconds(models: list[bytes], image_size: int) -> list[float]:
    """Each one's median time for one image on one thread. They take turns, because a machine's speed drifts."""
    sessions, image = [Session(model, threads=1) for model in models], trial_images(1, image_size)

    def seconds(session: Session) -> float:
        started = time.perf_counter()
        session.run(image)
        return time.perf_counter() - started

    rounds = [[seconds(session) for session in sessions] for _ in range(15)]
    return (1000 * np.median(rounds, axis=0)).tolist()
