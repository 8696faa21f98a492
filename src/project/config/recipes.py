"""From --config words to files, and the recipe that goes underneath them."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from .. import nets
from ..data.sources import SOURCES
from ..errors import InputError, require

if TYPE_CHECKING:
    from .parser import CommandLine

_PACKAGE = Path(__file__).parents[1]
# A wheel has the recipes inside the package. A checkout reads the top-level folder, where users edit them.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"


def known() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}


def find(word: str) -> Path:
    path = known().get(word, Path(word).expanduser())
    require(path.is_file(), f"--config {word} is not a file, nor one of the recipes: {', '.join(known())}.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    require(any(line.partition("#")[0].strip() for line in lines), f"{path} holds no settings.")
    return path


def split(args: Sequence[str]) -> tuple[list[Path], list[str]]:
    """(config files, flags)."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    try:
        found, flags = parser.parse_known_args(args)
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from error
    return [find(word) for word in found.config], flags


def is_fine_tuning(config: Namespace) -> bool:
    return bool(config.weights) or (config.model.pretrained and nets.find(config.model.net).is_pretrained)


def base_recipe(line: "CommandLine") -> list[Path]:
    """The recipe, if any, that a new run's configs and flags go on top of."""
    layers = zip(line.configs, line.layers, strict=True)
    net_of_config = {path: layer["model.net"] for path, layer in layers if layer.get("model.net")}
    if is_fine_tuning(line.config):
        return base_for_fine_tuning(line, net_of_config)
    if net_of_config:  # a config that names a net is a whole recipe
        return []
    if line.config.data.source in SOURCES:
        return [known()["default"]]
    return [] if line.has_flag("model.net") else [known()["finetune"]]


def base_for_fine_tuning(line: "CommandLine", net_of_config: dict[Path, str]) -> list[Path]:
    """finetune, unless one of our recipes was chosen, or a config has a net and the optimizer and lr are given."""
    recipes = {path.stem: nets.find(net) for path, net in net_of_config.items() if path in known().values()}
    if recipes:
        require(
            any(net.is_pretrained for net in recipes.values()) or line.has_flag("model.lr"),
            f"The recipe {', '.join(recipes)} is for training from scratch, and would wreck pretrained weights. "
            "Leave it out to fine-tune, or choose a learning rate yourself with --model.lr.",
        )
        return []
    is_whole_recipe = net_of_config and "model.lr" in line.given and "model.optimizer" in line.given
    return [] if is_whole_recipe else [known()["finetune"]]


def announcement(recipe: list[Path], configs: list[Path]) -> str:
    names = [f"the {path.stem} recipe" if path in known().values() else str(path) for path in [*recipe, *configs]]
    hint = " To train from scratch instead: --model.net fast" if recipe == [known()["finetune"]] else ""
    return f"Using {', then '.join(names) or 'no recipe'}.{hint}"
