"""fit, validate and test, on LightningCLI."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from . import nets
from .data.datamodule import SOURCES, ImageData
from .errors import PROGRAM, InputError, require
from .module import Classifier
from .restore import restore_model, restore_split
from .runs import console, hardware, recipes
from .runs.checkpoint import SafeCheckpointIO
from .runs.checks import check_options
from .runs.folder import Run, flatten
from .runs.lifecycle import Lifecycle
from .runs.settings import START_ANEW, CommandLine, as_dict
from .spec import Spec

TRAINER_DEFAULTS = {
    "max_epochs": 7,
    "devices": 1,  # these nets are too small to gain from more, unless asked
    "log_every_n_steps": 20,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "use_distributed_sampler": False,  # it pads validation with repeats; our batches share themselves out
}


def fit(args: list[str]) -> Run | None:
    """Train a model, or resume a run."""
    with as_command():
        cli = CLI(fit, args)
        if cli.config.trainer.fast_dev_run:  # Lightning's smoke test leaves no files
            cli.trainer.fit(cli.model, datamodule=cli.datamodule)
            print("fast_dev_run passed.")
            return None
        run = cli.lifecycle.fit(cli.trainer, cli.model, cli.datamodule)
        return run if cli.trainer.is_global_zero else None


def validate(args: list[str]) -> None:
    """Score a checkpoint on the validation split."""
    with as_command():
        score(CLI(validate, args))


def test(args: list[str]) -> None:
    """Score a checkpoint on the test split, or with --data.source on a new labelled folder."""
    with as_command():
        score(CLI(test, args))


def score(cli: "CLI") -> None:
    evaluate = cli.trainer.test if cli.split == "test" else cli.trainer.validate
    results = evaluate(cli.model, datamodule=cli.datamodule, verbose=False)
    require(results, f"--trainer.limit_{cli.split}_batches 0 leaves nothing to score.")
    print(console.figures(results[0], cli.split))


class CLI(LightningCLI):
    """Parses a command's options, and builds its data, model and Trainer."""

    model: Classifier
    datamodule: ImageData

    def __init__(self, function: Any, args: list[str]) -> None:
        self.fitting = function is fit
        self.split = "test" if function is test else "val"  # to score
        console.quieten()
        super().__init__(
            Classifier,
            ImageData,
            args=args,
            run=False,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,  # it would put an import path in each checkpoint
            parser_kwargs={
                "prog": f"{PROGRAM} {function.__name__}",
                "usage": "%(prog)s [options]",
                "description": function.__doc__,
                "allow_abbrev": False,
                "exit_on_error": False,
            },
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--seed_everything", type=int, default=0, help="Decides weights, order and augmentation.")

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Ours come before the Trainer's many, in --help and in config.yaml."""
        ref = "A checkpoint file, a run folder, last or best"
        parser.add_argument("--name", type=str | None, help="The run's folder in lightning_logs/.")
        parser.add_argument("--ckpt_path", type=str | None, help=f"{ref}, to {'resume' if self.fitting else 'score'}.")
        if self.fitting:
            parser.description = f"{parser.description} Recipes for --config: {', '.join(recipes.known())}."
            parser.add_argument("--weights", type=str | None, help=f"{ref}, whose weights start a new run.")
            parser.add_class_arguments(Classifier, "model", skip={"spec"}, instantiate=False)
        parser.add_class_arguments(ImageData, "data", instantiate=False)
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        line = CommandLine(parser, args, SOURCES)
        self.plan = line.for_fit() if self.fitting else line.for_scoring()
        self.config = self.plan.config
        check_options(self.config)

    def instantiate_classes(self) -> None:
        config, saved = self.config, self.plan.saved
        if saved:
            print(f"{'Resuming from' if self.fitting else 'Checkpoint:'} {saved.path}")
        if saved and not self.fitting:
            self.model = restore_model(saved)
            self.datamodule, self.split = restore_split(saved, self.split, config.data.as_dict())
        else:
            # The data comes first, because it settles the classes that the net is built for.
            self.datamodule = ImageData(**config.data.as_dict())
            spec = self.datamodule.load(saved.spec if saved else None)
            self.model = restore_model(saved, compile=config.model.compile) if saved else self.new_model(spec)
        print(f"Data: {self.datamodule.hparams.source}, {self.datamodule.describe()}")
        if saved and self.fitting:
            then, now = saved.contents["data_fingerprint"], self.datamodule.fingerprint
            require(then == now, f"The data has changed: its fingerprint was {then}, and is {now}.\n{START_ANEW}")
        try:
            self.trainer = self.new_trainer()
        except (TypeError, ValueError) as error:
            raise InputError(str(error)) from error

    def new_model(self, spec: Spec) -> Classifier:
        model, start = Classifier(spec, **self.config.model.as_dict()), self.plan.weights
        if start:
            same_classes = start.spec.classes == spec.classes
            print(f"Starting from the weights of {start.path}" + ("" if same_classes else ", with a new head"))
            nets.adopt(model.net, restore_model(start).net.state_dict(), keep_head=same_classes)
        elif model.hparams.pretrained and model.hparams.net.startswith(nets.pretrained.PREFIX):
            weights = nets.pretrained.download(model.hparams.net, len(spec.classes), spec.image_size)
            nets.adopt(model.net, weights, keep_head=False)
        return model

    def new_trainer(self) -> Trainer:
        self.config_init = self.parser.instantiate(self.config)
        options, data = self.config_init.trainer, self.datamodule
        precision = str(options.precision or hardware.best_precision(options.accelerator))
        hardware.use_true_fp32()
        callbacks, plugins = as_list(options.callbacks), as_list(options.plugins)
        if options.enable_progress_bar is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
            callbacks.append(console.Progress())
        keeps_run = self.fitting and not options.fast_dev_run
        if keeps_run:
            settled = flatten({"model": dict(self.model.hparams), "data": dict(data.hparams)})
            self.lifecycle = Lifecycle(self.plan, as_dict(self.parser, self.config) | settled)
            callbacks += self.lifecycle.callbacks
            plugins.append(SafeCheckpointIO(data.spec, self.config.seed_everything, data.fingerprint))
        absent = {f"limit_{split}_batches": 0 for split in ("val", "test") if self.fitting and split not in data.splits}
        return self.instantiate_trainer(
            precision=precision,
            callbacks=callbacks,
            plugins=plugins,
            logger=False if isinstance(options.logger, bool | None) else options.logger,  # a run adds TensorBoard
            enable_checkpointing=keeps_run,
            **absent,
        )


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


@contextlib.contextmanager
def as_command() -> Iterator[None]:
    """Only rank 0 prints, and options that Lightning refuses are bad input."""
    rank = rank_zero_only.rank  # type: ignore[attr-defined]
    try:
        with contextlib.redirect_stdout(io.StringIO() if rank else sys.stdout):
            yield
    except MisconfigurationException as error:
        raise InputError(str(error)) from error
