"""The LightningModule: the net, the loss, the steps and the optimizer. Each argument is a --model.* option."""

from typing import Annotated, Any

from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from . import nets
from .checks import ABOVE_ZERO, BELOW_ONE, one_of
from .model import optim
from .model.base import BaseClassifier
from .spec import Batch, Spec


class Classifier(BaseClassifier):
    """The model and how it learns.

    Args:
        spec: The classes, and the size and normalisation of the batches.
        net: A name in nets.NETS, such as lean, wide, fast or resnet18; or timm/NAME, or pooled/NAME.
        optimizer: sgd, adamw, muon or muon-sgd. By default adamw for pretrained weights, and otherwise muon.
        lr: The peak learning rate. By default one that suits the optimizer and the weights.
        schedule: constant, linear, cosine, onecycle or plateau.
        label_smoothing: For training only; the logged losses are plain cross-entropy.
        options: The other options, which BaseClassifier lists.
    """

    def __init__(
        self,
        spec: Spec,
        # A recipe overrides these defaults: `fit` trains the net that configs/default.yaml names.
        net: Annotated[str, nets.KNOWN] = "fast",
        *,
        optimizer: Annotated[str | None, one_of(optim.DEFAULT_LR)] = None,
        lr: Annotated[float | None, ABOVE_ZERO] = None,
        schedule: Annotated[str, one_of(optim.SCHEDULES)] = "linear",
        label_smoothing: Annotated[float, BELOW_ONE] = 0.2,
        **options: Any,
    ) -> None:
        super().__init__(spec, **options)  # checks every argument, and saves it in self.hparams
        self.net = nets.build(net, spec)
        self.init_weights()  # loads and freezes pretrained weights, if there are any
        self.train_scores = self.task.scores(len(spec.classes))
        self.eval_scores = self.task.scores(len(spec.classes))
        self.plain_scores = self.task.scores(len(spec.classes))  # without test-time augmentation

    def forward(self, images: Tensor) -> Tensor:
        """From normalised images to logits. Training, evaluation, `predict` and `export` all call this."""
        return self.net(self.adapter(images))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """What training minimises."""
        losses = self.task.losses(logits, targets, self.hparams.label_smoothing)
        return (losses * self.task.image_weights(targets, self.class_weights)).mean()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        images, targets = batch
        logits = self(images).float()
        self.train_scores.update(logits.detach(), targets)
        self.log("train_loss_step", self.task.losses(logits.detach(), targets).mean())
        return self.loss(logits, targets)

    def on_train_epoch_end(self) -> None:
        self.log_scores("train", self.train_scores)
        self.step_plateau()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        """`self.split` is "val" here, and "test" when test_step calls it."""
        images, targets = batch
        logits = self.evaluate(images)
        self.eval_scores.update(logits, targets, self.predicted(logits))
        self.best_temperature.update(logits, targets)
        if self.hparams.tta:
            self.plain_scores.update(plain := self.evaluate(images, tta=False), targets, self.predicted(plain))

    def on_validation_epoch_end(self) -> None:
        self.log_scores(self.split, self.eval_scores)
        self.log_scores(f"{self.split}_plain", self.plain_scores)
        self.calibrate()

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def predict_step(self, batch: Batch | Tensor) -> Tensor:
        """Calibrated probabilities, [batch, classes]."""
        images = batch if isinstance(batch, Tensor) else batch[0]
        return self.probabilities(self.evaluate(images))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = optim.build_optimizer(
            self.hparams.optimizer,
            self.parameter_groups(),  # every parameter of this module that isn't frozen
            momentum=self.hparams.momentum,
            weight_decay=self.hparams.weight_decay,
            bf16=self.trainer.precision == "bf16-mixed",
        )
        steps = self.trainer.estimated_stepping_batches
        schedule = optim.Schedule(optimizer, self.hparams.schedule, self.hparams.warmup, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
