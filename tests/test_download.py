"""CIFAR-10's download, with a tiny archive in the real format and a server on localhost."""

import hashlib
import http.server
import io
import pickle
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from torchvision.datasets import CIFAR10

from project.data.sources import cifar10

from .helpers import LOGS

FIT = ["fit", "--config", "quick", "--trainer.fast_dev_run", "true"]


@pytest.fixture
def archive(monkeypatch):
    chance, buffer, sums = np.random.default_rng(0), io.BytesIO(), {}
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name in cifar10.checksums():
            batch = {"data": chance.integers(256, size=(20, 3072), dtype=np.uint8), "labels": list(range(10)) * 2}
            data = pickle.dumps({"label_names": list("abcdefghij")} if name == "batches.meta" else batch)
            sums[name], member = hashlib.md5(data).hexdigest(), tarfile.TarInfo(f"{CIFAR10.base_folder}/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    for attribute in ("train_list", "test_list"):
        monkeypatch.setattr(CIFAR10, attribute, [[name, sums[name]] for name, _ in getattr(CIFAR10, attribute)])
    monkeypatch.setattr(CIFAR10, "meta", CIFAR10.meta | {"md5": sums["batches.meta"]})
    monkeypatch.setattr(CIFAR10, "tgz_md5", hashlib.md5(buffer.getvalue()).hexdigest())
    return buffer.getvalue()


@pytest.fixture
def mirrors(archive, monkeypatch):
    """Point the download at local mirrors that behave as they are named. Returns the requests they get."""
    requests, over = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path[1:])
            self.send_response(404 if self.path == "/missing" else 200)
            self.send_header("Content-Length", str(len(archive)))
            self.end_headers()
            self.wfile.write({"/good": archive, "/wrong": archive[::-1]}.get(self.path, archive[:100]))
            if self.path == "/stalled":
                over.wait(30)

        def log_message(self, *args):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(cifar10, "TIMEOUT_SECONDS", (1, 1))

    def use(*names):
        monkeypatch.setattr(cifar10, "URLS", [f"http://127.0.0.1:{server.server_port}/{name}" for name in names])
        return requests

    yield use
    over.set()
    server.shutdown()
    server.server_close()


def test_bad_mirrors_are_passed_over_and_the_download_happens_once(run, mirrors):
    requests = mirrors("missing", "stalled", "cut", "wrong", "good")
    for _ in range(2):
        assert "90 train, 10 val, 20 test" in run(*FIT)
    assert requests == ["missing", "stalled", "cut", "wrong", "good"]


def test_loaders_that_start_together_share_one_download(mirrors):
    requests = mirrors("good")
    with ThreadPoolExecutor(3) as pool:
        assert len({source.fingerprint() for source in pool.map(cifar10.load, [Path("data")] * 3)}) == 1
    assert requests == ["good"]


def test_offline_says_which_file_goes_where(run, mirrors):
    mirrors("missing", "wrong")
    output = run("fit", status=2)
    for expected in (str(Path("data", CIFAR10.filename)), "make demo", "wrong checksum"):
        assert expected in output
    assert not list(Path("data").glob("[!.]*"))
    assert not LOGS.exists()


def test_local_copies_need_no_network_and_damage_is_named(run, mirrors, archive):
    requests, path = mirrors("good"), Path("data", CIFAR10.filename)
    path.parent.mkdir()
    path.write_bytes(archive[:-50])
    assert f"{path.name} is damaged" in run(*FIT, status=2)
    path.write_bytes(archive)
    run(*FIT)
    path.unlink()
    run(*FIT)
    Path("data", CIFAR10.base_folder, "batches.meta").unlink()
    assert "batches.meta is damaged or missing" in run(*FIT, status=2)
    Path("data", CIFAR10.base_folder, "data_batch_3").write_bytes(b"x")
    assert "data_batch_3 is damaged" in run(*FIT, status=2)
    assert requests == []
