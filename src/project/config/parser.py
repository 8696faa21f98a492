"""The options of fit, validate and test: the constructors' arguments, read by Lightning's parser."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import yaml
from jsonargparse import Namespace
from lightning.pytorch import Trainer

from ..checks import ABOVE_ZERO, NOT_NEGATIVE, check_arguments
from ..data.datamodule import ImageData
from ..data.options import SourceOptions
from ..data.sources.names import tidy
from ..errors import PROGRAM, InputError, require, require_known
from ..module import Classifier
from ..storage.run_folder import Settings, flatten
from . import recipes
from .help import Parser

DESCRIPTIONS = {
    "fit": "Train a model, or resume a run. Recipes for --config: {recipes}. The defaults in [brackets] are the "
    "constructors', and a recipe overrides them: without --config, that is default, or finetune for your own data. "
    "--print_config shows what a run would get.",
    "validate": "Score a checkpoint on the validation split.",
    "test": "Score a checkpoint on the test split, or with --data.source on new labelled images.",
}
DEFAULT_SEED = 0
TRAINER_DEFAULTS = {
    "max_epochs": 7,
    "devices": 1,  # these nets are too small to gain from more, unless asked
    "log_every_n_steps": 20,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "use_distributed_sampler": False,  # it pads validation with repeats; ImageData shards its own batches
}


def new_parser(command: str) -> Parser:
    """Our options come before the Trainer's many, in --help and in config.yaml."""
    parser = Parser(
        prog=f"{PROGRAM} {command}",
        usage="%(prog)s [options]",
        description=DESCRIPTIONS[command].format(recipes=", ".join(recipes.known())),
        allow_abbrev=False,
        exit_on_error=False,
    )
    ref, fitting = "A checkpoint file, a run folder, last or best", command == "fit"
    parser.add_argument("-c", "--config", action="config", help="A recipe's name or a YAML file. Several stack.")
    parser.add_argument(
        "--seed_everything", type=int, default=DEFAULT_SEED, help="Decides weights, order and augmentation."
    )
    parser.add_argument("--name", type=str | None, help="The run's folder in lightning_logs/.")
    parser.add_argument("--ckpt_path", type=str | None, help=f"{ref}, to {'resume' if fitting else 'score'}.")
    if fitting:
        parser.add_argument("--weights", type=str | None, help=f"{ref}, whose weights start a new run.")
        parser.add_class_arguments(Classifier, "model", skip={"spec", "weights"}, instantiate=False)
    else:
        add_threshold_option(parser)
    parser.add_class_arguments(ImageData, "data", skip={"seed"}, instantiate=False)
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})
    return parser


def add_threshold_option(parser: argparse.ArgumentParser) -> None:
    meaning = "Predict this class when its probability reaches P, and never otherwise. It may be repeated."
    parser.add_argument("--threshold", action="append", metavar="CLASS=P", help=meaning)


def parse_thresholds(words: Sequence[str] | None) -> dict[str, float]:
    thresholds = {}
    for word in words or ():
        name, _, number = word.rpartition("=")
        try:
            thresholds[tidy(name)] = float(number if name else "")
        except ValueError as error:
            raise InputError(f"--threshold takes CLASS=P, such as cat=0.3, not {word!r}.") from error
    return thresholds


class CommandLine:
    """What a command was given: config files, and then flags, which win wherever they stood."""

    def __init__(self, command: str, args: Sequence[str]) -> None:
        self.parser = new_parser(command)
        if "--trainer.help" in args:
            print(self.parser.format_trainer_help())
            raise SystemExit(0)
        self.configs, flags = recipes.split(args)
        self.printing = [flag for flag in flags if flag.startswith("--print_config")]
        self.flags = [flag for flag in flags if flag not in self.printing]
        self.layers = [self.parse([path], [], defaults=False) for path in self.configs]  # each file alone
        self.given = self.parse(self.configs, self.flags, defaults=False)
        self.config = self.on_top_of([])

    def parse(self, configs: list[Path], flags: list[str], defaults: bool = True) -> Namespace:
        try:
            config = self.parser.parse_args([*(f"--config={path}" for path in configs), *flags], defaults=defaults)
        except argparse.ArgumentError as error:
            raise InputError(f"{configs[0]}: {error}" if len(configs) == 1 and not flags else str(error)) from error
        if defaults:
            refuse_blanks(config, self.parser.get_defaults())
        return config

    def on_top_of(self, recipe: list[Path]) -> Namespace:
        config = self.parse([*recipe, *self.configs], self.flags)
        if self.steps_outrank_epochs():
            config.trainer.max_epochs = -1
        return config

    def steps_outrank_epochs(self) -> bool:
        """Whether max_steps was set later than max_epochs. Then a recipe's epoch count must not cut it short."""
        in_flags = {key: self.has_flag(f"trainer.{key}") for key in ("max_steps", "max_epochs")}
        in_files = [{key: f"trainer.{key}" in layer for key in in_flags} for layer in self.layers]
        last = next((layer for layer in [in_flags, *reversed(in_files)] if any(layer.values())), None)
        return bool(last and not last["max_epochs"] and (self.given.get("trainer.max_steps") or 0) > 0)

    def has_flag(self, key: str) -> bool:
        return any(flag.partition("=")[0] == f"--{key}" for flag in self.flags)

    def print_if_asked(self, config: Namespace) -> None:
        if self.printing:
            self.parser.parse_args(self.printing, namespace=config)  # prints and exits

    def as_dict(self, config: Namespace) -> Settings:
        """The settings that config.yaml holds, as plain values by dotted name."""
        settings = flatten(yaml.safe_load(self.parser.dump(config, skip_unset=False)))
        return {key: value for key, value in settings.items() if key not in ("name", "ckpt_path")}


def refuse_blanks(config: Namespace, defaults: Namespace) -> None:
    """The parser lets null stand for any value, and for a whole section."""
    for key, default in defaults.items():
        section = key.partition(".")[0]
        if default is not None:
            require(key in config, f"A config has `{section}:` with nothing under it. Remove that line.")
            blank = config[key] is None and section != "trainer"  # Lightning checks its own
            require(not blank, f"{key} has no value. Give it one, or leave it out to get {default}.")


def check(config: Namespace) -> None:
    """Refuse bad values before any data is downloaded or decoded."""
    seed = config.seed_everything
    require(0 <= seed < 2**32, f"--seed_everything must be from 0 to 2**32 - 1, not {seed}.")
    for owner in (ImageData, SourceOptions):
        check_arguments(owner, "data", config.data.as_dict())
    if "model" in config:
        check_arguments(Classifier, "model", config.model.as_dict())
    check_trainer_options(config.trainer)


def check_trainer_options(options: Namespace) -> None:
    """Refuse what the Trainer accepts, and then fails on or trains nothing with."""
    counts = ("accumulate_grad_batches", "check_val_every_n_epoch", "limit_train_batches", "num_nodes")
    for name, rule in (dict.fromkeys(counts, ABOVE_ZERO) | {"log_every_n_steps": NOT_NEGATIVE}).items():
        if options[name] is not None:
            rule.apply(f"--trainer.{name}", options[name])
    require(0 not in (options.max_epochs, options.max_steps), "--trainer.max_epochs and max_steps can't be 0.")
    # The "true" half precisions would also make evaluation and the checkpoint's weights half.
    precisions = ("32-true", "bf16-mixed", "16-mixed", "32", "bf16", "16")
    require_known("--trainer.precision", str(options.precision or 32), precisions)
    spawns = any(word in str(options.strategy) for word in ("spawn", "fork", "notebook"))
    require(not spawns, f"--trainer.strategy {options.strategy} can't work in one run folder. Use ddp.")
