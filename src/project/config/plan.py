"""What a command will do, settled before any data is loaded: its settings, and the checkpoints that it reads."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jsonargparse import Namespace
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from .. import nets
from ..checks import Options
from ..data.trained_images import TrainedImages
from ..errors import InputError, require
from ..model import optim
from ..runs.opening import Start
from ..runs.trainer import as_list
from ..spec import Spec
from ..storage import checkpoint
from ..storage.checkpoint import Checkpoint
from ..storage.run_folder import RUNS, Run, Settings, find_checkpoint, named
from . import recipes, resuming
from .changes import FIXED_BY_CHECKPOINT
from .parser import CommandLine, check, parse_thresholds


@dataclass
class Plan:
    line: CommandLine
    config: Namespace
    root: Path  # where runs live
    run: Run | None = None  # the run whose folder a resume continues in
    saved: Checkpoint | None = None  # the checkpoint to resume from, or to score
    weights: Checkpoint | None = None  # the checkpoint of --weights
    spec: Spec | None = None  # if set, a new run takes this in place of its data's own
    split_like: TrainedImages | None = None  # and the split of this record in place of a new one
    remarks: list[str] = field(default_factory=list)  # comments for the top of config.yaml

    def model_changes(self) -> Options:
        """The model's arguments that a resumed run takes from its settings, and not from its checkpoint."""
        stored = self.saved.model if self.saved else {}
        return {key: value for key, value in self.config.model.items() if key == "compile" or key not in stored}

    def trainer_arguments(self, objects: Mapping[str, object] | None = None) -> Options:
        """The Trainer's arguments, with callbacks and loggers built, and any `objects` from Python among them."""
        try:
            arguments = dict(vars(self.line.parser.instantiate(self.config).trainer))
        except (TypeError, ValueError, MisconfigurationException) as error:
            raise InputError(str(error)) from error
        callbacks = [*as_list(arguments["callbacks"]), *as_list((objects or {}).get("callbacks"))]
        return arguments | dict(objects or {}) | {"callbacks": callbacks}

    def start(self, settled: Settings) -> Start:
        """`settled` has the values that the model and the data chose for what was left unset."""
        settings = self.line.as_dict(self.config) | settled
        may_exist = self.config.ckpt_path == "last"
        return Start(self.root, self.config.name, may_exist, self.run, self.saved, settings, self.remarks)


def for_fit(args: list[str]) -> Plan:
    line = CommandLine("fit", args)
    ref, name, root = line.config.ckpt_path, line.config.name, runs_root(line.config)
    if ref is None or (ref == "last" and name and not named(root, name).config.exists()):
        plan = Plan(line, with_recipe(line), root)
    else:
        origin, saved, in_place = resuming.find(ref, name, root)
        config, remarks = resuming.settings(line, origin, saved)
        plan = Plan(line, config, root, origin if in_place else None, saved, remarks=remarks)
    check(plan.config)
    line.print_if_asked(plan.config)
    if plan.saved is None:
        take_inputs_from_weights(plan)
    return plan


def runs_root(config: Namespace) -> Path:
    return Path(config.trainer.default_root_dir or "").expanduser() / RUNS


def with_recipe(line: CommandLine) -> Namespace:
    """The settings of a new run."""
    recipe = recipes.base_recipe(line)
    config = line.on_top_of(recipe) if recipe else line.config
    config.model.optimizer = config.model.optimizer or optim.default_optimizer(recipes.is_fine_tuning(config))
    print(recipes.announcement(recipe, line.configs), file=sys.stderr if line.printing else None)
    return config


def take_inputs_from_weights(plan: Plan) -> None:
    """Take the net from --weights, and the input size and normalisation from whatever was pretrained."""
    config = plan.config
    if config.weights:
        plan.weights = checkpoint.read(find_checkpoint(config.weights, None, plan.root))
        net = plan.weights.model["net"]
        agrees = config.model.net == net or not plan.line.has_flag("model.net")
        require(agrees, f"--weights holds the net {net}, not {config.model.net}.")
        config.weights, config.model.net = str(plan.weights.path.resolve()), net
        spec = nets.find(net).input_spec(plan.weights.spec)
        inputs: Options = {"image_size": spec.image_size, "mean": list(spec.mean), "std": list(spec.std)}
        inputs["pixel_range"] = spec.pixel_range and list(spec.pixel_range)
        for name in ("flip", "resize"):  # these have no unset value
            config.data[name] = config.data[name] if f"data.{name}" in plan.line.given else getattr(spec, name)
    else:
        inputs = nets.find(config.model.net).data_options()
    for name, value in inputs.items():
        if config.data[name] is None:
            config.data[name] = value
    size = config.data.image_size
    if size and (nearest := nets.find(config.model.net).nearest_size(size)) != size:
        print(f"--data.image_size is rounded from {size} to {nearest}, to suit the net's patches.")
        config.data.image_size = nearest


def for_scoring(command: str, args: list[str]) -> Plan:
    line = CommandLine(command, args)
    config, root = line.config, runs_root(line.config)
    require(config.ckpt_path, "--ckpt_path is required: a checkpoint file, a run folder, best or last.")
    saved = checkpoint.read(find_checkpoint(config.ckpt_path, config.name, root))
    require(
        saved.data or "data.source" in line.given,
        f"{saved.path} was trained with other loaders than ImageData's. Name the images to score with --data.source.",
    )
    stored = {f"data.{key}": value for key, value in saved.data_options(line.given.get("data.source")).items()}
    for key in FIXED_BY_CHECKPOINT & stored.keys():
        require(
            key not in line.given or line.given[key] == stored[key],
            f"--{key} can't change after training: the checkpoint has {stored[key]}, not {config[key]}.",
        )
    resuming.assign(config, {key: value for key, value in stored.items() if key not in line.given})
    resuming.forget_moved_images(line, config)
    check(config)
    saved.take_pixel_range(line.given.get("data.pixel_range"))
    saved.take_thresholds(parse_thresholds(config.threshold))
    line.print_if_asked(config)
    return Plan(line, config, root, saved=saved)
