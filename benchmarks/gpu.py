"""`accurate` against the airbench package's 94% run, on one CUDA card. Needs `pip install airbench`."""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from torchvision.datasets import CIFAR10

from project import fit
from project.data.sources import cifar10

from .common import parser_with_root


def airbench_runs(count: int) -> list[tuple[float, float]]:
    """(seconds, accuracy with test-time augmentation) after a warm-up. As in ours, loading and testing are untimed."""
    import airbench
    from airbench.lib_airbench94 import hyp

    airbench.warmup94(verbose=False)
    train = airbench.CifarLoader("cifar10", batch_size=hyp["opt"]["batch_size"], aug=hyp["aug"], altflip=True)
    test, results = airbench.CifarLoader("cifar10", train=False), []
    airbench.utils.CifarLoader = lambda *args, **kwargs: test  # each run would load it again
    for _ in range(count):
        started = now()
        net = airbench.train94(train, verbose=False)
        results.append((now() - started, airbench.evaluate(net, test, tta_level=2)))
    return results


def now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def our_runs(count: int, options: list[str]) -> tuple[float, list[tuple[float, float]]]:
    """(the extra seconds of a first run, which compiles and warms up; the later runs)."""
    seeds = [0, *range(count)]
    summaries = [fit("accurate", seed=seed, flags=options).summary() for seed in seeds]
    first, *results = [(summary["train_seconds"], summary["test_acc"]) for summary in summaries]
    return first[0] - results[0][0], results


def main() -> None:
    parser = parser_with_root(__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.epilog = "Other options go to fit, such as --data.batch_size 1000."
    args, options = parser.parse_known_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU.")
    cifar10.load(args.root)
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        Path("cifar10").mkdir()  # where airbench looks
        Path("cifar10", CIFAR10.base_folder).symlink_to(args.root / CIFAR10.base_folder)
        table = {"airbench94": (None, airbench_runs(args.runs))}
        for compiled in ("false", "true"):
            line = [*options, "--data.root", str(args.root), "--model.compile", compiled]
            table[f"accurate, compile {compiled}"] = our_runs(args.runs, line)
    print(torch.cuda.get_device_name())
    reference = statistics.fmean(seconds for seconds, _ in table["airbench94"][1])
    for name, (warm_up, results) in table.items():
        seconds, accuracy = map(statistics.fmean, zip(*results, strict=True))
        extra = "" if warm_up is None else f", {warm_up:.1f} s more on a first run"
        print(f"{name}: {accuracy:.2%} in {seconds:.2f} s, {seconds / reference:.2f} times airbench's{extra}")


if __name__ == "__main__":
    main()
