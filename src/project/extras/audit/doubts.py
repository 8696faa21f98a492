"""How doubtful each label is, by a model that can't have memorised it."""

import contextlib
import io
from dataclasses import replace
from typing import NamedTuple

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from ...data.batches import EvalBatches
from ...data.datamodule import ImageData
from ...data.groups import Links
from ...data.holding_out import assign_folds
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
from ...tasks import SingleLabel

PHOTO_NET, PHOTO_SIZE = "timm/vit_small_patch14_reg4_dinov2.lvd142m", 140
SHORT_RUN = {"epochs": 3, "steps": 250}  # per epoch. So short a run learns the classes, and not yet the mistakes.
MEMORISED_GROUP, FOLDS = 3, 3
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
    temperature = Temperature(SingleLabel())(logits[:: len(labels) // 5000 + 1], labels[:: len(labels) // 5000 + 1])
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


def left_out_logits(
    features: Tensor, labels: Tensor, is_fitted: np.ndarray, groups: np.ndarray, classes: int
) -> Tensor:
    """Ridge regression, in which each image is scored with its whole group left out. That has a closed form."""
    fitted = torch.from_numpy(is_fitted)
    x, targets = features - features[fitted].mean(dim=0), F.one_hot(labels, classes).float()
    variances, directions = torch.linalg.eigh((x[fitted].T @ x[fitted]).double())
    x, order = x @ directions.float(), torch.from_numpy(groups).argsort()
    by_group = [(own, own[fitted[own]]) for own in order.split(np.unique(groups, return_counts=True)[1].tolist())]
    best: tuple[float, Tensor] = (torch.inf, targets)
    for penalty in RIDGE_PENALTIES:
        # The fit is a projection by z @ z.T, whose last column is the intercept, shrunk enough to stay solvable.
        z = F.pad(x / (variances.float() + penalty).sqrt(), (0, 1), value=0.99999 * is_fitted.sum() ** -0.5)
        scores = z @ (z[fitted].T @ targets[fitted])
        for members, taught in by_group:
            scores[members] -= z[members] @ influence(z[taught], targets[taught] - scores[taught])
        best = min(best, ((scores - targets)[fitted].square().sum().item(), scores), key=lambda pair: pair[0])
    return 10 * best[1]  # into the range of logits, for the temperature


def influence(z: Tensor, residuals: Tensor) -> Tensor:
    """What some rows have added to the weights of a fit. The smaller of two equivalent systems is solved."""
    if len(z) < z.shape[1]:
        return z.T @ torch.linalg.solve(torch.eye(len(z)) - z @ z.T, residuals)
    return torch.linalg.solve(torch.eye(z.shape[1]) - z.T @ z, z.T @ residuals)


def short_runs(
    source: Source, images: Split, is_training: np.ndarray, links: Links, spec: Spec, root: str
) -> tuple[Tensor, Tensor]:
    """(features, logits). Even a short run memorises a group of many images, so those are judged out of fold."""
    is_in_large_group = np.bincount(links.groups)[links.groups] >= MEMORISED_GROUP
    if is_in_large_group.mean() < 0.2 or len(np.unique(links.groups)) < FOLDS:
        return short_run(source, images.select(is_training), images, spec, root)
    folds, logits = assign_folds(links, FOLDS)[0], torch.empty(len(images), len(spec.classes))
    for fold in range(1, FOLDS + 1):
        features, own = short_run(source, images.select(is_training & (folds != fold)), images, spec, root)
        logits[folds == fold] = own[folds == fold]
    return features, logits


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
    batches = EvalBatches.of(images, spec, model.device)
    autocast = torch.autocast(model.device.type, torch.bfloat16, enabled=bf16)
    with recording(model.find_head().layers[0]) as features, torch.inference_mode(), autocast:
        logits = torch.cat([model(batch).float().cpu() for batch, _ in batches])
    return F.normalize(torch.cat(features).float()).cpu(), logits
