"""Several labels for an image: reading them, splitting them, and every command."""

import json
import re
import shlex
import signal
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from project import Classifier, ImageData, Spec, load
from project.data.sources import decoding
from project.errors import InputError

from .helpers import (
    LOGS,
    SEED,
    SMALL,
    TAGS,
    TINY,
    assert_same_run,
    checkpoint,
    curves,
    finish,
    make_clips,
    make_pets,
    make_tagged,
    read_csv,
    rows,
    same_weights,
    start,
    stock,
    summary,
    write_flags,
    write_table,
)


@pytest.fixture
def tagged():
    return make_tagged("set")


@pytest.fixture
def fit(fit, tagged):
    return lambda *args, **options: fit("--data.source", write_flags("set/flags.csv", tagged), *args, **options)


def cells(tagged, write):
    return write_table("set/a.csv", "file,tags,split", [(file, write(tags), split) for file, tags, split in tagged])


def quoted(text):
    return '"' + str(text).replace('"', '""') + '"'


def row_for_each(tagged):
    rows = [(file, tag, split) for file, tags, split in tagged for tag in tags or [""]]
    return write_table("set/a.csv", "file,tag,split", sorted(rows, key=lambda row: row[1]))


def json_lines(tagged):
    lines = [json.dumps({"file": file, "tags": tags, "split": split}) for file, tags, split in tagged]
    Path("set/a.jsonl").write_text("\n".join(lines))
    return "set/a.jsonl"


def hub_lists(tagged):
    datasets, names = pytest.importorskip("datasets"), TAGS[::-1]
    features = datasets.Features(image=datasets.Image(), things=datasets.Sequence(datasets.ClassLabel(names=names)))
    for name in ("train", "test"):
        own = [(Path("set", file).read_bytes(), tags) for file, tags, split in tagged if split == name]
        columns = {"image": [row[0] for row in own], "things": [list(map(names.index, row[1])) for row in own]}
        datasets.Dataset.from_dict(columns, features).to_parquet(f"copy/{name}.parquet")
    return "copy"


FORMS = {
    "semicolons": (lambda tagged: cells(tagged, lambda tags: "; ".join(tags[::-1])), "--data.label_separator", ";"),
    "spaces": (lambda tagged: cells(tagged, " ".join), "--data.label_separator", " "),
    "bars": (lambda tagged: cells(tagged, "|".join), "--data.label_separator", "|"),
    "commas": (lambda tagged: cells(tagged, lambda tags: quoted(",".join(tags))), "--data.label_separator", ","),
    "JSON": (lambda tagged: cells(tagged, lambda tags: quoted(json.dumps(tags))),),
    "Python": (lambda tagged: cells(tagged, quoted),),
    "NumPy": (lambda tagged: cells(tagged, lambda tags: quoted(np.array(tags))),),
    "rows": (row_for_each, "--data.multilabel", "true"),
    "JSON Lines": (json_lines,),
    "hub": (hub_lists,),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_weights_and_can_be_scored_again(fit, run, tagged, form):
    write, *options = FORMS[form]
    fit("--name", "flags", "--trainer.max_epochs", 1)
    fit("--name", "other", "--trainer.max_epochs", 1, "--data.source", write(tagged), *options)
    assert same_weights(checkpoint("flags")["state_dict"], checkpoint("other")["state_dict"])
    assert f"mAP {summary('flags')['test_map']:.2%}" in run("test", "--ckpt_path", "other")
    assert "nothing to train" in run("fit", "--ckpt_path", "other")


def test_each_hint_leads_to_the_reading_that_it_shows(fit, tagged):
    table = cells(tagged, ";".join)
    question = fit("--data.source", table, status=2)
    hint = re.search(r"(--data.*)\n +3 tags: blue, green, red", question)[1]
    assert "20 test; 3 tags" in fit("--data.source", table, *shlex.split(hint))
    assert "--data.label_separator" in fit("--data.source", table, "--data.multilabel", "true", status=2)
    assert "--data.multilabel true" in fit("--data.source", row_for_each(tagged), status=2)


def test_only_columns_with_other_than_one_1_are_tags():
    files = [file for file, _ in make_pets("pets")]

    def task(header, *columns, **options):
        spec = ImageData(write_table("pets/a.csv", header, zip(files, *columns, strict=True)), **options).spec
        return spec.task, spec.classes

    assert task("file,a,b", [0, 1] * 6, [1, 0] * 6) == ("single_label", ("a", "b"))
    assert task("file,a,b", [0, 1] * 6, [1, 0] * 6, multilabel=True) == ("multi_label", ("a", "b"))
    assert task("file,person,train", [0, 1] * 6, [0, 0, 1] * 4) == ("multi_label", ("person", "train"))
    assert task("file,a,b,c", *[[0, 1] * 6] * 3, label_column=["c", "a"]) == ("multi_label", ("a", "c"))
    assert task("file,cracked", [0, 1] * 6) == ("single_label", ("0", "1"))
    assert task("file,label,blurred", [0, 1] * 6, [0, 0, 1] * 4) == ("single_label", ("0", "1"))


@pytest.mark.parametrize(
    ("header", "usual", "odd", "options", "message"),
    [
        ("file,a,b", ["1,1", "0,1"], "1,-1", {}, "line 13: it has '-1' under b"),
        ("file,a,b", ["1,1", "0,1"], "n/a,1", {}, "line 13: it has 'n/a' under a"),
        ("file,a,b", ["1,1", "0,1"], ",1", {}, "line 13: it has '' under a"),
        ("file,a,b", ["1,1", "0,1"], ",", {"skip_unreadable": False}, "line 13: p11.png has no label"),
        ("file,a,b", ["1,0", "0,1"], "1,1", {"multilabel": False}, "line 13: the columns a, b have 2 ones"),
        ("file,a,b,test", ["1,0,0", "0,1,0"], "0,1,1", {}, "may be a split or a tag"),
        ("file,a,b,train", ["1,0,1", "0,1,1"], "0,1,0", {}, "--data.split_column train"),
        ("file,tags", ["['a']", "['b']"], "['a'", {}, "line 13: .* is not a list of tags"),
        ("file,tags", ['"[0, 1]"', '"[1, 1]"'], '"[0, 0]"', {}, "lists of 0 and 1"),
        ("file,tags", ["a;b", "a"], "b", {"label_separator": ";", "multilabel": False}, "multilabel is false"),
    ],
)
def test_doubtful_tags_are_refused(header, usual, odd, options, message):
    lines = zip((file for file, _ in make_pets("pets")), [*(usual * 6)[:-1], odd], strict=True)
    with pytest.raises(InputError, match=message):
        ImageData(write_table("pets/a.csv", header, lines), **{"skip_unreadable": True} | options).load()


def test_what_tags_cannot_do_is_refused(fit, run, photos, monkeypatch):
    assert "has no table" in fit("--data.source", photos, "--data.multilabel", "true", status=2)
    fit()
    assert "Tags come from a table" in run("test", "--ckpt_path", "best", "--data.source", photos, status=2)
    monkeypatch.setattr(decoding, "MAX_TAG_CELLS", 100)
    assert "the limit is 100" in fit(status=2)


def test_a_test_split_with_no_tags_at_all_is_unlabelled(fit, tagged):
    table = cells([(file, tags * (split == "train"), split) for file, tags, split in tagged], ";".join)
    assert "Left out 20 row(s) of the split test" in fit("--data.source", table, "--data.label_separator", ";")
    assert "test_loss" not in summary("version_0")


def average_precision(scores, truth):
    return statistics.fmean(truth[scores >= score].mean() for score in scores[truth])


def test_map_and_f1_are_those_of_predicts_answers_without_the_tags_that_a_split_lacks(fit, tagged):
    tagged[:] = [
        (file, [tag for tag in tags if split == "train" or tag != "red"], split) for file, tags, split in tagged
    ]
    assert "Tags with no test image: red" in fit("--model.lr", 0.001, "--model.tta", "true")
    test = [(Path("set", file), tags) for file, tags, split in tagged if split == "test"]
    answers, precisions, f1 = load("best").predict([file for file, _ in test]), [], []
    for tag in ("blue", "green"):
        truth, scores = np.array([tag in tags for _, tags in test]), np.array([a.probabilities[tag] for a in answers])
        assert [tag in answer.labels for answer in answers] == list(scores >= 0.5)
        precisions.append(average_precision(scores, truth))
        f1.append(2 * (truth & (scores >= 0.5)).sum() / (truth.sum() + (scores >= 0.5).sum()))
    results = summary("version_0")
    assert (results["test_map"], results["test_f1"]) == pytest.approx((np.mean(precisions), np.mean(f1)), abs=1e-5)
    assert results["val_map"] == pytest.approx(max(float(row["val_map"]) for row in rows("version_0")))
    assert {"train/by_epoch/mAP", "val/by_epoch/mAP"} <= curves("version_0").keys()
    assert (LOGS / "version_0/report/map.png").exists()


def test_it_learns_and_predict_gives_every_tag(fit, run, tagged):
    fit("--trainer.max_epochs", 8, "--data.val_fraction", 0.25)
    assert summary("version_0")["test_map"] > 0.95
    for _ in range(2):
        run("predict", "--ckpt_path", "best", "set", "--output", "out.csv")
    found = {Path(row["path"]).name: sorted(json.loads(row["labels"])) for row in read_csv("out.csv")}
    assert statistics.fmean(found[file] == sorted(tags) for file, tags, _ in tagged) > 0.8
    assert ": no tag" in run("predict", "--ckpt_path", "best", "set", "--heatmaps", "maps")


@pytest.mark.parametrize("options", [["--data.augment", "mixup,cutmix"], ["--model.balance_classes", "true"]])
def test_a_resumed_run_is_exact(fit, monkeypatch, options):
    fit("--name", "plain"), fit("--name", "whole", *options)
    assert not same_weights(checkpoint("plain")["state_dict"], checkpoint("whole")["state_dict"])
    step = Classifier.training_step

    def stopping(self, batch, batch_idx):
        if batch_idx == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(self, batch, batch_idx)

    monkeypatch.setattr(Classifier, "training_step", stopping)
    for status in (143, 143, 0):
        fit("--name", "stopped", "--ckpt_path", "last", *options, status=status)
    assert_same_run("whole", "stopped")


def test_balancing_gives_a_tags_positives_and_negatives_equal_weight(tagged):
    data = ImageData(write_flags("set/a.csv", tagged))
    targets = data.splits["train"].targets()
    weights = Classifier(data.spec, net="fast-small").task.image_weights(targets, data.loaded.class_weights())
    for side in (targets, 1 - targets):
        assert (weights * side).mean(dim=0).tolist() == pytest.approx([0.5] * 3)


@pytest.mark.slow
def test_two_processes_score_as_one_does(run, tagged):
    options = ["--data.source", write_flags("set/a.csv", tagged[1:]), *SMALL, "--trainer.max_epochs", 2]
    finish(start("fit", *options, "--model.lr", 0.001, "--trainer.devices", 2, "--trainer.strategy", "ddp"))
    for command, split in (("validate", "val"), ("test", "test")):
        assert f"mAP {summary('version_0')[f'{split}_map']:.2%}" in run(command, "--ckpt_path", "best")


@pytest.mark.parametrize("seed", range(SEED, SEED + 6))
def test_rare_tags_are_on_both_sides_and_patients_on_one(seed):
    chance, files = np.random.default_rng(seed), [file for file, _ in make_pets("pets", 200)]
    flags = np.hstack([chance.random((200, 3)) < [0.8, 0.5, 0.2], np.zeros((200, 4), bool)]).astype(int)
    for tag, patients in enumerate(chance.permutation(100)[:12].reshape(4, 3), start=3):
        flags[2 * patients, tag] = 1
    lines = [(file, f"P{number // 2}", *row) for number, (file, row) in enumerate(zip(files, flags, strict=True))]
    table = write_table("pets/a.csv", "file,patient,a,b,c,d,e,f,g", lines)
    for options in ({}, *({"folds": 3, "fold": fold} for fold in (1, 2, 3))):
        data = ImageData(table, **options)
        held = [int(Path(item).stem[1:]) for item in data.splits["val"].items]
        assert len(held) == pytest.approx(200 / options.get("folds", 10), abs=8)
        assert len({number // 2 for number in held}) == len(held) / 2
        assert flags[held].sum(axis=0)[3:].tolist() == [1] * 4


def test_a_clip_with_tags_of_its_own_stays_on_one_side():
    make_clips("clips", name="clip{clip}_{frame}.png")
    lines = [(f"clip{n}_{frame}.png", *f"{n:05b}") for n in range(20) for frame in range(6)]
    splits = ImageData(write_table("clips/a.csv", "file,a,b,c,d,e", lines)).splits
    train, val = ({re.search(r"clip\d+", item)[0] for item in splits[name].items} for name in ("train", "val"))
    assert val
    assert not train & val


def test_weights_cross_tasks_with_a_fitted_head_and_no_trained_image_is_scored(fit, run, tagged, hub):
    fit("--name", "tags", *TINY, "--data.val_fraction", 0.3)
    plain = [load("tags").predict(Path("set", file))[0] for file, tags, _ in tagged if not tags]
    assert statistics.fmean(answer.unfamiliar for answer in plain) < 0.3
    table = write_table("set/one.csv", "file,label", [(file, TAGS[n % 3]) for n, (file, *_) in enumerate(tagged)])
    output = fit("--name", "one", *TINY, "--weights", "tags", "--data.source", table, "--data.val_fraction", 0.5)
    assert "with a new head" in output
    assert "the model has trained on them" in output
    Image.open("set/0.png").save("new.png")
    assert sum(load("one").predict("new.png")[0].probabilities.values()) == pytest.approx(1)
    back = write_flags("new/a.csv", make_tagged("new", seed=1))
    assert "with a new head" in fit(*TINY, "--weights", "one", "--data.source", back, "--model.freeze_backbone", "true")


@pytest.mark.parametrize("dtype", [torch.float, torch.long, torch.bool])
def test_a_stock_trainer_with_the_users_own_loaders(dtype):
    targets = torch.rand(32, 3) < 0.5
    loader = DataLoader(
        TensorDataset(targets.float().view(32, 3, 1, 1) + torch.rand(32, 3, 16, 16), targets.to(dtype)), 8
    )
    trainer = stock(max_epochs=6)
    trainer.fit(Classifier(Spec(TAGS, 16, task="multi_label"), net="fast-small"), loader, loader)
    assert trainer.callback_metrics["val_map"] > 0.9
    assert load(trainer.checkpoint_callback.best_model_path).spec.task == "multi_label"
    with pytest.raises(InputError, match='task="multi_label"'):
        stock().fit(Classifier(Spec(TAGS, 16), net="fast-small"), loader)


def test_the_extras(run, tagged):
    pytest.importorskip("project.extras.space")
    options = ["--data.source", write_flags("set/a.csv", tagged), *SMALL, "--trainer.max_epochs", 1]
    assert "doesn't judge tags yet" in run("audit", *options[:2], status=2)
    Path("spec.yaml").write_text("space: {model.lr: [0.001, 0.02]}")
    assert "ranked by val_map" in run("sweep", "spec.yaml", *options)
    for _ in range(2):
        run("report")
    (page,) = LOGS.glob("sweep_0/*/report/index.html")
    assert all(words in page.read_text("utf-8") for words in ("confident false tags", "confident missed tags", "AP"))
    assert "95% interval" in run("crossval", "--folds", 2, "--name", "cv", *options, "--model.lr", 0.001)
    pooled, answers = json.loads((LOGS / "cv/crossval.json").read_text()), read_csv(LOGS / "cv/report/predictions.csv")
    columns = [np.array([(float(row[f"probability_{tag}"]), tag in row["true"]) for row in answers]).T for tag in TAGS]
    expected = statistics.fmean(average_precision(scores, truth > 0) for scores, truth in columns)
    assert (len(answers), pooled["val_map"]) == (60, pytest.approx(expected, abs=1e-3))
    assert pooled["interval"][0] < expected <= pooled["interval"][1]
    assert re.search(r"\ncv +finished +\d", run("compare"))
