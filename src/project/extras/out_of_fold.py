"""What the models of a cross-validation say about the images that each of them did not train on."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..data.source import Split
from ..data.trained_images import was_scored, was_training
from ..errors import require
from ..model import familiarity
from ..model.calibration import Temperature
from ..predict import Predictor
from ..storage import checkpoint
from ..storage.run_folder import Run
from .findings import FINDINGS, logits_of


class OutOfFold:
    """Each fold's last weights are scored, as the final run's are. Its best were chosen on these very images."""

    def __init__(self, folds: list[Run], images: Split) -> None:
        self.folds, self.images = folds, images
        self.similarities: list[Tensor] = []
        logits, plain_logits, indices = [], [], []
        for run in folds:
            predictor = last_of(run)
            model, record = predictor.model, predictor.saved.trained_images or {}
            is_training = was_training(record, images, predictor.classes)
            indices.append(np.flatnonzero(was_scored(record, images, predictor.classes) & ~is_training))
            val = images.select(indices[-1])
            logits.append(torch.cat([part.cpu() for part in logits_of(model, val, model.hparams.tta)]))
            plain_logits += [part.cpu() for part in logits_of(model, val, False)] if model.hparams.tta else []
            if (means := means_of(predictor, images.select(is_training))) is not None:
                sample = familiarity.sample_of(model, val, familiarity.VAL_IMAGES // len(folds))
                self.similarities += familiarity.similarities_of(model, sample, means)
        scored, self.sizes = np.concatenate(indices), list(map(len, indices))
        is_whole = len(scored) == len(images) or run.settings().get("weights")  # those may have trained on some
        require(
            is_whole and len(set(scored)) == len(scored), "The groups have changed since the first fold. Start anew."
        )

        pooled, batches = images.select(scored), torch.cat(logits)
        self.temperature = round(float(Temperature(model.task)(batches, pooled.targets())), 4)
        model.temperature.fill_(self.temperature)
        order = torch.from_numpy(pooled.order_of_items())
        plain = torch.cat(plain_logits)[order].split(1024) if plain_logits else None
        self.findings = FINDINGS[model.spec.task](model, pooled.select(order), batches[order].split(1024), plain)
        self.fold_of = np.repeat(range(len(folds)), self.sizes)[order]

    def predictors(self) -> Iterator[tuple[Predictor, set[int]]]:
        """One at a time, each with the indices of the findings' images that it scored."""
        for fold, run in enumerate(self.folds):
            yield last_of(run), set(np.flatnonzero(self.fold_of == fold).tolist())

    def pass_on_familiarity(self, final: Run) -> None:
        """The final run has no validation images to take the threshold of the `unfamiliar` flag from."""
        if sum(map(len, self.similarities)) < familiarity.LEAST_VAL_IMAGES:
            return
        predictor = last_of(final)
        is_training = was_training(predictor.saved.trained_images or {}, self.images, predictor.classes)
        means = means_of(predictor, self.images.select(is_training))
        reference = {"means": means, "threshold": familiarity.threshold(torch.cat(self.similarities))}
        for path in map(final.checkpoint, ("last", "best")):
            checkpoint.write(checkpoint.read(path).contents | {"familiar": reference}, path)


def last_of(run: Run) -> Predictor:
    accelerator = run.settings().get("trainer.accelerator")
    device = accelerator if accelerator in ("cpu", "cuda", "mps") else "auto"
    return Predictor(run.checkpoint("last")).on_best_device(device)


def means_of(predictor: Predictor, train: Split) -> Tensor | None:
    model = predictor.model
    if model.familiar:
        return model.familiar["means"]
    return familiarity.class_means(model, familiarity.sample_of(model, train, familiarity.TRAIN_IMAGES))
