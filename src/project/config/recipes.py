"""From --config words to files, and the recipe that goes underneath them."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from .. import nets
from ..errors import InputError, require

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


def starts_trained(config: Namespace) -> bool:
    return bool(config.weights) or (config.model.pretrained and nets.find(config.model.net).has_weights)


def underneath(options: Any, built_in: bool) -> list[Path]:
    """The recipe, if any, that a new run's Options go on top of. A config that names a net stands alone."""
    layers = zip(options.configs, options.layers, strict=True)
    naming = {path: layer["model.net"] for path, layer in layers if layer.get("model.net")}
    if not starts_trained(options.config):
        if naming or (options.has_flag("model.net") and not built_in):
            return []
        return [known()["default" if built_in else "finetune"]]
    shipped = {path.stem: net for path, net in naming.items() if path in known().values()}
    from_scratch = [name for name, net in shipped.items() if not nets.find(net).has_weights]
    require(
        not from_scratch or from_scratch != list(shipped) or options.has_flag("model.lr"),
        f"The recipe {', '.join(from_scratch)} is for training from scratch, and would wreck pretrained weights. "
        "Leave it out to fine-tune, or choose a rate yourself with --model.lr.",
    )
    says_how = "model.lr" in options.given and "model.optimizer" in options.given
    return [] if shipped or (naming and says_how) else [known()["finetune"]]


def announcement(recipe: list[Path], configs: list[Path]) -> str:
    names = [f"the {path.stem} recipe" if path in known().values() else str(path) for path in [*recipe, *configs]]
    hint = " To train from scratch instead: --model.net fast" if recipe == [known()["finetune"]] else ""
    return f"Using {', then '.join(names) or 'no recipe'}.{hint}"
