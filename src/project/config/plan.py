"""What a command will do, settled before any data is loaded: its settings, and the checkpoints that it reads."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from .. import checkpoint, nets, optim
from ..checkpoint import Saved
from ..data.sources import SOURCES
from ..errors import InputError, require
from ..runs.directory import RUNS, Run, find_checkpoint, named
from ..runs.opening import Start
from ..runs.trainer import as_list
from ..spec import Spec
from . import recipes, resuming
from .changes import FIXED_BY_CHECKPOINT
from .parser import Options, check


@dataclass
class Plan:
    options: Options
    config: Namespace
    root: Path  # where runs live
    run: Run | None = None  # to continue in
    saved: Saved | None = None  # to resume from, or to score
    weights: Saved | None = None  # to start from
    spec: Spec | None = None  # to give a new run, in place of the data's own
    remarks: list[str] = field(default_factory=list)  # for the head of config.yaml

    def model_changes(self) -> dict[str, Any]:
        """The model's arguments that a resumed run takes from its settings, and not from its checkpoint."""
        stored = self.saved.model if self.saved else {}
        return {key: value for key, value in self.config.model.items() if key == "compile" or key not in stored}

    def trainer_arguments(self, objects: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """With the callbacks and loggers built, and any `objects` from Python among them."""
        try:
            arguments = dict(vars(self.options.parser.instantiate(self.config).trainer))
        except (TypeError, ValueError) as error:
            raise InputError(str(error)) from error
        callbacks = [*as_list(arguments["callbacks"]), *as_list((objects or {}).get("callbacks"))]
        return arguments | dict(objects or {}) | {"callbacks": callbacks}

    def start(self, settled: dict[str, Any]) -> Start:
        """`settled` has the values that the model and the data chose for what was left unset."""
        settings = self.options.as_dict(self.config) | settled
        may_exist = self.config.ckpt_path == "last"
        return Start(self.root, self.config.name, may_exist, self.run, self.saved, settings, self.remarks)


def for_fit(args: list[str]) -> Plan:
    options = Options("fit", args)
    ref, name, root = options.config.ckpt_path, options.config.name, runs_root(options.config)
    if ref is None or (ref == "last" and name and not named(root, name).config.exists()):
        plan = Plan(options, with_recipe(options), root)
    else:
        origin, saved, in_place = resuming.find(ref, name, root)
        config, remarks = resuming.settings(options, origin, saved)
        plan = Plan(options, config, root, origin if in_place else None, saved, remarks=remarks)
    check(plan.config)
    options.print_if_asked(plan.config)
    if plan.saved is None:
        take_inputs_from_weights(plan)
    return plan


def runs_root(config: Namespace) -> Path:
    return Path(config.trainer.default_root_dir or "").expanduser() / RUNS


def with_recipe(options: Options) -> Namespace:
    """The settings of a new run."""
    recipe = recipes.underneath(options, built_in=options.config.data.source in SOURCES)
    config = options.on_top_of(recipe) if recipe else options.config
    config.model.optimizer = config.model.optimizer or optim.usual_optimizer(recipes.starts_trained(config))
    print(recipes.announcement(recipe, options.configs), file=sys.stderr if options.printing else None)
    return config


def take_inputs_from_weights(plan: Plan) -> None:
    """Take the net from --weights, and the input size and normalisation from whatever was pretrained."""
    config = plan.config
    if config.weights:
        plan.weights = checkpoint.read(find_checkpoint(config.weights, None, plan.root))
        net = plan.weights.model["net"]
        agrees = config.model.net == net or not plan.options.has_flag("model.net")
        require(agrees, f"--weights holds the net {net}, not {config.model.net}.")
        config.weights, config.model.net = str(plan.weights.path.resolve()), net
        spec = nets.find(net).expected(plan.weights.spec)
        inputs: dict[str, Any] = {"image_size": spec.image_size, "mean": list(spec.mean), "std": list(spec.std)}
        inputs["pixel_range"] = spec.pixel_range and list(spec.pixel_range)
    else:
        inputs = nets.find(config.model.net).inputs()
    for name, value in inputs.items():
        if config.data[name] is None:
            config.data[name] = value
    size = config.data.image_size
    if size and (nearest := nets.find(config.model.net).nearest(size)) != size:
        print(f"--data.image_size is rounded from {size} to {nearest}, to suit the net's patches.")
        config.data.image_size = nearest


def for_scoring(command: str, args: list[str]) -> Plan:
    options = Options(command, args)
    config, root = options.config, runs_root(options.config)
    require(config.ckpt_path, "--ckpt_path is required: a checkpoint file, a run folder, best or last.")
    saved = checkpoint.read(find_checkpoint(config.ckpt_path, config.name, root))
    require(
        saved.data or "data.source" in options.given,
        f"{saved.path} was trained with other loaders than ImageData's. Name the images to score with --data.source.",
    )
    stored = {f"data.{key}": value for key, value in saved.data.items()}
    for key in FIXED_BY_CHECKPOINT & stored.keys():
        require(
            key not in options.given or options.given[key] == stored[key],
            f"--{key} can't change after training: the checkpoint has {stored[key]}, not {config[key]}.",
        )
    resuming.take(config, {key: value for key, value in stored.items() if key not in options.given})
    resuming.forget_moved_images(options, config)
    check(config)
    options.print_if_asked(config)
    return Plan(options, config, root, saved=saved)
