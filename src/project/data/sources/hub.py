"""A Hugging Face data set, `hf:OWNER/NAME` or `hf:OWNER/NAME:CONFIG`, as a table for each split."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from ...errors import InputError, import_extra, lines, require, shell_line
from ..cache import writable
from ..options import SourceOptions
from .arrow import as_table
from .finder import Finder
from .listing import require_within_limits
from .names import table_split, tidy
from .table import Table

PREFIX = "hf:"


def read(options: SourceOptions) -> list[Table]:
    """The training table comes first."""
    source, cache = options.source, writable(Path(options.root)) / ".hub-cache"
    is_well_formed = re.fullmatch(rf"{PREFIX}\w[\w.-]*/\w[\w.-]*(:.+)?", source)
    require(is_well_formed, f"{source} is not of the form {PREFIX}OWNER/NAME or {PREFIX}OWNER/NAME:CONFIG.")
    datasets, words = import_extra("datasets", "hub"), source.split(":", 2)[1:]
    # The library has no argument for where the hub's own files go.
    constants = vars(import_extra("huggingface_hub.constants", "hub"))
    usual, constants["HF_HUB_CACHE"] = constants["HF_HUB_CACHE"], str(cache / "downloads")
    try:
        arguments = check_card(words, cache)
        parts = datasets.load_dataset(*words, cache_dir=str(cache), **arguments)
    except Exception as error:  # the hub's client raises many types, with no common base
        raise InputError(f"Could not load {source}: {error}") from error
    finally:
        constants["HF_HUB_CACHE"] = usual
    tables, finder = [], Finder(Path(options.images or cache))
    for split, part in sorted(parts.items(), key=lambda pair: table_split(pair[0]) != "train"):
        chunk = partial(lambda data, column, row: (data.column(column), row), part.data)
        table = as_table(split, part.features.arrow_schema, len(part), part.data.column, chunk, finder)
        table.split = split if table_split(split) or len(parts) > 1 else ""
        if arguments and list(table.columns) == ["image"]:
            paths = (
                PurePosixPath(image["path"].partition("::")[0].removeprefix("zip:"))
                for image in part.data["image"].to_pylist()
            )
            table.columns["label"] = [tidy(path.parent.name) for path in paths]
        tables.append(table)
    return tables


def check_card(words: list[str], cache: Path) -> dict[str, bool]:
    """Refuse what the data set's card rules out, before any download. Returns more arguments for loading it."""
    datasets, configs, builder = import_extra("datasets", "hub"), [], None
    with suppress(Exception):  # loading will say what fails
        configs = datasets.get_dataset_config_names(words[0])
        builder = datasets.load_dataset_builder(*words, cache_dir=str(cache))
    if builder is None:
        hints = lines([shell_line("--data.source", f"{PREFIX}{words[0]}:{config}") for config in configs])
        is_chosen = len(configs) < 2 or words[-1] in configs
        require(is_chosen, f"{words[0]} has several configurations. Choose one with:{hints}")
        return {}
    require_within_limits(sum(split.num_examples or 0 for split in (builder.info.splits or {}).values()))
    if len(configs) > 1:
        print(f"Taking the configuration {builder.config.name}, of: {', '.join(configs)}")
    # The library would label the pictures of a zip by the archive's folder, and not by their own.
    files = [file for split in (builder.config.data_files or {}).values() for file in split]
    return {"drop_labels": True} if builder.name == "imagefolder" and all(f.endswith(".zip") for f in files) else {}
