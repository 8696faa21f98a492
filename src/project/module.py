"""The LightningModule: the net, its loss and metrics, and its optimizer and schedule."""

from typing import Any, Literal

import lightning as L
import torch
import torch.nn.functional as F
from torch import Tensor

from . import nets
from .errors import require
from .metrics import Scores, Temperature
from .optim import USUAL_LR, Schedule, build_optimizer
from .spec import Spec

Batch = tuple[Tensor, Tensor]


class Classifier(L.LightningModule):
    """The model and how it learns.

    Args:
        net: fast, fast-small, fast-large, tutorial, resnet20, resnet18, or timm/NAME.
        pretrained: Whether a timm net starts from its published weights.
        freeze_backbone: Train only the last layer.
        freeze_batchnorm: Keep BatchNorm's statistics as they are. By default, only when starting from trained weights.
        optimizer: sgd, adamw or muon.
        lr: The peak learning rate. By default 0.01 for sgd, 0.001 for adamw and 0.1 for muon.
        head_lr_factor: How many times faster the last layer learns.
        momentum: By default 0.6 for muon and 0.9 for the others.
        weight_decay: Applies to weight matrices, not to biases or normalisation layers.
        schedule: constant, linear, cosine, onecycle or plateau.
        warmup: The share of the run in which the rate rises from zero.
        plateau_on: The loss that the plateau schedule watches.
        label_smoothing: Used for training only; the logged losses are plain cross-entropy.
        balance_classes: Weight the training loss so that every class counts the same.
        tta: Test-time augmentation: average shifted and mirrored views when evaluating.
        temperature: Calibrates probabilities in a run that has no validation split to fit it on.
        compile: Train through torch.compile.
        low_res_epochs: How many first epochs train on smaller images, if the net is in nets.ANY_SIZE.
    """

    hparams: Any
    temperature: Tensor
    class_weights: Tensor

    def __init__(
        self,
        spec: Spec,
        net: str = "fast",
        pretrained: bool = True,
        freeze_backbone: bool = False,
        freeze_batchnorm: bool | None = None,
        optimizer: str = "muon",
        lr: float | None = None,
        head_lr_factor: float = 1.0,
        momentum: float | None = None,
        weight_decay: float = 0.0,
        schedule: str = "linear",
        warmup: float = 0.0,
        plateau_on: Literal["val_loss", "train_loss"] = "val_loss",
        label_smoothing: float = 0.2,
        balance_classes: bool = False,
        tta: bool = False,
        temperature: float = 1.0,
        compile: bool = False,
        low_res_epochs: int = 0,
    ) -> None:
        super().__init__()
        lr = USUAL_LR[optimizer] if lr is None else lr
        self.save_hyperparameters(ignore="spec")
        self.spec = spec
        self.net = nets.build(net, spec)
        nets.freeze(self.net, backbone=freeze_backbone, batchnorm=bool(freeze_batchnorm))
        self.register_buffer("temperature", torch.tensor(temperature))
        self.register_buffer("class_weights", torch.ones(len(spec.classes)), persistent=False)
        self.train_scores = Scores(len(spec.classes))
        self.eval_scores = Scores(len(spec.classes))
        self.plain_scores = Scores(len(spec.classes))  # without test-time augmentation
        self.best_temperature = Temperature()

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        watches_val = self.hparams.schedule == "plateau" and self.hparams.plateau_on == "val_loss"
        require(
            not watches_val or self.trainer.limit_val_batches,
            "The plateau schedule watches val_loss, but this run has no validation. Add --model.plateau_on train_loss.",
        )
        nets.initialise(self.net, data.sample)
        if self.hparams.balance_classes:
            self.class_weights = data.class_weights()
        if self.hparams.compile:
            # In place, so the checkpoint's keys don't change. Static, so a resumed run gets the same kernels.
            self.net.compile(dynamic=False)

    def forward(self, images: Tensor, tta: bool | None = None) -> Tensor:
        """Logits for evaluation. Divide them by `temperature` before a softmax."""
        if not (self.hparams.tta if tta is None else tta):
            return self.net(images)
        padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
        views = [images, padded[:, :, :-2, :-2], padded[:, :, 2:, 2:]]
        if self.spec.flip:
            views += [view.flip(3) for view in views]
        return torch.stack([self.net(view) for view in views]).mean(dim=0)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, labels = batch
        logits = self.net(self.resized(images)).float()
        self.train_scores.update(logits.detach(), labels)
        self.log("train_loss_step", F.cross_entropy(logits.detach(), labels))
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=self.hparams.label_smoothing)
        return (losses * self.class_weights[labels]).mean()

    def resized(self, images: Tensor) -> Tensor:
        """Early epochs learn coarse shapes, for which 3/4 of the side, and so half the work, is enough."""
        early = self.current_epoch < self.hparams.low_res_epochs and self.hparams.net in nets.ANY_SIZE
        if early and self.global_step < self.trainer.estimated_stepping_batches / 2:  # even a short run ends full size
            return F.interpolate(images, max(self.spec.image_size * 3 // 4, 16), mode="bilinear")
        return images

    def on_train_epoch_end(self) -> None:
        self.log_scores("train", self.train_scores)
        loss = self.trainer.callback_metrics.get(self.hparams.plateau_on)
        if self.hparams.schedule == "plateau" and loss is not None:
            self.lr_schedulers().step_plateau(loss.item())  # type: ignore[union-attr]

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        images, labels = batch
        # Evaluation is fp32 and not compiled, so that `test`, `predict` and the exported model agree anywhere.
        with torch.autocast(self.device.type, enabled=False), torch.compiler.set_stance("force_eager"):
            logits = self(images)
            self.eval_scores.update(logits, labels)
            self.best_temperature.update(logits, labels)
            if self.hparams.tta:
                self.plain_scores.update(self(images, tta=False), labels)

    def on_validation_epoch_end(self) -> None:
        self.log_scores(self.split, self.eval_scores)
        if self.hparams.tta:
            self.log_scores(f"{self.split}_plain", self.plain_scores)
        if self.split == "val":
            self.temperature.copy_(self.best_temperature.compute())
        self.best_temperature.reset()

    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end

    @property
    def split(self) -> str:
        return "test" if self.trainer.testing else "val"

    def log_scores(self, split: str, scores: Scores) -> None:
        # `compute` has already summed over devices, so every device logs the same value.
        values = {f"{split}_{name}": value for name, value in scores.compute().items()}
        self.log_dict(values, sync_dist=True, reduce_fx="max")
        scores.reset()

    def configure_optimizers(self) -> Any:
        settings = self.hparams
        optimizer = build_optimizer(
            settings.optimizer,
            self.net,
            nets.head(self.net).values(),
            settings.lr,
            settings.head_lr_factor,
            settings.momentum,
            settings.weight_decay,
            bf16=self.trainer.precision == "bf16-mixed",
        )
        steps = self.trainer.estimated_stepping_batches
        schedule = Schedule(optimizer, settings.schedule, settings.warmup, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
