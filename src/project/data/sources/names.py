"""Splits, columns and folders, as people name them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

FILLER = r"sets?|data|datasets?|images?|imgs?|pics|photos|files|split|folder|list|labels?|annotations?|seg"
SPLITS = {
    "train": r"train|training|trn",
    "val": r"val|valid|validation|validate|validating|dev",
    "test": r"test|tests|testing|holdout",
    "eval": r"eval|evaluation",  # test where there is a val and no test, and otherwise val
}
TRAINVAL = re.compile(r"train[_-]?val(idation|id)?", re.IGNORECASE)
UNLABELLED = {"pred", "predict", "prediction", "predictions", "unlabelled", "unlabeled", "inference"}

# The usual headers, without their spaces and punctuation. A bare "id" is not one: it may count the rows.
FILE_HEADERS = r"(image|img|file|photo|picture)(id|name|file|filename|path|filepath)?s?|(name|path|fname)s?"
LABEL_HEADERS = r"(label|class|category|target|breed|species|diagnosis)(s|es|name|id|idx|index)?"
SPLIT_HEADERS = r"(data)?split|partition|is(train|training|val|valid|validation|test)"
GROUP_WORDS = "group|patient|subject|participant|person|individual|lesion|specimen|slide|study|series|session"
GROUP_WORDS += "|video|clip|sequence|seq|burst|scene"
GROUP_HEADERS = rf"({GROUP_WORDS})((instance)?u?id|no|nr|num|number|name|code|key)?s?|(case|exam|object|track)id"
MASKS = r"\w*(mask|trimap|segmentation|annotation|label)s?(file|name|filename|path)?"  # a column, or a folder
INDEX_HEADERS = r"(unnamed|index|indexlevel|level0)\d*"


def tidy(name: str) -> str:
    """macOS stores "é" as two code points, and other systems as one."""
    return unicodedata.normalize("NFC", name).strip()


def is_called(name: str, pattern: str) -> bool:
    """A number in brackets doesn't count, since it only tells two equal headers apart."""
    return bool(re.fullmatch(pattern, re.sub(r" \(\d+\)$|[\W_]", "", name.lower())))


def words(name: str) -> list[str]:
    """A name's words: those of "TrainSet_2017" are train and set."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(4096)
def hinted_split(name: str) -> str | None:
    """The split that a name mentions, as both "signs_test" and "test tube" do."""
    found = {
        split for word in words(name) for split, form in SPLITS.items() if re.fullmatch(f"({form})({FILLER})?", word)
    }
    return found.pop() if len(found) == 1 else None


@lru_cache(4096)
def plain_split(name: str) -> str | None:
    """The split, if the name says nothing else."""
    telling = [word for word in words(name) if not re.fullmatch(FILLER, word)]
    return hinted_split(name) if len(telling) == 1 else None


def table_split(name: str) -> str | None:
    """The split that a table's name or cell stands for."""
    return hinted_split(TRAINVAL.sub("train", name))


def says_unlabelled(name: str) -> bool:
    return bool(UNLABELLED.intersection(words(name)))


def settle_splits(names: Iterable[str]) -> dict[str, str]:
    """Train, val or test for each name. test_blurred beside test gets none, nor does trainval beside train."""
    found = {name: split for name in dict.fromkeys(names) if (split := table_split(name))}
    splits = set(found.values())
    meanings = {"eval": "test" if "val" in splits and "test" not in splits else "val"}
    scored = [set(words(name)) for name, split in found.items() if split != "train"]
    variants = {name for name in found if any(other < set(words(name)) for other in scored)}
    if any(split == "train" and not TRAINVAL.search(name) for name, split in found.items()):
        variants |= set(filter(TRAINVAL.search, found))
    return {name: meanings.get(split, split) for name, split in found.items() if name not in variants}
