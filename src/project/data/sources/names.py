"""Splits, as people name them."""

import re
from collections.abc import Iterable

FILLER = r"sets?|data|datasets?|images?|imgs?|pics|photos|files|split|folder|list|labels?|annotations?|seg"
SPLITS = {
    "train": r"train|training|trn",
    "val": r"val|valid|validation|validate|validating|dev",
    "test": r"test|tests|testing|holdout",
    "eval": r"eval|evaluation",  # test where there is a val and no test, and otherwise val
}
UNLABELLED = {"pred", "predict", "prediction", "predictions", "unlabelled", "unlabeled", "inference"}


def words(name: str) -> list[str]:
    """A name's words: those of "TrainSet_2017" are train and set."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def hinted_split(name: str) -> str | None:
    """The split that a name mentions, as both "signs_test" and "test tube" do."""
    found = {
        split for word in words(name) for split, form in SPLITS.items() if re.fullmatch(f"({form})({FILLER})?", word)
    }
    return found.pop() if len(found) == 1 else None


def plain_split(name: str) -> str | None:
    """The split, if the name says nothing else."""
    telling = [word for word in words(name) if not re.fullmatch(FILLER, word)]
    return hinted_split(name) if len(telling) == 1 else None


def says_unlabelled(name: str) -> bool:
    return bool(UNLABELLED.intersection(words(name)))


def settle_eval(splits: Iterable[str]) -> list[str]:
    splits = list(splits)
    meaning = "test" if "val" in splits and "test" not in splits else "val"
    return [meaning if split == "eval" else split for split in splits]
