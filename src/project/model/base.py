"""What a Classifier has besides its net, loss, steps and optimizer: more options, starting weights and checkpoints."""

import inspect
from collections.abc import Sequence
from typing import Annotated, Any, Self

import lightning as L
import torch
from lightning.pytorch.utilities.parsing import AttributeDict
from torch import Tensor, nn

from .. import nets
from ..checks import ABOVE_ZERO, BELOW_ONE, FRACTION, FRACTIONS, NOT_NEGATIVE, check_arguments, must_be, one_of
from ..data.trained_images import TrainedImages, same
from ..errors import require, require_known
from ..nets import kernels, transfer
from ..nets.head import Head, Loss
from ..scores import Scores
from ..spec import Spec
from ..storage import checkpoint
from ..storage.checkpoint import Contents
from ..tasks import NO_THRESHOLD, TASKS
from . import callbacks, optim, starting
from .calibration import Temperature
from .familiarity import Reference
from .inputs import Adapter, tta_views
from .trainer_checks import check_trainer, image_data

# A subclass that replaced one of these would train, and give a worse model or a checkpoint that doesn't open.
EXTEND_ONLY = ("setup", "on_save_checkpoint", "on_load_checkpoint")
VALIDATION_METRIC = must_be("a validation metric", lambda name: not name.startswith(("train_", "test_")))


class BaseClassifier(L.LightningModule):
    """The part of Classifier that few edits need to touch. None of it depends on what `training_step` does.

    Args:
        spec: The classes, and the size and normalisation of the batches.
        monitor: The logged validation metric that chooses the best epoch. By default accuracy, or mAP.
        monitor_mode: min or max. By default min for a name with "loss" in it.
        momentum: By default 0.6 for muon and muon-sgd, and 0.9 for the others.
        weight_decay: Spares the backbone's biases and normalisation layers, but not the head's bias.
        warmup: The fraction of the run in which the learning rate rises from zero.
        plateau_on: The loss that the plateau schedule watches: val_loss or train_loss.
        balance_classes: Weight the training loss so that every class counts the same.
        tta: Test-time augmentation: average shifted and mirrored views.
        temperature: Calibrates probabilities when there is no validation split to fit it on.
        compile: Train through torch.compile.
        low_res_epochs: How many first epochs train on smaller images, if the net takes any size.
        train_sizes: Fractions of the image size to train at, each for an equal part of the run.
        pretrained: Whether a net that has pretrained weights starts from them.
        fit_head: Before fine-tuning, fit the head to its new classes on frozen features.
        refit_head: After the last step, fit the head to the unaugmented training images.
        freeze_backbone: Train only the head.
        freeze_batchnorm: Keep BatchNorm's statistics. By default only when fine-tuning.
        freeze_mlps: Fine-tune a transformer's attention, and keep its MLP matrices.
        trained_share: The fraction of the layers that are fine-tuned, counted from the last.
        layer_decay: Each layer's learning rate, as a fraction of the next layer's.
        head_lr_factor: Multiplies the head's learning rate. By default 1, or 10 when fine-tuning with no lr.
        weights: A checkpoint of the same net to start from.
    """

    hparams: AttributeDict
    net: nn.Module
    loss: Loss
    temperature: Tensor
    class_weights: Tensor
    thresholds: Tensor

    def __init__(
        self,
        spec: Spec,
        monitor: Annotated[str | None, VALIDATION_METRIC] = None,
        monitor_mode: Annotated[str | None, one_of(["min", "max"])] = None,
        momentum: Annotated[float | None, BELOW_ONE] = None,
        weight_decay: Annotated[float, NOT_NEGATIVE] = 0.0,
        warmup: Annotated[float, BELOW_ONE] = 0.0,
        plateau_on: Annotated[str, one_of(["val_loss", "train_loss"])] = "val_loss",
        balance_classes: bool = False,
        tta: bool = False,
        temperature: Annotated[float, ABOVE_ZERO] = 1.0,
        compile: bool = False,
        low_res_epochs: Annotated[int, NOT_NEGATIVE] = 0,
        train_sizes: Annotated[list[float] | None, FRACTIONS] = None,
        pretrained: bool = True,
        fit_head: bool = True,
        refit_head: bool = False,
        freeze_backbone: bool = False,
        freeze_batchnorm: bool | None = None,
        freeze_mlps: bool = False,
        trained_share: Annotated[float, FRACTION] = 1.0,
        layer_decay: Annotated[float, FRACTION] = 1.0,
        head_lr_factor: Annotated[float | None, ABOVE_ZERO] = None,
        weights: starting.Weights | None = None,
    ) -> None:
        super().__init__()
        super().save_hyperparameters(ignore=["spec", "weights"])  # with the arguments of every subclass
        check_arguments(type(self), "model", self.hparams)
        require(isinstance(spec, Spec), f"Classifier's first argument is a Spec, such as data.spec, not {spec!r}.")
        require_known("task", spec.task, TASKS)
        self.spec, self.task, self.architecture = spec, TASKS[spec.task], nets.find(self.hparams.net)
        self.adapter = Adapter(spec, self.architecture.input_spec(spec))
        self.starts_from = starting.read(weights) if weights else None
        self.new_classes = torch.zeros(len(spec.classes), dtype=torch.bool)  # those that a pretrained head lacks
        self.is_fine_tuning = bool(weights) or (self.hparams.pretrained and self.architecture.is_pretrained)
        self.trained_images: TrainedImages | None = None
        self.flags_unfamiliar = self.is_fine_tuning and self.architecture.is_pretrained
        self.familiar: Reference | None = None
        self.register_buffer("temperature", torch.tensor(float(self.hparams.temperature)))
        self.register_buffer("class_weights", torch.ones(len(spec.classes)), persistent=False)
        self.register_buffer("thresholds", torch.full([len(spec.classes)], NO_THRESHOLD), persistent=False)
        self.best_temperature = Temperature(self.task)
        self.returned_loss = callbacks.ReturnedLoss()  # here, because resume restores the metrics of a module

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for hook in EXTEND_ONLY:
            if hook in vars(cls) and hook not in inspect.unwrap(vars(cls)[hook]).__code__.co_names:
                raise TypeError(f"{cls.__name__}.{hook} must call super().{hook}(...), which has work of its own.")

    def __setattr__(self, name: str, value: object) -> None:
        """Let `self.loss = nn.CrossEntropyLoss()` replace the method. torch alone would silently keep calling that."""
        super().__setattr__(name, value)  # type: ignore[arg-type]
        if isinstance(value, nn.Module) and callable(getattr(type(self), name, None)):
            vars(self)[name] = value

    def save_hyperparameters(self, *args: object, ignore: Sequence[str] | str | None = None, **kwargs: object) -> None:
        """A subclass's arguments have been saved already, so its own call can only leave some out."""
        for name in [ignore] if isinstance(ignore, str) else ignore or []:
            self.hparams.pop(name, None)

    # What module.py calls.

    def init_weights(self) -> None:
        """Load the pretrained weights, if any, and fill in the options whose defaults depend on that."""
        if self.is_fine_tuning:
            starting.load_pretrained(self)
        elif self.hparams.lr is None:
            starting.require_random_weights(self)
        self.hparams.update(optim.default_options(self.hparams, self.is_fine_tuning))
        starting.freeze(self)
        self.train()

    def evaluate(self, images: Tensor, tta: bool | None = None) -> Tensor:
        """`forward` in fp32 and not compiled, so that `test`, `predict` and the exported model agree anywhere."""
        with torch.autocast(self.device.type, enabled=False), torch.compiler.set_stance("force_eager"):
            return self.mean_logits(images, tta)

    def mean_logits(self, images: Tensor, tta: bool | None = None) -> Tensor:
        """`forward`, averaged over the views of test-time augmentation if that is on."""
        if not (self.hparams.tta if tta is None else tta):
            return self(images)
        return torch.stack([self(view) for view in tta_views(images, self.spec.flip)]).mean(dim=0)

    def probabilities(self, logits: Tensor) -> Tensor:
        return self.task.probabilities(logits / self.temperature)

    def predicted(self, logits: Tensor) -> Tensor:
        """True or false for each image and class, after any thresholds."""
        return self.task.predicted(self.probabilities(logits), self.thresholds)

    @property
    def split(self) -> str:
        return "test" if self.trainer.testing else "val"

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Testing runs `validation_step` too, and its results must not pass for those of validation."""
        if name.startswith(("val_", "val/")) and self.trainer.testing:
            name = "test" + name.removeprefix("val")
        super().log(name, *args, **kwargs)

    def log_scores(self, split: str, scores: Scores) -> None:
        if not scores.is_empty():
            values = {f"{split}_{name}": value for name, value in scores.compute().items()}
            self.log_dict(values, sync_dist=True, reduce_fx="max")  # every device has the same values
        scores.reset()

    def calibrate(self) -> None:
        """Take the temperature that suits this validation. Only `fit` may change the model."""
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking and self.best_temperature.update_called:
            self.fitted_temperature = self.best_temperature.compute().clone()
            self.temperature.copy_(self.fitted_temperature)
        self.best_temperature.reset()

    def step_plateau(self) -> None:
        loss, schedule = self.trainer.callback_metrics.get(self.hparams.plateau_on), self.lr_schedulers()
        if isinstance(schedule, optim.Schedule) and schedule.name == "plateau" and loss is not None:
            schedule.step_plateau(loss.item())

    def parameter_groups(self) -> list[optim.Group]:
        options, head, in_net = self.hparams, self.find_head(), set(self.net.parameters())
        # Without layer decay the net's own order stays, which is how a checkpoint numbers the parameters.
        layers = self.architecture.layers(self.net) if options.layer_decay < 1 else [list(self.net.parameters())]
        return optim.parameter_groups(
            backbone=transfer.backbone_layers(layers, head),
            head=head.parameters,
            outside=[parameter for parameter in self.parameters() if parameter not in in_net],
            optimizer=options.optimizer,
            lr=options.lr,
            layer_decay=options.layer_decay,
            head_lr_factor=options.head_lr_factor,
        )

    def find_head(self) -> Head:
        return self.architecture.find_head(self.net, self.spec)

    # Lightning's hooks.

    def setup(self, stage: str) -> None:
        callbacks.attach(self.trainer, self.hparams.refit_head)
        device = self.trainer.strategy.root_device
        kernels.suit_device(self.net, device)
        starting.load_outside_net(self)
        if stage != "fit":
            return
        check_trainer(self)
        kernels.suit_training(self.net, device, self.spec.image_size)
        # This can't wait for on_fit_start, which comes after a checkpoint is restored and DDP has synchronised.
        if data := image_data(self.trainer):
            self.trained_images = data.record_training()
            starting.adapt_to_data(self, data.loaded)
        if self.hparams.compile:
            # In place, so the checkpoint's keys don't change. Static, so a resumed run gets the same kernels.
            self.net.compile(dynamic=False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.hparams.freeze_batchnorm:
            transfer.batchnorms(self.net).eval()
        return self

    def on_train_end(self) -> None:
        # A callback that averages weights has just averaged the temperature too.
        self.temperature.copy_(getattr(self, "fitted_temperature", self.temperature))

    def on_save_checkpoint(self, contents: Contents) -> None:
        # Such a callback saves its average, and the temperature was fitted to those weights.
        contents["state_dict"]["temperature"] = self.temperature.clone()
        checkpoint.stamp(contents, self.spec)
        contents.update({key: getattr(self, attribute) for key, attribute in starting.STORED_ATTRIBUTES.items()})
        if data := image_data(self.trainer):
            contents.update(data.provenance())

    def on_load_checkpoint(self, contents: Contents) -> None:
        checkpoint.require_spec(contents, self.spec)
        self.familiar = contents.get("familiar")
        record, data = contents.get("seen"), image_data(self.trainer)
        if self.trainer.state.fn != "fit" or not data:
            self.trained_images = record
        elif record and not same(record, self.trained_images):  # it resumes on other images than it began with
            data.load(self.spec, record, split_like=record)
            self.trained_images = data.record_training()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: starting.Weights,
        map_location: checkpoint.MapLocation = "cpu",
        strict: bool = True,
        weights_only: bool | None = True,
        **changes: object,
    ) -> Self:
        """Lightning's method, but it migrates older formats, runs no code from the file, and needs no network."""
        saved = starting.read(checkpoint_path)
        return starting.restore(cls, saved, strict, changes).to(saved.device(map_location))
