"""A recipe's arithmetic, and the tensor operations that it launches. Neither depends on the machine's speed."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import lightning as L
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from .common import fit_command, parser_with_root, watch


class Operations(TorchDispatchMode):
    """Counts all but views, which compute nothing."""

    count = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not operation.is_view
        return operation(*args, **(kwargs or {}))


class Counter(L.Callback):
    """Counts each epoch's second step, with the making of its batch, and takes the epoch's other steps to be alike."""

    def __init__(self, output: str) -> None:
        self.output, self.counting = Path(output), ExitStack()
        self.totals = {"pflop": 0.0, "operations": 0, "steps": 0}

    def on_train_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0:
            self.flops = self.counting.enter_context(FlopCounterMode(display=False))
            self.operations = self.counting.enter_context(Operations())
            return
        self.counting.close()
        data = trainer.datamodule
        steps = len(data.train_dataloader())
        self.totals["pflop"] += self.flops.get_total_flops() / len(batch[1]) * len(data.splits["train"]) / 1e15
        self.totals["operations"] += self.operations.count * steps
        self.totals["steps"] += steps
        self.output.write_text(json.dumps(self.totals))


def count(recipe: str, root: Path, env: dict[str, str] | None = None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        output = Path(home, "counts.json")
        options = ["--config", recipe, "--data.root", root, "--trainer.limit_train_batches", 2]
        options += ["--trainer.limit_val_batches", 0, "--trainer.limit_test_batches", 0]
        options += ["--trainer.callbacks+=benchmarks.arithmetic.Counter", "--trainer.callbacks.output", output]
        watch(fit_command(Path(home), "counted", *options), env)
        return json.loads(output.read_text())


if __name__ == "__main__":
    parser = parser_with_root(__doc__)
    parser.add_argument("--recipes", nargs="+", default=["quick", "default", "accurate"])
    arguments = parser.parse_args()
    for name in arguments.recipes:
        print(
            "{}: {pflop:.4f} PFLOP, {operations:,} operations, {steps} steps".format(
                name, **count(name, arguments.root)
            )
        )
