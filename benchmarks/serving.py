"""`serve` under many clients, beside `predict` on the same photos: speed, answers, /health and memory."""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import psutil

from project import load
from project.data.inputs import files_at

ROUNDS = 5  # the two take turns, because a machine's speed drifts


class Clients:
    """Each thread keeps one connection. The client is a bare one, because it shares the cores with the server."""

    def __init__(self, port: int) -> None:
        self.port, self.own = port, threading.local()

    def ask(self, method: str, path: str, body: bytes | None = None) -> bytes:
        if not hasattr(self.own, "connection"):
            self.own.connection = http.client.HTTPConnection("127.0.0.1", self.port)
        self.own.connection.request(method, path, body, {"Content-Type": "multipart/form-data; boundary=between-files"})
        return self.own.connection.getresponse().read()

    def label(self, file: Path) -> str:
        head = b'--between-files\r\nContent-Disposition: form-data; name="file"; filename="photo"\r\n\r\n'
        answer = self.ask("POST", "/predict", head + file.read_bytes() + b"\r\n--between-files--\r\n")
        return json.loads(answer)[0]["label"]

    def health_seconds(self) -> float:
        started = time.perf_counter()
        self.ask("GET", "/health")
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ref", help="a checkpoint or a run folder")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--requests", type=int, default=5000, help="of one photo each")
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()
    predictor = load(options.ref).on_best_device()
    files = list(islice(cycle(files_at(options.photos)), options.requests // ROUNDS))
    direct, served, wrong, waits, memory = 0.0, 0.0, 0, [], []
    command = [sys.executable, "-m", "project", "serve", "--ckpt_path", options.ref, "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(found[1]) for line in server.stdout if (found := re.search(r"http://\S+:(\d+)", line)))
            Clients(port).label(files[0])  # the first answer waits for the start-up
            for _ in range(ROUNDS):
                started = time.perf_counter()
                expected = [answer.label for answer in predictor.stream(files)]
                direct += time.perf_counter() - started
                clients, started = Clients(port), time.perf_counter()
                with ThreadPoolExecutor(options.clients) as pool:
                    answers = [pool.submit(clients.label, file) for file in files]
                    while not answers[-1].done():
                        waits.append(clients.health_seconds())
                        time.sleep(0.05)
                served += time.perf_counter() - started
                wrong += sum(answer.result() != label for answer, label in zip(answers, expected, strict=True))
                memory.append(f"{server.memory_info().rss / 1e6:.0f}")
        finally:
            server.terminate()
    count = len(files) * ROUNDS
    print(f"serve: {count / served:.1f} photos a second, {direct / served:.0%} of predict's {count / direct:.1f}")
    print(f"Labels that differ from predict's: {wrong} of {count:,}")
    print(f"/health: {1000 * statistics.median(waits):.0f} ms at the median, {1000 * max(waits):.0f} ms at most")
    print(f"Memory after each {len(files):,} requests: {', '.join(memory)} MB")


if __name__ == "__main__":
    main()
