"""From each released checkpoint format to the next. To change the format, raise FORMAT and add a step."""

from collections.abc import Callable
from typing import Any

Contents = dict[str, Any]  # Lightning's dictionary, with the keys that docs/resume.md lists
FORMAT = 3
FORMAT_1_MODEL = {
    "fit_head": False,
    "freeze_mlps": False,
    "layer_decay": 1.0,
    "trained_share": 1.0,
    "train_sizes": None,
}


def migrate(contents: Contents) -> Contents:
    for number in range(contents["format"], FORMAT):
        contents = STEPS[number](contents)
    return contents | {"format": FORMAT}


def from_format_1(contents: Contents) -> Contents:
    """Its spec gets `format` 1, so that it goes on reading files by the rules in format1.py."""
    if "Timer" in contents.get("callbacks", {}) and "EarlyStopping" not in str(list(contents["callbacks"])):
        contents["resume"]["stopped_early_of"] = None  # it only ran out of time
    unset = ["augment", "exclude", "pixel_range", "class_folder", "path_column", "label_column", "images"]
    return {"started_trained": False} | with_defaults(
        contents,
        spec={"as_given": True, "resize": "crop", "format": 1},
        hyper_parameters=FORMAT_1_MODEL,
        datamodule_hyper_parameters={"resize": "crop", "max_batch_size": 250} | dict.fromkeys(unset),
    )


def from_format_2(contents: Contents) -> Contents:
    """Its run flagged unfamiliar images with any net, and goes on doing so when it is resumed."""
    if record := contents.get("seen"):  # it says which images trained and which were scored, and that is the split
        fraction = contents.get("datamodule_hyper_parameters", {}).get("val_fraction")
        record |= {"training": record["trained"], "split_of": [contents.get("data_fingerprint"), fraction, None, None]}
    unset = ["table", "split_column", "multilabel", "label_separator", "folds", "fold", "group_column", "group_pattern"]
    return {"flags_unfamiliar": True} | with_defaults(
        contents,
        spec={"task": "single_label"},
        hyper_parameters={"monitor": None, "monitor_mode": None, "refit_head": False},
        datamodule_hyper_parameters={"find_groups": True, "max_batches": None} | dict.fromkeys(unset),
    )


def with_defaults(contents: Contents, **sections: Contents) -> Contents:
    return contents | {key: defaults | contents.get(key, {}) for key, defaults in sections.items()}


STEPS: dict[int, Callable[[Contents], Contents]] = {1: from_format_1, 2: from_format_2}
