"""Stop real runs at seeded random moments, and compare what they end with to runs that were never stopped."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.helpers import assert_same_run, make_folder, summary

from .common import fit_command

COMMON = "--data.source photos --model.net fast-small --data.image_size 16 --data.batch_size 8 --data.min_batches 18"
COMMON += " --trainer.max_epochs 12 --trainer.log_every_n_steps 2 --trainer.accelerator cpu"
SETUPS = {
    "muon-linear": "",
    "sgd-plateau": "--model.optimizer sgd --model.schedule plateau --model.warmup 0.1",
    "accumulate": "--model.optimizer adamw --model.schedule onecycle --trainer.accumulate_grad_batches 4",
    "ddp": "--trainer.devices 2 --trainer.strategy ddp --model.schedule cosine",
}


def attempt(name: str, setup: str, number: int | None = None, delay: float = 0) -> tuple[int, float]:
    """Run, and send a signal `delay` seconds after start-up. Returns (exit status, seconds after start-up)."""
    command = fit_command(Path(), name, *COMMON.split(), *SETUPS[setup].split())
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        # Imports take most of a short run and write nothing, so the moments are drawn from after them.
        marker = "Device:" if setup == "ddp" else "Data:"
        next((line for line in process.stdout if line.startswith(marker)), None)
        started = time.perf_counter()
        if number:
            time.sleep(delay)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        output = process.communicate(timeout=300)[0]
    assert process.returncode in (0, *((128 + number, -number) if number else ())), output
    return process.returncode, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chance, stops, runs = random.Random(args.seed), Counter(), 0
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        make_folder(Path("photos/train"))
        make_folder(Path("photos/test"), seed=1)
        lengths = {setup: attempt(setup, setup)[1] for setup in SETUPS}
        while stops.total() < args.stops:
            setup, name = list(SETUPS)[runs % len(SETUPS)], f"stopped_{runs}"
            finished = False
            while not finished:
                number = chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
                if stops.total() == args.stops:
                    number = None
                attempt(name, setup, number, chance.uniform(0, lengths[setup] / 5))
                finished = (
                    Path("lightning_logs", name, "summary.json").exists() and summary(name)["status"] == "finished"
                )
                if not finished:
                    stops[number.name, setup == "ddp"] += 1
            assert_same_run(setup, name)
            runs += 1
            print(f"{name} ({setup}) is identical; {stops.total()} stops so far", flush=True)
    print(f"{runs} of {runs} runs were identical, through {stops.total()} stops:")
    for (name, ddp), count in sorted(stops.items()):
        print(f"  {count} {name}{' under DDP' * ddp}")


if __name__ == "__main__":
    main()
