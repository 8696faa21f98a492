"""Tables give the run that the same images in class folders give."""

import shutil
from pathlib import Path

import pytest

from project import ImageData
from project.data.sources import listing

from .helpers import checkpoint, make_folder, same_weights

LABELS = ["007", "NA", "crème brûlée"]
ROWS = [(f"pic {label}-{number}", name) for label, name in enumerate(LABELS) for number in range(4)]


@pytest.fixture
def expected():
    """The fingerprint of folders/. The same files lie in set/images/."""
    make_folder(Path("folders"), dict.fromkeys(LABELS, 4))
    Path("set/images").mkdir(parents=True)
    for stem, label in ROWS:
        shutil.copy(Path("folders", label, f"{stem[-1]}.png"), f"set/images/{stem}.png")
    return fingerprint("folders")


def fingerprint(source, **options):
    return ImageData(source, **options).loaded.fingerprint


def table(head, row, rows=ROWS, name="labels.csv", encoding="utf-8", end="\n"):
    lines = [*head.splitlines(), *(row.format(stem=stem, label=label, n=n) for n, (stem, label) in enumerate(rows))]
    Path("set", name).write_bytes("".join(line + end for line in lines).encode(encoding))
    return Path("set", name)


@pytest.mark.parametrize(
    ("head", "row", "options"),
    [
        ("path,label", "images/{stem}.png,{label}", {}),
        ("Label;File Name", "{label};images\\{stem}.png", {"encoding": "cp1252", "end": "\r\n"}),
        ("id\tbreed", "{stem}\t{label}", {"encoding": "utf-16", "name": "labels.tsv"}),
        ("id,breed", '"{stem}","{label}"', {"encoding": "utf-8-sig", "end": "\r"}),
        ("My labels,,\n\n,photo,animal", "{n},{stem}.PNG,{label}", {}),
        ("Labels of May 3, 2026\nwhere | what", " ./images/{stem}.png | {label} \n", {}),
        ("", "images/{stem}.png,{label}", {}),
        ("A title", "images/{stem}.png, {label}\n,", {}),
        ("", 'images/{stem}.png "{label}"', {"name": "list.txt"}),
        ("file,width,class", "C:\\Users\\me\\images\\{stem}.png,32,{label}", {}),
    ],
)
def test_a_table_as_people_save_it(expected, head, row, options):
    assert fingerprint(table(head, row, **options)) == expected


def test_a_table_gives_the_weights_of_class_folders(fit, expected):
    path = table("a,b,c", "{stem},{n},{label}").rename("elsewhere.csv")
    fit("--name", "table", "--data.source", path, "--data.images", "set/images", "--data.label_column", "c")
    fit("--name", "folders", "--data.source", "folders")
    assert same_weights(checkpoint("table")["state_dict"], checkpoint("folders")["state_dict"])


def sizes(source, **options):
    return {name: len(split) for name, split in ImageData(source, val_fraction=0, **options).splits.items()}


def test_splits_by_column_or_by_table(expected):
    parts = [(f"{stem},{['Train', 'train', 'valid', 'test'][n % 4]}", label) for n, (stem, label) in enumerate(ROWS)]
    assert sizes(table("image,split,label", "{stem},{label}", parts)) == {"train": 6, "val": 3, "test": 3}
    table("image,label", "{stem},{label}", ROWS[::2], "train.csv")
    table("label,image", "{label},{stem}", ROWS[1::4], "val.csv")
    table("image", "{stem}", ROWS[3::4], "test.csv")
    assert sizes("set") == {"train": 6, "val": 3}


def test_several_columns_of_labels_ask_for_the_option(fit, expected):
    path = table("file,kind,size", "{stem},{label},small")
    output = fit("--data.source", path, status=2)
    assert "--data.label_column kind\n      3 classes: 007, NA" in output
    assert fingerprint(path, label_column=2) == fingerprint(path, label_column="Kind") == expected
    assert "It has: file, kind, size" in fit("--data.source", path, "--data.label_column", "knd", status=2)
    assert "--data.images" in fit("--data.source", table("a,b", "x{stem},{label}"), status=2)


def test_lists_beside_class_folders_are_a_second_reading_unless_they_agree(fit, expected):
    Path("folders/train.txt").write_text("".join(f"{name}/{stem[-1]}.png,{stem[4]}\n" for stem, name in ROWS), "utf-8")
    assert fingerprint("folders") == expected
    Path("folders/train.txt").write_text("".join(f"{name}/{stem[-1]}.png,{stem[-1]}\n" for stem, name in ROWS), "utf-8")
    output = fit("--data.source", "folders", status=2)
    assert all(option in output for option in ("--data.class_folder top", "--data.label_column 2"))


@pytest.mark.parametrize("head", ["file,label", ""])
def test_bad_rows_are_listed_by_line(fit, expected, head):
    bad = [("gone", "NA"), ("pic 0-0", ""), ("pic 0-1", "NA")]
    path, first = table(head, "images/{stem}.png,{label}", [bad[0], *ROWS, *bad[1:]]), 1 + bool(head)
    output = fit("--data.source", path, status=2)
    assert f"line {first}: there is no file 'images/gone.png'" in output
    assert f"line {first + 13}: images/pic 0-0.png has no label" in output
    assert f"line {first + 14}: images/pic 0-1.png is 'NA' here and '007' on line {first + 2}" in output
    Path("folders/007/1.png").unlink()  # neither of its two labels can be trusted
    assert fingerprint(path, skip_unreadable=True) == fingerprint("folders") != expected


@pytest.mark.parametrize("limit", ["MAX_IMAGES", "MAX_CLASSES"])
def test_limits_are_refused_before_decoding(fit, expected, monkeypatch, limit):
    monkeypatch.setattr(listing, limit, 2)
    output = fit("--data.source", table("file,label", "{stem},{label}"), status=2)
    assert "limit" in output
    assert "Decoding" not in output
