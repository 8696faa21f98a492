import json
import re
import shutil

import pytest

from .helpers import LOGS, SEED, read_csv

pytest.importorskip("project.extras.compare")


def variant(trained, name, seed=0, warmup=0.0, **figures):
    path = shutil.copytree(trained, LOGS / name, ignore=shutil.ignore_patterns("*.ckpt"))
    config = (path / "config.yaml").read_text()
    config = config.replace(f"seed_everything: {SEED}", f"seed_everything: {seed}").replace(
        "warmup: 0.0", f"warmup: {warmup}"
    )
    (path / "config.yaml").write_text(config)
    (path / "summary.json").write_text(json.dumps(json.loads((path / "summary.json").read_text()) | figures))


def test_the_table_ranks_on_validation_and_summarises_seeds(run, trained):
    for seed, accuracy in enumerate([0.80, 0.84, 0.82]):
        variant(trained, f"seed{seed}", seed, val_acc=accuracy, test_acc=1 - accuracy)
    variant(trained, "=warm", warmup=0.5, val_acc=0.83)
    variant(trained, "elsewhere", val_acc=0.835, data_fingerprint="zzz")
    shutil.rmtree(trained)
    output = run("compare", "--output", "runs.csv")
    assert re.findall(r"^(\S+) .*finished", output, re.MULTILINE) == ["seed1", "=warm", "seed2", "seed0", "elsewhere"]
    assert output.count("Data:") == 2
    assert re.search(r"run +seed_everything +model.warmup +status", output)
    assert re.search(r"^3 .*82.00% ± 2.00%", output, re.MULTILINE)
    rows = read_csv("runs.csv")
    assert [(row["run"], row["val_acc"]) for row in rows[:2]] == [("seed1", "0.84"), ("'=warm", "0.83")]
    assert len(rows) == 5
    assert "seed1" not in run("compare", "seed0", LOGS / "seed2")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("summary.json", "{"),
        ("summary.json", "[]"),
        ("config.yaml", ": :"),
        ("config.yaml", ""),
        ("config.yaml", "a: 1"),
    ],
)
def test_broken_and_foreign_folders_are_named_and_skipped(run, trained, name, text):
    variant(trained, "broken")
    (LOGS / "broken" / name).write_text(text)
    (LOGS / "foreign").mkdir()
    output = run("compare")
    assert [f"Skipped {LOGS / name}" in output for name in ("broken", "foreign", "done")] == [True, True, False]
    assert "finished" in output


def test_no_runs(run):
    assert "no runs" in run("compare", status=2)
