"""A source is read rightly, or the command asks. No hint leads to a wrong task."""

import json
import os
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from project import ImageData
from project.data.sources import finder

from .helpers import SEED, checkpoint, make_pets, summary, understood, write_table

CHECK = ["--trainer.fast_dev_run", "true"]
SPLITS = ["train"] * 8 + ["val"] * 2 + ["test"] * 2


def in_split(rows, split="train"):
    return {Path(name).name: (label, split) for name, label, *_ in rows}


def refusal(source, **options):
    with pytest.raises(ValueError, match=r".") as caught:
        understood(source, **options)
    return str(caught.value)


def hints(message):
    """The options of each reading that a message shows."""
    found = [shlex.split(line, posix=os.name != "nt") for line in re.findall(r"^  (--data\..*)", message, re.MULTILINE)]
    found = [[json.loads(word) if word.startswith("[") else word for word in words] for words in found]
    return [{key[7:]: value for key, value in zip(words[::2], words[1::2], strict=True)} for words in found]


@pytest.fixture
def pets():
    return make_pets("set/images")


def with_columns(rows, *columns):
    return [(*row, *cells) for row, *cells in zip(rows, *columns, strict=True)]


@pytest.mark.parametrize("seed", range(60))
def test_extra_columns_in_any_order_give_the_right_rows_or_a_question(seed):
    chance = random.Random(f"{SEED} {seed}")
    rows = make_pets("set/images", 24, name="{}.png")
    chance.shuffle(rows)
    splits = ["train"] * 16 + ["val", "test"] * 4 if chance.random() < 0.5 else ["train"] * 24
    written = chance.choice([lambda name: name, lambda name: name[:-4], lambda name: f"images/{name}"])
    columns = [
        (chance.choice(["file", "image_id", "path", "scan", "id"]), [written(name) for name, _ in rows]),
        (chance.choice(["label", "Class", "animal", "y"]), [label for _, label in rows]),
        *[(chance.choice(["split", "type", "part", "Set"]), splits)] * ("val" in splits),
    ]
    extras = {
        "": range(24),
        "row": range(24),
        "x": [chance.randrange(3) for _ in rows],
        "spacing": [round(chance.random(), 3) for _ in rows],
        "camera": [{"cat": "north", "dog": "south"}[label] for _, label in rows],
        "blurred": [chance.randrange(2) for _ in rows],
        "checked": [chance.randrange(2) for _ in rows],
        "note": [""] * 24,
        "url": [f"https://example.org/{chance.random()}.png" for _ in rows],
    }
    columns += chance.sample(sorted(extras.items()), chance.randrange(4))
    chance.shuffle(columns)
    header = ",".join(title for title, _ in columns) if chance.random() < 0.8 else ""
    path = write_table("set/a.csv", header, zip(*(cells for _, cells in columns), strict=True), chance.choice(",;\t"))
    truth = {name: (label, split) for (name, label), split in zip(rows, splits, strict=True)}
    try:
        assert understood(chance.choice([path, "set"])) == truth
    except ValueError as question:
        readings = [ImageData(path, **options) for options in hints(str(question))]
        assert truth in [understood(**data.hparams) for data in readings if data.spec.task == "single_label"]


def test_row_numbers_are_not_files_even_where_the_real_names_are_missing():
    rows = make_pets("set/images", name="{}.png")[::-1]
    numbered = [(number, *row) for number, row in enumerate(rows)]
    assert understood(write_table("set/a.csv", "id,file,label", numbered)) == in_split(rows)
    assert [one["path_column"] for one in hints(refusal(write_table("set/a.csv", "id,scan,label", numbered)))] == [
        "scan"
    ]
    elsewhere = [(number, f"x{name}", label) for number, (name, label) in enumerate(rows)]
    assert "the column file are not in" in refusal(write_table("set/a.csv", "id,file,label", elsewhere))


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("file,animal,y", [[10, 20, 30] * 4], "--data.label_column animal\n      2 classes: cat, dog"),
        ("file,camera,label", [[""] * 12], "is empty"),
        ("file,camera,label", [[n / 7 for n in range(12)]], "not classes"),
        ("file,label,label", [["a", "b", "b"] * 4], "--data.label_column 'label (3)'"),
        ("file,label,set", [["", *SPLITS[1:]]], "line 2: '' is not train, val or test"),
        ("file,label,kind", [[*SPLITS[:-1], "extra"]], "line 13: 'extra' is not"),
        ("file,label,role", [["train"] * 8 + ["unseen"] * 4], "line 10: 'unseen' is not"),
        ("file,label,partition", [[0, 1, 2] * 4], "--data.split_column none"),
        ("file,label,note", [["ok"] * 3 + ['"dark'] + ["ok"] * 8], "line 5: a quotation mark"),
        ("file,label,note", [["ok", '"dark', "ok", 'of 5"'] + ["ok"] * 8], "line 3: a quotation mark"),
        ("file,label", [[""] * 11 + ["owl"]], "line 13: it has 3 cells for 2 columns"),
        ("file,breed2,label", [["a;b", "a", "b;c"] * 4], "--data.multilabel false"),
        ("file,breed2,label", [["a b", "a", "b c", "c", "a b c", "b"] * 2], "list of tags"),
    ],
)
def test_what_may_be_misunderstood_is_refused_before_decoding_even_when_skipping(pets, header, columns, message):
    path = write_table("set/a.csv", header, with_columns(pets, *columns))
    assert message in refusal(path, skip_unreadable=True)
    assert not Path("data").exists()


def test_a_data_frames_own_header_and_index_are_no_data():
    rows = make_pets("set/images", name="{}.png")
    for header, written in [(",0,1", [(11 - n, *row) for n, row in enumerate(rows)]), ("0,1", rows[1:])]:
        assert understood(write_table("set/a.csv", header, written)) == in_split(row[-2:] for row in written)
    shuffled = [((5 * number + 1) % 12, number, label) for number, (_, label) in enumerate(rows)]
    assert understood(write_table("set/a.csv", "index,id,label", shuffled)) == in_split(rows)


def test_lists_without_labels_are_never_dropped_for_a_table_without_splits(pets):
    write_table("set/labels.csv", "file,label", pets)
    write_table("set/train.txt", "", [row[:1] for row in pets[:8]])
    write_table("set/test.txt", "", [row[:1] for row in pets[8:]])
    assert (hints(refusal("set")), "path,label,split" in refusal("set")) == ([], True)


def test_a_numbered_list_of_files_has_no_classes(pets):
    assert "not classes" in refusal(write_table("set/a.txt", "", enumerate(name for name, _ in pets), " "))


def test_names_that_share_words_or_are_declared_one_label_are_classes(pets):
    def classes(labels, **options):
        rows = [(name, label) for (name, _), label in zip(pets, labels * 4, strict=True)]
        return ImageData(write_table("set/a.csv", "file,label", rows), **options).spec.classes

    assert classes(["green", "green tea", "tea"]) == ("green", "green tea", "tea")
    assert classes(["a|b", "a|c", "d"], multilabel=False) == ("a|b", "a|c", "d")
    assert classes(["bus", "test tube", "train"]) == ("bus", "test tube", "train")


@pytest.mark.parametrize(
    ("header", "cells", "splits"),
    [
        ("type", SPLITS, SPLITS),
        ("category", SPLITS, SPLITS),
        ("Usage", ["Training"] * 8 + ["PublicTest", "PrivateTest"] * 2, ["train"] * 8 + ["test"] * 4),
        ("is_valid", [False] * 8 + [True] * 4, ["train"] * 8 + ["val"] * 4),
        ("test", [False] * 8 + [True] * 4, ["train"] * 8 + ["test"] * 4),
        ("is_train", [1] * 8 + [0] * 4, ["train"] * 8 + ["test"] * 4),
        ("set", ["trainval"] * 8 + ["test"] * 2 + ["test_blurred"] * 2, ["train"] * 8 + ["test"] * 2),
        ("status", ["valid", "invalid"] * 6, ["train"] * 12),
    ],
)
def test_a_column_of_splits_under_any_header(pets, header, cells, splits):
    path = write_table("set/a.csv", f"file,label,{header}", with_columns(pets, cells))
    assert understood(path) == {name: (label, split) for (name, label), split in zip(pets, splits, strict=False)}
    assert understood(path, split_column="none", label_column="label") == in_split(pets)


def one_hot(rows):
    return [(name, int(label == "cat"), int(label == "dog")) for name, label in rows]


def test_one_hot_columns(fit, pets):
    assert understood(write_table("set/a.csv", "file,cat,dog", one_hot(pets))) == in_split(pets)
    path = write_table("set/a.csv", "file,cat,dog,age", with_columns(one_hot(pets), [3, 4, 5] * 4))
    assert hints(refusal(path))[0] == {"label_column": ["cat", "dog"]}
    fit("--data.source", path, "--data.label_column", '["cat", "dog"]')
    assert checkpoint("version_0")["spec"]["classes"] == ("cat", "dog")
    for cells, message in [((1, 1), "2 ones"), ((0, 0), "0 ones"), ((-1, 1), "'-1' under cat")]:
        path = write_table("set/a.csv", "file,cat,dog", [*one_hot(pets[:-1]), (pets[-1][0], *cells)])
        assert re.search(f"line 13: .*{message}", refusal(path, multilabel=False))


@pytest.mark.parametrize(
    "form", ["metadata.csv", "metadata.jsonl", "_classes.csv", "prefix", "trainval", "bare", "ids"]
)
def test_the_usual_forms_of_splits(form):
    expected = {}
    for split, first in [("train", 0), ("test", 12)]:
        folder = f"set/{split}" if "." in form else "set/images"
        rows = make_pets(folder, first=first)
        expected |= in_split(rows, split)
        if form == "metadata.csv":
            write_table(f"{folder}/{form}", "file_name,label", rows)
        elif form == "metadata.jsonl":
            lines = [json.dumps({"file_name": name, "label": label}) for name, label in rows]
            Path(folder, form).write_text("\n".join(lines))
        elif form == "_classes.csv":
            write_table(f"{folder}/{form}", "filename, cat, dog", one_hot(rows), ", ")
        elif form == "prefix":
            write_table(f"set/pets_{split}.csv", "file,label", rows)
        elif form == "trainval":
            write_table(f"set/annotations/{split.replace('train', form)}.txt", "", rows, " ")
        else:
            for name, label in rows:
                os.renames(f"{folder}/{name}", f"{folder}/{label}/{name}")
            names = [[f"{label}/{name[:-4]}" if form == "bare" else name[:-4]] for name, label in rows]
            write_table(f"set/meta/{split}.txt", "", names)
    assert understood("set") == expected


def test_splits_that_reuse_names_never_borrow_each_others_files():
    for split in ("train", "test"):
        write_table(f"set/{split}.csv", "file,label", make_pets(f"set/{split}"))
    assert {name: len(split) for name, split in ImageData("set").loaded.source.splits.items()} == {
        "train": 12,
        "test": 12,
    }
    Path("set/test/p3.png").unlink()
    assert "there is no file 'p3.png'" in refusal("set")


def test_several_sets_of_lists_ask_for_the_table(pets):
    for number, order in [(1, pets), (2, pets[::-1])]:
        write_table(f"set/lists/train{number}.txt", "", order[:8], " ")
        write_table(f"set/lists/test{number}.txt", "", order[8:], " ")
    assert [options["table"] for options in hints(refusal("set"))] == ["lists/train1.txt", "lists/train2.txt"]
    assert understood("set", table="lists/train2.txt") == in_split(pets[4:]) | in_split(pets[:4], "test")


def test_a_table_of_any_name_is_read_asked_about_or_named(fit):
    rows = make_pets("set/part_1", 6) + make_pets("set/part_2", 6, first=6)
    Path("set/lesions.xlsx").write_bytes(b"PK")
    assert re.search("may hold labels or splits: .*lesions.xlsx", fit("--data.source", "set", *CHECK))
    write_table("set/lesions.csv", "image_id,dx", rows)
    assert [understood("set", **options) for options in hints(refusal("set"))] == [in_split(rows)]
    write_table("set/lesions.csv", "image_id,dx", [*rows[:-1], ("p11.png", "cat", "dog")])
    assert "line 13" in refusal("set")


def test_notes_that_happen_to_name_a_picture_are_no_table():
    rows = make_pets("set/cat", 24, name="{}.png") + make_pets("set/dog", 24, name="{}.png")
    Path("set/README.txt").write_text("Version 2 of the set.\nSee cat/1.png for an example, or 3 more\n")
    write_table("set/classes.csv", "id,name", enumerate(["cat", "dog"]))
    data = ImageData("set", val_fraction=0)
    assert (data.spec.classes, len(data.splits["train"])) == (("cat", "dog"), len(rows))
    assert re.search("may hold labels or splits: .*README.txt, .*classes.csv", data.loaded.describe())


@pytest.mark.parametrize(("masks", "end"), [("annotations/trimaps", -4), ("annotations", None)])
def test_a_list_beside_masks_asks_for_the_images_and_never_offers_the_masks(pets, masks, end):
    make_pets(f"set/{masks}")
    path = write_table("set/annotations/list.txt", "", [(name[:end], label) for name, label in pets], " ")
    for source in (path, "set"):
        assert [Path(options["images"]).name for options in hints(refusal(source))] == ["images"]
    assert Path(ImageData(path, images="set/images").splits["train"].items[0]).parent.name == "images"
    Path(path).unlink()
    assert "not classes" in refusal("set")


def test_loose_splits_get_no_hint_that_makes_them_classes():
    make_pets("set/train"), make_pets("set/test")
    message = refusal("set")
    assert "class_folder" not in message
    assert "path,label,split" in message


def test_skipping_never_drops_a_class_or_most_of_a_table(pets):
    owls = [("gone1.png", "owl"), ("gone2.png", "owl")]
    for rows, message in [
        ([*owls, *pets], "no train picture of the class owl"),
        ([*pets, *((f"x{number}.png", "cat") for number in range(13))], "13 of 25 files are missing"),
        ([*pets, *((name, "owl") for name, _ in pets[:4])], "4 files have several labels"),
    ]:
        assert message in refusal(write_table("set/a.csv", "", rows), skip_unreadable=True)
    for name, _ in owls:
        Path("set/images", name).write_text("damaged")
    assert "class owl" in refusal(write_table("set/a.csv", "", [*owls, *pets]), skip_unreadable=True)


def test_a_run_prints_stores_and_keeps_its_reading(fit, run, pets):
    write_table("set/a.csv", "scan,animal,kind,", with_columns(pets, SPLITS, [""] * 12))
    output = fit("--data.source", "set")
    assert re.search(
        r"a\.csv\n.*images\n.*scan for files; animal for labels; kind for splits\n +unused +Unnamed: 3", output
    )
    reading = summary("version_0")["reading"]
    assert [reading[f"{role}_column"] for role in ("path", "label", "split")] == ["scan", "animal", "kind"]
    assert reading["rows"][0] == [str(Path("set/images/p0.png").resolve()), "cat", "train"]
    assert "p0.png" not in str(checkpoint("version_0")["reading"])
    swapped = [{"cat": "dog", "dog": "cat"}[label] for _, label in pets]
    write_table("set/a.csv", "scan,animal,kind,label", with_columns(pets, SPLITS, swapped))
    write_table("set/b.csv", "file,label", pets[::3])
    run("fit", "--ckpt_path", "last", "--trainer.max_epochs", 3)
    assert "animal for labels" in run("test", "--ckpt_path", "best")
    assert summary("version_0")["reading"] == reading | {"unused_columns": ["label"]}


def test_a_format_2_run_takes_the_reading_of_its_fingerprint_or_says_why_it_can_not_resume(fit, run, pets):
    def as_format_2():
        saved = checkpoint("version_0")
        del saved["reading"]
        saved["datamodule_hyper_parameters"] |= {"label_column": None, "split_column": None}
        saved["format"] = saved["spec"]["format"] = 2
        torch.save(saved, "old.ckpt")
        return ["fit", "--ckpt_path", "old.ckpt", "--trainer.max_epochs", 3]

    rows = with_columns(pets, ["cat", "cat", "dog"] * 4)
    fit("--data.source", write_table("set/a.csv", "file,first,y", rows), "--data.label_column", "y")
    assert "y for labels" in run(*as_format_2())
    write_table("set/a.csv", "file,first,y,type", with_columns(rows, SPLITS))  # format 2 passed this column over
    assert "misread them, so it can't resume" in run(*as_format_2(), status=2)
    assert run("predict", "--ckpt_path", "old.ckpt", "set/images").count("%") == 12


def test_a_new_table_gets_its_own_images_and_columns(fit, run):
    write_table("a.csv", "file,animal,age", with_columns(make_pets("old"), [1, 2, 3] * 4))
    fit("--data.source", "a.csv", "--data.images", "old", "--data.label_column", "animal")
    new = write_table("new/b.csv", "file,label", make_pets("new/photos"))
    assert re.search(r"images .*photos\n(.|\n)* 12 test", run("test", "--ckpt_path", "best", "--data.source", new))
    Path("fixed").mkdir()
    assert re.search(
        r"images .*old\n", run("validate", "--ckpt_path", "best", "--data.source", shutil.copy("a.csv", "fixed"))
    )
    more = write_table("fixed/more.csv", "file,label", make_pets("old", first=12))
    assert "12 test" in run("test", "--ckpt_path", "best", "--data.source", more)
    lost = write_table("fixed/lost.csv", "file,label", [(name, "cat") for name, _ in make_pets("elsewhere")])
    assert "--data.images" in run("test", "--ckpt_path", "best", "--data.source", lost, status=2)


def test_files_of_one_name_take_linear_work(monkeypatch):
    rows, key, calls = make_pets("set/scans", 200, name="case{}/image.png"), finder._key, []
    monkeypatch.setattr(finder, "_key", lambda path: calls.append(path) or key(path))
    data = ImageData(write_table("set/a.csv", "image,label", rows), val_fraction=0)
    assert len(data.splits["train"]) == 200
    assert len(calls) < 20 * 200
