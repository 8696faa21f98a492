"""How doubtful each label is, by a model that can't have memorised it."""

import contextlib
import io
from dataclasses import replace
from typing import NamedTuple

import lightning as L
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from ...data.batches import EvalBatches
from ...data.datamodule import ImageData
from ...data.options import SourceOptions
from ...data.source import Source, Split
from ...data.splitting import split_source
from ...model.calibration import Temperature
from ...module import Classifier
from ...nets import kernels
from ...nets.head import recording
from ...nets.timm_net import TimmModel
from ...runs import accelerators, hardware
from ...spec import Spec

PHOTO_NET, PHOTO_SIZE = "timm/vit_small_patch14_reg4_dinov2.lvd142m", 140
SHORT_RUN = {"epochs": 3, "steps": 250}  # per epoch. So short a run learns the classes, and not yet the mistakes.
RIDGE_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)  # for features of unit length


class Verdicts(NamedTuple):
    suggested: Tensor  # the likeliest class
    given: Tensor  # the probability of the image's own label
    rival: Tensor  # that of the likeliest other class
    typicality: Tensor  # the cosine of its features with the mean of its class
    familiarity: Tensor  # and with the nearest such mean

    @property
    def doubt(self) -> Tensor:
        """The doubt runs from 0 to 1, and is above a half where another class is likelier than the label."""
        return self.rival / (self.rival + self.given).clamp(min=1e-30)


def judge(features: Tensor, logits: Tensor, labels: Tensor) -> Verdicts:
    temperature = Temperature()(logits[:: len(labels) // 5000 + 1], labels[:: len(labels) // 5000 + 1])
    probabilities = (logits / temperature).softmax(dim=1)
    given = probabilities.gather(1, labels[:, None])[:, 0]
    rival = probabilities.scatter(1, labels[:, None], 0).amax(dim=1)
    means = F.normalize(torch.zeros(logits.shape[1], features.shape[1]).index_add_(0, labels, features))
    cosines = features @ means.T
    return Verdicts(logits.argmax(dim=1), given, rival, cosines.gather(1, labels[:, None])[:, 0], cosines.amax(dim=1))


def pretrained_features(images: Split, spec: Spec) -> Tensor:
    """The class token beside the mean of the patch tokens, each of unit length."""
    model = Classifier(spec, net=PHOTO_NET).eval().to(accelerators.best_device())
    net: TimmModel = model.net
    bf16 = hardware.best_precision("auto") == "bf16-mixed"
    kernels.suit_training(model.net, model.device, spec.image_size)
    features, done = torch.empty(len(images), 2 * net.num_features), 0
    with torch.inference_mode(), torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
        for pixels, _ in tqdm(EvalBatches(images, 32, spec.eval_input, model.device), disable=None, leave=False):
            tokens = net.forward_features(model.adapter(pixels)).float()
            parts = [F.normalize(part) for part in (tokens[:, 0], tokens[:, net.num_prefix_tokens :].mean(dim=1))]
            features[done : done + len(pixels)] = torch.cat(parts, dim=1) / 2**0.5
            done += len(pixels)
    return features


def left_out_logits(features: Tensor, labels: Tensor, teacher: Tensor, classes: int) -> Tensor:
    """Ridge regression, in which each image is scored as if it had been left out. That has a closed form.

    `teacher` has, for each image, the index of the copy of it that the fit includes, or -1 if there is none.
    """
    fitted = teacher.unique()
    fitted = fitted[fitted >= 0]
    x = features - features[fitted].mean(dim=0)
    targets = F.one_hot(labels[fitted], classes).float()
    variances, directions = torch.linalg.eigh((x[fitted].T @ x[fitted]).double())
    x = x @ directions.float()
    correlations, has_teacher = x[fitted].T @ targets, teacher >= 0
    best: tuple[float, Tensor] = (torch.inf, targets)
    for penalty in RIDGE_PENALTIES:
        shrinkage = 1 / (variances.float() + penalty)
        scores = x @ (correlations * shrinkage[:, None]) + targets.mean(dim=0)
        leverage = (x.square() @ shrinkage + 1 / len(fitted))[teacher] * has_teacher
        residuals = F.one_hot(labels, classes) - scores[teacher]
        scores -= residuals * (leverage / (1 - leverage))[:, None]
        best = min(best, ((scores[fitted] - targets).square().sum().item(), scores), key=lambda pair: pair[0])
    return 10 * best[1]  # into the range of logits, for the temperature


def short_run(source: Source, train: Split, images: Split, spec: Spec, root: str) -> tuple[Tensor, Tensor]:
    """(features, logits) of `images`, from a small net that has briefly trained on `train`."""
    data = ImageData(batch_size=max(len(train) // SHORT_RUN["steps"], 8), min_batches=0)
    bf16 = hardware.best_precision("auto") == "bf16-mixed"
    with contextlib.redirect_stdout(io.StringIO()):
        only_train = replace(source, classes=spec.classes, splits={"train": train}, keep_splits=True)
        data.serve(split_source(only_train, spec, SourceOptions(root=root, val_fraction=0), trained=None))
        L.seed_everything(0)
        model = Classifier(spec, net="fast-small", low_res_epochs=1)
        trainer = L.Trainer(
            max_epochs=SHORT_RUN["epochs"],
            devices=1,
            precision="bf16-mixed" if bf16 else "32-true",
            callbacks=hardware.CpuTuning(),
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        trainer.fit(model, data)
    model.eval().to(trainer.strategy.root_device)
    batches = EvalBatches(images, spec.eval_batch_size, spec.eval_input, model.device)
    autocast = torch.autocast(model.device.type, torch.bfloat16, enabled=bf16)
    with recording(model.find_head().layers[0]) as features, torch.inference_mode(), autocast:
        logits = torch.cat([model(batch).float().cpu() for batch, _ in batches])
    return F.normalize(torch.cat(features).float()).cpu(), logits
