"""Parquet files and hub data sets follow the rules of text tables."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import project
from project.data.sources import listing

from .helpers import make_pets, summary, understood

datasets, pandas = pytest.importorskip("datasets"), pytest.importorskip("pandas")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def frame(labels, first=0, **columns):
    files = [Path("loose", name) for name, _ in make_pets("loose", len(labels), first)]
    images = [{"bytes": file.read_bytes(), "path": None} for file in files]
    return pandas.DataFrame({"img": images, "label": labels, **columns})


def write(table, path, names=None):
    """As `datasets` saves it, with the labels encoded."""
    rows = datasets.Dataset.from_pandas(table).cast_column("img", datasets.Image())
    rows = rows.cast_column("label", datasets.ClassLabel(names=names)) if names else rows.class_encode_column("label")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows.to_parquet(path, batch_size=3)


def card(folder, *configs, more=""):
    entries = "".join(f"- config_name: {name}\n  data_dir: {name}\n" for name in configs)
    Path(folder, "README.md").write_text(f"---\nconfigs:\n{entries}{more}---\n")


def test_a_local_copy_with_shards_and_an_unlabelled_test_split(fit, run):
    for shard in range(2):
        write(frame([1, 0] * 4, 8 * shard), f"copy/data/train-0000{shard}-of-00002.parquet", ["dog", "cat"])
    write(frame([-1] * 4, 20), "copy/data/test-00000-of-00001.parquet", ["dog", "cat"])
    assert understood("copy") == {f"train/{row}": (("cat", "dog")[row % 2], "train") for row in range(16)}
    assert "which has no labels" in fit("--data.source", "copy")
    assert "test_acc" not in summary("version_0")
    assert "Validation accuracy" in run("validate", "--ckpt_path", "best")


def test_classes_match_by_name_and_a_rewritten_folder_is_read_again():
    write(frame(["bird", "cat", "horse"] * 2), "set/train.parquet")
    write(frame(["cat", "horse"], 6), "set/test.parquet")
    write(frame(["cat", "horse"], 8), "set/test_blurred.parquet")
    read = understood("set")
    assert (len(read), read["test/0"], read["test/1"]) == (8, ("cat", "test"), ("horse", "test"))
    shutil.rmtree("set")
    write(frame(["eel", "owl"] * 2), "set/train.parquet")
    assert {label for label, _ in understood("set").values()} == {"eel", "owl"}


@pytest.mark.parametrize("images", ["structs", "bytes", "names"])
def test_parquet_from_pandas_with_a_column_of_splits(images):
    table = frame(["cat", "dog"] * 3, kind=["train"] * 4 + ["test"] * 2).sample(frac=1, random_state=0)
    expected = sorted(zip(table.label, table.kind, strict=True))
    forms = {"bytes": [image["bytes"] for image in table.img], "names": [f"p{number}.png" for number in table.index]}
    table.assign(img=forms.get(images, table.img)).to_parquet("all.parquet")
    assert sorted(understood("all.parquet").values()) == expected
    assert sorted(understood("all.parquet", path_column="img").values()) == expected


def test_configurations_are_asked_for(fit):
    for config, labels in {"pets": ["cat", "dog"], "wild": ["eel", "owl"]}.items():
        write(frame(labels * 3, kind=["a", "b", "c"] * 2), f"owner/zoo/{config}/train-00000-of-00001.parquet")
    card("owner/zoo", "pets", "wild")
    for source in ("hf:owner/zoo", "hf:owner/zoo:tame"):
        assert "--data.source hf:owner/zoo:wild" in fit("--data.source", source, status=2)
    assert "--data.table wild/train-00000-of-00001.parquet" in fit("--data.source", "owner/zoo", status=2).replace(
        "'", ""
    )
    assert understood("hf:owner/zoo:wild")["train/1"] == ("owl", "train")
    assert "hf:OWNER/NAME" in fit("--data.source", "hf:../up", status=2)


def test_several_columns_of_classes_ask_for_the_option(fit):
    write(frame(["cat", "dog"] * 3, category=["a", "a", "b"] * 2), "owner/zoo/train.parquet")
    assert "--data.label_column category" in fit("--data.source", "hf:owner/zoo", status=2)
    assert understood("hf:owner/zoo", label_column="category")["train/2"] == ("b", "train")


@pytest.mark.parametrize("has_table", [False, True])
def test_zipped_pictures(has_table):
    Path("owner/zoo").mkdir(parents=True)
    for split, first in [("train", 0), ("test", 8)]:
        with zipfile.ZipFile(f"owner/zoo/{split}.zip", "w") as archive:
            for name, label in (rows := make_pets("loose", 8, first)):
                archive.write(f"loose/{name}", name if has_table else f"{label}/{name}")
            if has_table:
                archive.writestr("metadata.csv", "\n".join(map(",".join, [("file_name", "animal"), *rows])))
    assert sorted(understood("hf:owner/zoo").values()) == sorted(
        [(a, b) for a in ("cat", "dog") for b in ("train", "test")] * 4
    )


def test_a_card_past_the_limit_is_refused_before_any_download(fit):
    write(frame(["cat", "dog"]), "owner/zoo/all/train.parquet")
    info = (
        f"dataset_info:\n- config_name: all\n  splits:\n  - name: train\n    num_examples: {listing.MAX_IMAGES + 1}\n"
    )
    card("owner/zoo", "all", more=info)
    assert "which is the limit" in fit("--data.source", "hf:owner/zoo", status=2)
    assert not list(Path("data").rglob("*.arrow"))


class Hub(BaseHTTPRequestHandler):
    """As much of the hub's API as it takes to download the folder served/."""

    def do_GET(self):
        route, commit = self.path.partition("?")[0], "1" * 40
        files = [
            {"type": "file", "path": p.name, "size": p.stat().st_size, "oid": commit}
            for p in self.server.folder.iterdir()
        ]
        file = self.server.folder / route.rpartition("/")[2]
        if "/resolve/" in route:
            body = file.read_bytes() if file.is_file() else None
        elif "/tree/" in route or "/paths-info/" in route:
            body = json.dumps(files).encode() if route.endswith((commit, "main")) else None
        else:
            body = json.dumps({"id": "owner/zoo", "sha": commit}).encode() if route.startswith("/api/") else None
        self.send_response(200 if body else 404)
        headers = {
            "Content-Length": len(body or b""),
            "X-Repo-Commit": commit,
            "ETag": hashlib.sha1(body or b"").hexdigest(),
        }
        for name, value in (headers | ({} if body else {"X-Error-Code": "EntryNotFound"})).items():
            self.send_header(name, value)
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_GET


@pytest.mark.slow
def test_a_download_goes_under_the_root():
    write(frame(["cat", "dog"] * 6), "served/train.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = Path("served").resolve()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": "home", "NO_PROXY": "127.0.0.1"}
        env |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        code = f"import datasets, {project.__name__} as ours\n"
        code += "datasets.config.USE_PARQUET_EXPORT = False  # it would ask another host\n"
        code += "ours.ImageData('hf:owner/zoo').load()"
        try:
            assert "10 train, 2 val; 2 classes" in subprocess.check_output(
                [sys.executable, "-c", code], env=os.environ | env, text=True
            )
        finally:
            server.shutdown()
    assert {path.parts[0] for path in Path().rglob("train.parquet")} == {"served", "data"}
