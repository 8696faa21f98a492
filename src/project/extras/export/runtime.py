"""Running and timing an ONNX file in onnxruntime."""

import time

import numpy as np
from torch import Tensor

from ...errors import import_extra
from .graph import trial_images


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

    def answers(self, images: Tensor) -> np.ndarray:
        """A row of true and false for each image: its predicted classes, and its `unfamiliar` flag if there is one."""
        batches = (self.run(batch) for batch in images.split(8))
        return np.vstack([np.column_stack([v for v in batch.values() if v.dtype == bool]) for batch in batches])


def milliseconds(models: list[bytes], image_size: int) -> list[float]:
    """Each one's median time for one image on one thread. They take turns, because a machine's speed drifts."""
    sessions, image = [Session(model, threads=1) for model in models], trial_images(1, image_size)

    def seconds(session: Session) -> float:
        started = time.perf_counter()
        session.run(image)
        return time.perf_counter() - started

    rounds = [[seconds(session) for session in sessions] for _ in range(15)]
    return (1000 * np.median(rounds, axis=0)).tolist()
