"""What the benchmarks share."""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import Any

import psutil


def parser_with_root(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data.root", dest="root", type=lambda word: Path(word).resolve(), default="data")
    return parser


def fit_command(home: Path, name: str, *options: object) -> list[str]:
    """Starts the run `name` under `home`, or resumes it."""
    where = ["--trainer.default_root_dir", home, "--name", name, "--ckpt_path", "last"]
    return [sys.executable, "-m", "project", "fit", *map(str, [*where, *options])]


def run_folder(home: Path, name: str) -> Path:
    return home / "lightning_logs" / name


def source_of(commit: str, home: Path) -> dict[str, str]:
    """The environment in which `python -m project` is the code of an earlier commit."""
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(home / commit, filter="data")
    return os.environ | {"PYTHONPATH": str(home.resolve() / commit / "src")}


def watch(command: list[str], env: dict[str, str] | None = None) -> dict[str, float]:
    """Run a command. Returns its wall time and its peak memory, with and without mapped files."""
    started, peak, private = time.perf_counter(), 0, 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=env) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak, private = max(peak, memory.rss), max(private, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"wall_seconds": time.perf_counter() - started, "peak_gb": peak / 1e9, "private_gb": private / 1e9}


def timed_fit(home: Path, name: str, *options: object, env: dict[str, str] | None = None) -> dict[str, Any]:
    """A whole run in its own process: its summary.json, wall time and memory."""
    measured = watch(fit_command(home, name, *options), env)
    return json.loads((run_folder(home, name) / "summary.json").read_text()) | measured
