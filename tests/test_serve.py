"""`serve`, as its own process, through HTTP and through a browser."""

import base64
import io
import json
import os
import re
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
import tifffile
from PIL import Image

from project import load

from .helpers import LOGS, SMALL, TINY, finish, make_folder, make_tagged, start, write_flags

uploads = pytest.importorskip("project.extras.serve.uploads")
MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def serving(*args, **options):
    """A client of a server on a free port. Its `said` is what the command printed as it started."""
    with start("serve", "--port", 0, "--device", "cpu", *args, **options) as process:
        try:
            said = ""
            while "Serving on" not in said:
                said += (line := process.stdout.readline())
                assert line, said
            port = re.search(r"Serving on \S+:(\d+)", said)[1]
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
                client.said, client.process = said, process
                yield client
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(trained_once):
    with serving("--ckpt_path", trained_once / LOGS / "done") as client:
        yield client


def post(client, files, **params):
    files = [file if isinstance(file, tuple) else (str(file), Path(file).read_bytes()) for file in files]
    return client.post("/predict", files=[("file", file) for file in files], params=params)


def encoded(image, format="PNG"):
    image.save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def assert_same_rows(actual, expected):
    assert [list(row) for row in actual] == [list(row) for row in expected]
    for one, other in zip(actual, expected, strict=True):
        assert one | {"path": "", "labels": ""} == pytest.approx(other | {"path": "", "labels": ""}, abs=1e-4)
        assert (Path(one["path"]).name, one.get("labels")) == (Path(other["path"]).name, other.get("labels"))


def rows_of_predict(run, files, *options, status=0):
    run("predict", "--ckpt_path", "best", *files, "--output", "rows.json", *options, status=status)
    return json.loads(Path("rows.json").read_text())


def test_the_rows_are_those_of_predict_with_unreadable_files_among_them(server, run, trained, photos):
    Path("empty.jpg").touch()
    Path("cut.png").write_bytes((photos / "cats" / "0.png").read_bytes()[:80])
    Image.open(photos / "cats" / "0.png").save("preview.nef", "TIFF")
    files = [photos / "owls" / "1.png", "empty.jpg", "cut.png", "preview.nef", photos / "dogs" / "2.png"]
    rows = post(server, files, top_k=9).json()
    assert [bool(row["error"]) for row in rows] == [False, True, True, True, False]
    assert_same_rows(rows, rows_of_predict(run, files, "--top_k", 9, status=2))
    assert post(server, files, top_k=10**30).json() == rows
    assert_same_rows(post(server, files[:1]).json(), rows_of_predict(run, files[:1]))


def test_sixteen_clients_each_get_their_own_answers(server, trained, photos):
    files, predictor = sorted(photos.rglob("*.png")), load("best")
    predictions = predictor.predict(files, top_k=3)

    def ask(number):
        chosen, top_k = np.random.default_rng(number).choice(len(files), 1 + number % 3), 1 + number % 2
        rows = post(server, [files[index] for index in chosen], top_k=top_k, heatmaps=number % 7 == 0).json()
        pictures = [(row.pop("picture", None), row.pop("heatmap", None)) for row in rows]
        assert all(map(all, pictures)) == (number % 7 == 0)
        assert_same_rows(rows, [predictor.row(predictions[index], top_k) for index in chosen])
        assert server.get("/health").json() == {"status": "ok"}

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(ask, range(160)))


def test_a_path_or_a_url_in_a_request_is_only_text(server, photos):
    photo = photos / "cats" / "0.png"
    for named in (str(photo), photo.as_uri(), f"{server.base_url}/health"):
        assert server.post("/predict", data={"file": named}).status_code == 422
        (row,) = post(server, [(named, b"")]).json()
        assert (row["label"], row["error"]) == (None, "not an image, or damaged")
    assert server.post("/predict").status_code == 422


def test_requests_past_a_limit_get_413(server, photos):
    photo = ("a.png", (photos / "cats" / "0.png").read_bytes())
    assert len(post(server, [photo] * uploads.MAX_FILES).json()) == uploads.MAX_FILES
    tifffile.imwrite("floats.tif", np.zeros((8001, 8000), np.float16), compression="zlib")  # Pillow can't open it
    flat = {side: ("flat.png", encoded(Image.new("1", (side, side)))) for side in (8000, 8001, 23000)}
    too_much = [[photo] * (uploads.MAX_FILES + 1), [photo, flat[8001]], [flat[23000]], ["floats.tif"], [flat[8000]] * 9]
    for files in too_much:
        response = post(server, files)
        assert (response.status_code, uploads.LIMITS in response.text) == (413, True)
    with socket.create_connection(("127.0.0.1", server.base_url.port), timeout=30) as connection:
        head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=x\r\n"
        connection.sendall(f"{head}Content-Length: {uploads.MAX_BYTES + 1}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"  # before any of the body is sent
    assert post(server, [photo]).json()[0]["label"]


@pytest.mark.skipif(os.name == "nt", reason="it needs resource limits and SIGINT")
def test_no_upload_reaches_the_disk_and_ctrl_c_ends_it(trained):
    import resource

    def forbid_large_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(1200, 1200, 3), dtype=np.uint8))
    with serving("--ckpt_path", "best", preexec_fn=forbid_large_files) as client:
        assert post(client, [("large.bmp", encoded(noise, "BMP"))]).json()[0]["label"]
        client.process.send_signal(signal.SIGINT)
        assert "Traceback" not in finish(client.process, 130)


def test_by_default_it_answers_only_this_computer(server):
    assert "http://127.0.0.1:" in server.said
    assert "login" not in server.said
    assert server.get("/health", headers={"Host": "localhost:8000"}).status_code == 200
    assert server.get("/health", headers={"Host": "elsewhere.example"}).status_code == 400


@pytest.mark.slow
def test_another_host_says_that_there_is_no_login(trained):
    with serving("--ckpt_path", "best", "--host", "0.0.0.0") as client:
        assert "no login" in client.said
        assert client.get("/health", headers={"Host": "elsewhere.example"}).status_code == 200


def test_the_openapi_document_describes_the_rows(server, photos):
    document = server.get("/openapi.json").json()
    (row,) = post(server, [photos / "cats" / "0.png"]).json()
    assert set(document["components"]["schemas"]["Row"]["required"]) == set(row)
    assert document["paths"]["/predict"]["post"]["responses"]["413"]["description"] == uploads.LIMITS


def test_what_keeps_it_from_starting_is_named(server, run, trained, monkeypatch):
    assert "another --port" in run("serve", "--ckpt_path", "best", "--port", server.base_url.port, status=2)
    assert "from 0 to 65535" in run("serve", "--ckpt_path", "best", "--port", 70000, status=2)
    assert "--host is empty" in run("serve", "--ckpt_path", "best", "--host", "", status=2)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert '".[serve]"' in run("serve", "--ckpt_path", "best", status=2)


@pytest.fixture
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("it needs Chromium or Chrome")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def send(page, event, name, data):
    """Drop or paste a file."""
    script = """([event, name, data]) => {
        const files = new DataTransfer();
        files.items.add(new File([Uint8Array.from(atob(data), letter => letter.charCodeAt())], name));
        const kind = event === "drop" ? DragEvent : ClipboardEvent;
        document.body.dispatchEvent(new kind(event, {dataTransfer: files, clipboardData: files, bubbles: true}));
    }"""
    page.evaluate(script, [event, name, base64.b64encode(data).decode()])


def answered(page):
    page.locator(".waiting").last.wait_for(state="detached")
    return page.locator("article").all()


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="its folders can't have such names")
@pytest.mark.parametrize("width", [1200, 340])
def test_the_page_shows_answers_and_keeps_names_as_text(browser, run, hub, width):
    photos = make_folder(Path("photos"), {MARKUP: 40, "W" * 80: 40})
    run("fit", "--data.source", photos, *SMALL, *TINY, "--data.val_fraction", 0.3, "--trainer.max_epochs", 1)
    files = [photos / MARKUP / "0.png", photos / ("W" * 80) / "1.png"]
    expected, is_phone, requests = load("best").predict(files), width < 500, []
    with serving("--ckpt_path", "best") as client:
        page = browser.new_page(viewport={"width": width, "height": 700}, is_mobile=is_phone, has_touch=is_phone)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(str(client.base_url))
        with page.expect_file_chooser() as chooser:
            page.get_by_text("Take a photo" if is_phone else "Choose photos").click()
        chooser.value.set_files(files[1])
        send(page, "paste", "pasted.png", files[0].read_bytes())
        send(page, "drop", MARKUP, b"not a picture")
        broken, *cards = answered(page)
    assert broken.inner_text().split("\n\n") == [MARKUP, "It can't be read: not an image, or damaged."]
    for card, prediction in zip(cards, expected, strict=True):
        assert card.locator("h2").inner_text() == prediction.label
        bars = [float(bar.get_attribute("value")) for bar in card.locator("meter").all()]
        assert bars == pytest.approx(sorted(prediction.probabilities.values(), reverse=True), abs=1e-4)
        assert card.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)") == [32, 32]
        assert ("Unfamiliar" in card.inner_text()) == prediction.unfamiliar
    assert page.locator("img").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(url.startswith((str(client.base_url), "data:")) for url in requests)


@pytest.mark.slow
def test_tags_thresholds_and_the_unfamiliar_flag_reach_the_rows_and_the_page(browser, run, hub):
    table = write_flags("set/all.csv", make_tagged("set"))
    run("fit", "--data.source", table, *SMALL, *TINY, "--data.val_fraction", 0.3, "--trainer.max_epochs", 1)
    Image.new("RGB", (16, 16)).save("black.png")
    files, thresholds = ["set/71.png", "black.png"], ["--threshold", "red=0", "--threshold", "blue=0"]
    expected = rows_of_predict(run, files, *thresholds)
    assert [row["unfamiliar"] for row in expected] == [False, True]
    with serving("--ckpt_path", "best", *thresholds) as client:
        assert_same_rows(post(client, files).json(), expected)
        page = browser.new_page()
        page.goto(str(client.base_url))
        page.locator("#files").set_input_files(files)
        for card, row in zip(answered(page), expected, strict=True):
            assert card.locator("h2").inner_text() == ", ".join(row["labels"])
            assert card.locator(".predicted span:first-child").all_inner_texts() == row["labels"]
            assert ("Unfamiliar" in card.inner_text()) == row["unfamiliar"]
