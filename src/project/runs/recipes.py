"""From --config words to files, and the recipe that a command gets when it names none."""

import argparse
from collections.abc import Collection
from pathlib import Path

from jsonargparse import Namespace

from ..errors import InputError, require
from ..nets.pretrained import PREFIX

_PACKAGE = Path(__file__).parents[1]
# A wheel has the recipes inside the package. A checkout reads the top-level folder, where users edit them.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
SAFE_FOR_TRAINED_WEIGHTS = "finetune"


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


def split(args: list[str]) -> tuple[list[Path], list[str]]:
    """(config files, flags). They are parsed in this order, so flags win wherever they stand."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    found, flags = parser.parse_known_args(args)
    return [find(word) for word in found.config], flags


def choose(configs: list[Path], given: Namespace, flags: Namespace, sources: Collection[str]) -> list[Path]:
    """The config files of a new run. `given` is what they and the flags set; `flags`, the flags alone."""
    net = given.get("model.net")
    from_timm = bool(net) and net.startswith(PREFIX) and given.get("model.pretrained", True)
    if not (from_timm or given.get("weights")):
        photos = "data.source" in given and given["data.source"] not in sources
        if photos:
            return configs if configs or net else _finetune([])
        return configs or [known()["default"]]
    stems = [path.stem for path in configs if path in known().values()]
    if SAFE_FOR_TRAINED_WEIGHTS in stems or ("model.lr" in flags and stems):
        return configs
    require(
        not stems,
        f"The recipe {', '.join(stems)} is for training from scratch, and would wreck pretrained weights. "
        "Leave it out to fine-tune, or choose a rate yourself with --model.lr.",
    )
    complete = configs and "model.lr" in given and "model.optimizer" in given
    return configs if complete else _finetune(configs)


def _finetune(configs: list[Path]) -> list[Path]:
    return [known()[SAFE_FOR_TRAINED_WEIGHTS], *configs]
