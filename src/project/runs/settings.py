"""From a command line to settings: those of a new run, or those of the run or checkpoint that it names."""

import argparse
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace

from .. import nets
from ..errors import InputError, require
from . import checkpoint, recipes
from .checkpoint import Saved
from .folder import RUNS, Run, all_runs, find_checkpoint, find_run, flatten, named
from .options import FIXED_BY_CHECKPOINT, SETTLED_AT_START, WHERE_AND_HOW

START_ANEW = "To start a new run instead, leave out --ckpt_path (--weights REF starts one from these weights)."


@dataclass
class Plan:
    config: Namespace
    root: Path  # where runs live
    run: Run | None = None  # to continue in
    saved: Saved | None = None  # to resume from, or to score
    weights: Saved | None = None  # to start from


class CommandLine:
    def __init__(self, parser: ArgumentParser, args: list[str], sources: Collection[str]) -> None:
        self.parser, self.sources = parser, sources
        try:
            self.configs, flags = recipes.split(args)
        except argparse.ArgumentError as error:
            raise InputError(str(error)) from error
        self.printing = [flag for flag in flags if flag.startswith("--print_config")]
        self.flags = [flag for flag in flags if flag not in self.printing]
        self.config = self.parse(self.configs, self.flags)
        self.given = self.parse(self.configs, self.flags, defaults=False)
        refuse_blanks(self.config, parser.get_defaults())
        self.root = Path(self.config.trainer.default_root_dir or "").expanduser() / RUNS

    def parse(self, configs: list[Path], flags: list[str], defaults: bool = True) -> Namespace:
        try:
            return self.parser.parse_args([*(f"--config={path}" for path in configs), *flags], defaults=defaults)
        except argparse.ArgumentError as error:
            if len(configs) == 1 and not flags:
                raise InputError(f"{configs[0]}: {error}") from error
            for path in configs:  # the parser doesn't say which file was at fault
                self.parse([path], [])
            raise InputError(str(error)) from error

    def for_fit(self) -> Plan:
        ref, name = self.config.ckpt_path, self.config.name
        if ref is None or (ref == "last" and name and not named(self.root, name).config.exists()):
            plan = self.new_run()
        else:
            plan = self.resumed_run(ref, name)
        if self.printing:
            self.parser.parse_args(self.printing, namespace=plan.config)  # prints and exits
        if plan.saved is None:
            start_from_weights(plan, self.parse([], self.flags, defaults=False))
        return plan

    def new_run(self) -> Plan:
        flags = self.parse([], self.flags, defaults=False)
        configs = recipes.choose(self.configs, self.given, flags, self.sources)
        if configs != self.configs and configs[0].stem == recipes.SAFE_FOR_TRAINED_WEIGHTS:
            hint = "To train from scratch instead: --model.net fast"
            print(f"Using the {configs[0].stem} recipe. {hint}", file=sys.stderr if self.printing else None)
        return Plan(self.parse(configs, self.flags), self.root)

    def resumed_run(self, ref: str, name: str | None) -> Plan:
        origin, path = self.resume_point(ref, name)
        plan = Plan(self.parse([origin.config] if origin else [], []), self.root)
        plan.saved = checkpoint.read(path) if path.exists() else None
        plan.config.name = None if ref == "best" else name
        if origin and path.name == "last.ckpt" and (name is None or same_place(origin, named(self.root, name))):
            plan.run = origin
        before = as_dict(self.parser, plan.config) if origin else {}
        wanted = {key: value for key, value in as_dict(self.parser, self.config).items() if key in self.given}
        if plan.saved:
            require("resume" in plan.saved.contents, f"{path} holds only weights. Start from it with --weights.")
            stored = stored_settings(plan.saved)
            # config.yaml may have been edited, and the checkpoint knows what was really trained.
            self.refuse_changes(stored, before | wanted)
            self.take(plan.config, {key: value for key, value in stored.items() if key not in before})
        self.refuse_changes(before, wanted)
        accepted = WHERE_AND_HOW | {"trainer.max_epochs", "data.source"}
        if origin is None:
            print(f"{path} is outside its run folder, so the Trainer has only its defaults and your options.")
            accepted |= {key for key in wanted if key.startswith("trainer.")}
        self.take(plan.config, {key: self.config[key] for key in wanted if key in accepted})
        if "data.root" not in wanted and not Path(plan.config.data.root).exists():  # it ran on another machine
            plan.config.data.root = self.config.data.root
        return plan

    def resume_point(self, ref: str, name: str | None) -> tuple[Run | None, Path]:
        """The run, if there is one, and its checkpoint, which is missing if it was stopped before any save."""
        if ref == "best" or (ref != "last" and Path(ref).expanduser().is_file()):
            path = find_checkpoint(ref, name, self.root)
            return Run.holding(path), path
        run = find_run(ref, name, self.root)
        path, summary = run.checkpoint("last"), run.summary()
        require(
            path.exists() or (summary.get("epochs", 0) <= 1 and summary.get("status") != "finished"),
            f"{path} is missing. Name another checkpoint to go on from, in a new folder.",
        )
        return run, path

    def for_scoring(self) -> Plan:
        ref = self.config.ckpt_path
        require(ref, "--ckpt_path is required: a checkpoint file, a run folder, best or last.")
        plan = Plan(self.config, self.root, saved=checkpoint.read(find_checkpoint(ref, self.config.name, self.root)))
        assert plan.saved
        stored = {f"data.{key}": value for key, value in plan.saved.data.items()}
        for key in FIXED_BY_CHECKPOINT:
            require(
                key not in self.given or self.given[key] == stored[key],
                f"--{key} can't change after training: the checkpoint has {stored[key]}, not {self.config[key]}.",
            )
        self.take(plan.config, {key: value for key, value in stored.items() if key not in self.given})
        if self.printing:
            self.parser.parse_args(self.printing, namespace=plan.config)
        return plan

    def refuse_changes(self, before: dict[str, Any], wanted: dict[str, Any]) -> None:
        changes = [
            f"\n  --{key}: the run has {before[key]}, not {value}"
            for key, value in wanted.items()
            if key in before and value != before[key] and not self.may_change(key, before[key], value)
        ]
        require(not changes, f"A resumed run keeps its settings.{''.join(changes)}\n{START_ANEW}")

    def may_change(self, key: str, old: Any, new: Any) -> bool:
        if key == "trainer.max_epochs":
            return bool(old and new and 0 < old < new)
        if key == "data.source":  # a folder may move
            return old not in self.sources and new not in self.sources
        if key == "weights":  # only the first start reads them
            return bool(old and new)
        if key == "model.net":  # a recipe's net gave way to that of --weights
            return bool(self.given.get("weights")) and not any(f.startswith("--model.net") for f in self.flags)
        return key in WHERE_AND_HOW or (key in SETTLED_AT_START and new is None)

    def take(self, config: Namespace, values: dict[str, Any]) -> None:
        """Values from a checkpoint go around the parser, which would import any class that they named."""
        for key, value in values.items():
            require(key in config, f"The checkpoint has the setting {key}, which this code doesn't know.")
            config[key] = value


def refuse_blanks(config: Namespace, defaults: Namespace) -> None:
    """The parser lets null stand for any value, and for a whole section."""
    for key, usual in defaults.items():
        section = key.partition(".")[0]
        if usual is not None:
            require(key in config, f"A config has `{section}:` with nothing under it. Remove that line.")
            blank = config[key] is None and section != "trainer"  # Lightning checks its own
            require(not blank, f"{key} has no value. Give it one, or leave it out to get {usual}.")


def start_from_weights(plan: Plan, flags: Namespace) -> None:
    """Take the net from --weights, and the input size and normalisation from whatever was pretrained."""
    config, inputs = plan.config, {}
    if config.weights:
        # Under DDP the newest run may already be this one, so look for the newest that has weights.
        runs = [run.path for run in all_runs(plan.root) if run.checkpoint("last").exists()]
        name = str(runs[-1].relative_to(plan.root)) if runs else None
        plan.weights = checkpoint.read(find_checkpoint(config.weights, name, plan.root))
        spec, net = plan.weights.spec, plan.weights.model["net"]
        require(flags.get("model.net", net) == net, f"--weights holds the net {net}, not {config.model.net}.")
        config.weights, config.model.net = str(plan.weights.path.resolve()), net
        inputs = {"image_size": spec.image_size, "mean": list(spec.mean), "std": list(spec.std)}
    elif config.model.net.startswith(nets.pretrained.PREFIX):
        inputs = nets.pretrained.inputs(config.model.net)
    trained = bool(config.weights or (inputs and config.model.pretrained))
    for key, value in flatten({"data": inputs, "model.freeze_batchnorm": trained}).items():
        if config[key] is None:
            config[key] = value


def same_place(one: Run, other: Run) -> bool:
    return one.path.resolve() == other.path.resolve()


def stored_settings(saved: Saved) -> dict[str, Any]:
    return flatten({"seed_everything": saved.contents["seed"], "model": saved.model, "data": saved.data})


def as_dict(parser: ArgumentParser, config: Namespace) -> dict[str, Any]:
    """The settings that config.yaml holds, as plain values by dotted name."""
    settings = flatten(yaml.safe_load(parser.dump(config, skip_unset=False)))
    return {key: value for key, value in settings.items() if key not in ("name", "ckpt_path")}


def as_yaml(settings: dict[str, Any]) -> str:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return yaml.safe_dump(nested, sort_keys=False)
