"""The LightningModule: the net, its loss and metrics, and its optimizer and schedule."""

from typing import Annotated, Any, Self

import lightning as L
import torch
import torch.nn.functional as F
from torch import Tensor

from . import checkpoint, nets, optim
from .checks import ABOVE_ZERO, BELOW_ONE, NOT_NEGATIVE, SHARE, SHARES, check_arguments, one_of
from .errors import require
from .familiarity import Familiarity
from .metrics import Scores, Temperature
from .misfits import image_data, refuse_misfits
from .nets import head, kernels, start
from .nets.adapter import Adapter
from .resolution import side_at
from .spec import Spec
from .weights import Weights, fit_new_head, restore, start_from

Batch = tuple[Tensor, Tensor]


class Classifier(L.LightningModule):
    """The model and how it learns.

    Args:
        spec: The classes, and the size and normalisation of the batches.
        net: lean, lean-small, wide, fast, fast-small, fast-large, tutorial, resnet20, resnet18, or timm/NAME.
        pretrained: Whether a timm net starts from its published weights.
        freeze_backbone: Train only the last layer.
        freeze_batchnorm: Keep BatchNorm's statistics as they are. By default, only when starting from trained weights.
        optimizer: sgd, adamw, muon or muon-sgd. By default adamw for trained weights, and otherwise muon.
        lr: The peak learning rate. By default one that suits the optimizer and the weights.
        head_lr_factor: How many times faster the last layer learns. By default 10 for trained weights with no lr, or 1.
        momentum: By default 0.6 for muon and muon-sgd, and 0.9 for the others.
        weight_decay: Applies to weight matrices, not to biases or normalisation layers.
        schedule: constant, linear, cosine, onecycle or plateau.
        warmup: The share of the run in which the rate rises from zero.
        plateau_on: The loss that the plateau schedule watches: val_loss or train_loss.
        label_smoothing: Used for training only; the logged losses are plain cross-entropy.
        balance_classes: Weight the training loss so that every class counts the same.
        tta: Test-time augmentation: average shifted and mirrored views when evaluating.
        temperature: Calibrates probabilities in a run that has no validation split to fit it on.
        compile: Train through torch.compile.
        low_res_epochs: How many first epochs train on smaller images, if the net takes any size.
        fit_head: Before training, fit a trained net's last layer to the classes that are new to it.
        layer_decay: Each earlier layer's rate, as a share of the next one's.
        trained_share: The share of a trained net's layers that go on learning, counted from the last.
        freeze_mlps: Keep the MLP matrices of a trained transformer, and train its attention.
        train_sizes: Shares of the image size to train at, each for an equal part of the run.
        weights: A checkpoint of the same net to start from.
    """

    hparams: Any
    temperature: Tensor
    class_weights: Tensor

    def __init__(
        self,
        spec: Spec,
        net: Annotated[str, lambda option, name: nets.find(name)] = "fast",
        pretrained: bool = True,
        freeze_backbone: bool = False,
        freeze_batchnorm: bool | None = None,
        optimizer: Annotated[str | None, one_of(optim.USUAL_LR)] = None,
        lr: Annotated[float | None, ABOVE_ZERO] = None,
        head_lr_factor: Annotated[float | None, ABOVE_ZERO] = None,
        momentum: Annotated[float | None, BELOW_ONE] = None,
        weight_decay: Annotated[float, NOT_NEGATIVE] = 0.0,
        schedule: Annotated[str, one_of(optim.SCHEDULES)] = "linear",
        warmup: Annotated[float, BELOW_ONE] = 0.0,
        plateau_on: Annotated[str, one_of(["val_loss", "train_loss"])] = "val_loss",
        label_smoothing: Annotated[float, BELOW_ONE] = 0.2,
        balance_classes: bool = False,
        tta: bool = False,
        temperature: Annotated[float, ABOVE_ZERO] = 1.0,
        compile: bool = False,
        low_res_epochs: Annotated[int, NOT_NEGATIVE] = 0,
        fit_head: bool = True,
        layer_decay: Annotated[float, SHARE] = 1.0,
        trained_share: Annotated[float, SHARE] = 1.0,
        freeze_mlps: bool = False,
        train_sizes: Annotated[list[float] | None, SHARES] = None,
        weights: Weights | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=["spec", "weights"])
        check_arguments(Classifier, "model", self.hparams)
        require(isinstance(spec, Spec), f"Classifier's first argument is a Spec, such as data.spec, not {spec!r}.")
        self.spec, self.kind = spec, nets.find(net)
        trained = bool(weights) or (pretrained and self.kind.has_weights)
        self.hparams.update(optim.usual_settings(self.hparams, trained))
        self.adapter = Adapter(spec, self.kind.expected(spec))
        self.net = nets.build(net, self.kind.expected(spec))
        self.seen: dict[str, Any] | None = None  # the record of the pictures that it has trained on
        self.new_classes = torch.zeros(len(spec.classes), dtype=torch.bool)  # to a trained net's head
        if trained:
            start_from(self, weights)
        self.started_trained = trained
        start.freeze(self.net, self.kind, self.hparams, trained)
        self.register_buffer("temperature", torch.tensor(float(temperature)))
        self.register_buffer("class_weights", torch.ones(len(spec.classes)), persistent=False)
        self.train_scores = Scores(len(spec.classes))
        self.eval_scores = Scores(len(spec.classes))
        self.plain_scores = Scores(len(spec.classes))  # without test-time augmentation
        self.best_temperature = Temperature()
        self.familiarity = Familiarity(self.class_layers()[0], len(spec.classes))
        self.train()

    def forward(self, images: Tensor, tta: bool | None = None) -> Tensor:
        """Logits for evaluation. Divide them by `temperature` before a softmax."""
        images = self.adapter(images)
        if not (self.hparams.tta if tta is None else tta):
            return self.net(images)
        padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
        views = [images, padded[:, :, :-2, :-2], padded[:, :, 2:, 2:]]
        if self.spec.flip:
            views += [view.flip(3) for view in views]
        return torch.stack([self.net(view) for view in views]).mean(dim=0)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, labels = batch  # labels are class numbers, or shares of each class
        logits = self.net(self.resized(self.adapter(images))).float()
        self.train_scores.update(logits.detach(), labels)
        self.familiarity.learn(labels, batch_idx)
        self.log("train_loss_step", F.cross_entropy(logits.detach(), labels))
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=self.hparams.label_smoothing)
        weights = self.class_weights[labels] if labels.ndim == 1 else (labels * self.class_weights).sum(dim=1)
        return (losses * weights).mean()

    def resized(self, images: Tensor) -> Tensor:
        side = side_at(self, self.global_step, self.current_epoch)
        return images if side is None else F.interpolate(images, side, mode="bilinear")

    def on_train_epoch_end(self) -> None:
        self.log_scores("train", self.train_scores)
        loss = self.trainer.callback_metrics.get(self.hparams.plateau_on)
        if self.hparams.schedule == "plateau" and loss is not None:
            self.lr_schedulers().step_plateau(loss.item())  # type: ignore[union-attr]

    def evaluate(self, images: Tensor, tta: bool | None = None) -> Tensor:
        """Logits in fp32 and not compiled, so that `test`, `predict` and the exported model agree anywhere."""
        with torch.autocast(self.device.type, enabled=False), torch.compiler.set_stance("force_eager"):
            return self(images, tta)

    def on_validation_start(self) -> None:
        self.familiarity.begin_validation(self.trainer)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        images, labels = batch
        logits = self.evaluate(images)
        self.eval_scores.update(logits, labels)
        self.best_temperature.update(logits, labels)
        if self.hparams.tta:
            self.plain_scores.update(self.evaluate(images, tta=False), labels)
        self.familiarity.measure()

    def on_validation_epoch_end(self) -> None:
        self.log_scores(self.split, self.eval_scores)
        if self.hparams.tta:
            self.log_scores(f"{self.split}_plain", self.plain_scores)
        if self.split == "val" and not self.trainer.sanity_checking:
            self.fitted_temperature = self.best_temperature.compute().clone()
            self.temperature.copy_(self.fitted_temperature)
        self.best_temperature.reset()
        self.familiarity.end_validation()

    def on_train_end(self) -> None:
        self.temperature.copy_(getattr(self, "fitted_temperature", self.temperature))  # as in on_save_checkpoint

    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch: Batch | Tensor) -> Tensor:
        """Calibrated probabilities, [batch, classes]."""
        images = batch if isinstance(batch, Tensor) else batch[0]
        return (self.evaluate(images) / self.temperature).softmax(dim=1)

    @property
    def split(self) -> str:
        return "test" if self.trainer.testing else "val"

    def log_scores(self, split: str, scores: Scores) -> None:
        # `compute` has already summed over devices, so every device logs the same value.
        values = {f"{split}_{name}": value for name, value in scores.compute().items()}
        self.log_dict(values, sync_dist=True, reduce_fx="max")
        scores.reset()

    def configure_optimizers(self) -> Any:
        settings, last = self.hparams, self.kind.head(self.net)
        # In the net's own order where the layers don't matter: that is how a checkpoint numbers them.
        layers = self.kind.layers(self.net) if settings.layer_decay < 1 else [list(self.net.parameters())]
        layers = start.backbone_layers(layers, last)
        optimizer = optim.build_optimizer(layers, last.parameters(), settings, self.trainer.precision)
        steps = self.trainer.estimated_stepping_batches
        schedule = optim.Schedule(optimizer, settings.schedule, settings.warmup, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def setup(self, stage: str) -> None:
        kernels.suit_device(self.net, self.trainer.strategy.root_device)
        if stage != "fit":
            return
        refuse_misfits(self.trainer, self.net, self.hparams)
        kernels.suit_training(self.net, self.trainer.strategy.root_device, self.spec.image_size)
        if data := image_data(self.trainer):
            self.seen = data.record_training()
            start.initialise(self.net, lambda: self.adapter(data.sample()))
            if self.hparams.balance_classes:
                self.class_weights = data.class_weights()
            if self.hparams.fit_head and self.new_classes.any():
                fit_new_head(self, data.head_batches())
        if self.hparams.compile:
            # In place, so the checkpoint's keys don't change. Static, so a resumed run gets the same kernels.
            self.net.compile(dynamic=False)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if self.global_step == batch_idx == 0 and not image_data(self.trainer):  # other loaders show images only now
            start.initialise(self.net, lambda: self.adapter(batch[0]))

    def class_layers(self) -> list[head.ClassLayer]:
        return head.class_layers(self.kind.head(self.net))

    def features(self, images: Tensor) -> Tensor:
        """What the last layer sees, [batch, features]."""
        with head.recording(self.class_layers()[0]) as seen:
            self.evaluate(images, tta=False)
        return seen[0]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.hparams.freeze_batchnorm:
            start.batchnorms(self.net).eval()
        return self

    def on_save_checkpoint(self, contents: dict[str, Any]) -> None:
        # A callback that averages weights averages this too. Ours was fitted to the weights that it saves.
        contents["state_dict"]["temperature"] = self.temperature.clone()
        contents.update(started_trained=self.started_trained, familiar=self.familiarity.reference)
        checkpoint.stamp(contents, self.spec, self.seen, image_data(self.trainer))

    def on_load_checkpoint(self, contents: dict[str, Any]) -> None:
        checkpoint.require_spec(contents, self.spec)
        self.familiarity.reference = contents.get("familiar")
        if self.trainer.state.fn != "fit":
            self.seen = contents.get("seen")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = "cpu",
        strict: bool = True,
        weights_only: Any = True,
        **changes: Any,
    ) -> Self:
        """Lightning's method, but it migrates older formats, runs no code from the file, and needs no network."""
        return restore(cls, checkpoint_path, strict, changes).to(map_location or "cpu")
