"""Every check that needs a GPU, within ten minutes. It writes one file to send. `pip install airbench` first."""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from project.data.sources import cifar10
from project.runs import accelerators, hardware

from .common import parser_with_root

REPOSITORY = Path(__file__).parents[1]
TESTS = ["tests/test_accelerator.py", "tests/test_learning.py"]


def checks(accelerator: str, options: list[str]) -> dict[str, tuple[list[str], dict[str, str], float]]:
    """title: (Python's arguments, its environment, the most seconds). The ones that matter most come first.

    Each has a process of its own: importing airbench turns on cudnn.benchmark, which our users don't get.
    """

    def job(name: str, *more: str) -> list[str]:
        return ["-m", "benchmarks.gpu_jobs", name, "--trainer.accelerator", accelerator, *options, *more]

    tests = ["-m", "pytest", "-q", "--tb=short", "-m", "", *(str(REPOSITORY / name) for name in TESTS)]
    compiled = job("accurate", "--model.compile", "true")
    return {
        "Tests, with a kill and a resume": (tests, {"TEST_ACCELERATOR": accelerator}, 180),
        "airbench94, the package's variant that takes 3.83 s on an A100": (job("airbench"), {}, 90),
        "accurate": (job("accurate"), {}, 90),
        "The other CIFAR-10 recipes": (job("recipes"), {}, 120),
        "The photo default": (job("photos"), {}, 90),
        "accurate, compiled": (compiled, {}, 180),
        "accurate, compiled into CUDA graphs": (compiled, {"TORCHINDUCTOR_CUDAGRAPHS": "1"}, 180),
    }


def outcome(words: list[str], env: dict[str, str], seconds: float, home: Path) -> tuple[bool, str]:
    """(whether it passed, what it printed). A check that fails or hangs doesn't keep the others from running."""
    if seconds < 5:
        return False, "Not run: the time was up."
    path = os.pathsep.join([str(REPOSITORY), *filter(None, [os.environ.get("PYTHONPATH")])])
    log, environment = home / "log", os.environ | env | {"PYTHONPATH": path}
    with log.open("wb") as file:
        process = psutil.Popen([sys.executable, "-u", *words], stdout=file, stderr=file, env=environment, cwd=home)
        try:
            status = process.wait(seconds)
            verdict = f"Failed with status {status}." if status else ""
        except psutil.TimeoutExpired:
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            verdict = f"Stopped after {seconds:.0f} s."
    return not verdict, (log.read_text("utf-8", "replace")[-6000:] + verdict).strip()


def main() -> None:
    parser = parser_with_root(__doc__)
    parser.add_argument("--output", type=Path, default=Path("lightning_logs/gpu-checks.md"))
    parser.add_argument("--accelerator", default="cuda", choices=["cuda", "mps", "cpu"], help="cpu only rehearses")
    parser.add_argument("--minutes", type=float, default=9.5, help="after which the remaining checks are left out")
    parser.epilog = "Other options go to each timed fit."
    args, options = parser.parse_known_args()
    deadline, failures = time.monotonic() + 60 * args.minutes, 0
    if args.accelerator not in ("cpu", accelerators.best_device().type):
        sys.exit(f"There is no {args.accelerator} device that torch can use.")
    data = "CIFAR-10" if cifar10.is_present(args.root) else "generated images; `make fit` fetches CIFAR-10"
    versions = ", ".join(f"{name} {version}" for name, version in hardware.software()["versions"].items())
    report = f"# {hardware.device_name(torch.device(args.accelerator))}\n\n{versions}. On {data}.\n"
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        for title, (words, env, limit) in checks(args.accelerator, [f"--data.root={args.root}", *options]).items():
            passed, printed = outcome(words, env, min(limit, deadline - time.monotonic()), Path(home))
            failures += not passed
            print(section := f"\n## {title}\n\n```\n{printed}\n```\n", flush=True)
            report += section
            args.output.write_text(report, "utf-8")
    print(f"Wrote {args.output}")
    sys.exit(f"{failures} of the checks did not pass." if failures else 0)


if __name__ == "__main__":
    main()
