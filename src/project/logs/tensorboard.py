"""TensorBoard, with every point exactly once however often the run was stopped."""

import os
from collections.abc import Mapping
from pathlib import Path

from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from ..storage.run_folder import Results, Settings
from .metrics import Metrics, of_split, title


class TensorBoard(TensorBoardLogger):
    """Curves by step go in the run's folder. Curves by epoch go in train/ and val/, to be on one chart."""

    def __init__(self, folder: Path, step: int, epoch: int) -> None:
        # purge_step makes an open TensorBoard forget what a killed process wrote past its last save.
        super().__init__(folder.parent, name="", version=folder.name, default_hp_metric=False, purge_step=step)
        self.folder, self.first_epoch = folder, epoch + 1
        self.curves: dict[str, SummaryWriter] = {}
        self.latest_steps: dict[str, int | None] = {}

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float | Tensor], step: int | None = None) -> None:
        # A save writes the points that Lightning is about to log, so they arrive twice.
        new = {tag: value for tag, value in metrics.items() if self.latest_steps.get(tag, -1) != step}
        self.latest_steps |= dict.fromkeys(new, step)
        new.pop("epoch", None)
        super().log_metrics(new, step)  # type: ignore[arg-type]

    @rank_zero_only
    def log_epoch(self, row: Metrics) -> None:
        for split in ("train", "val"):
            for name, value in of_split(split, row).items():
                if split not in self.curves:
                    self.curves[split] = SummaryWriter(self.folder / split, purge_step=self.first_epoch)
                self.curves[split].add_scalar(f"by_epoch/{title(name)}", value, row["epoch"])

    def log_hyperparams(self, params: Settings, metrics: Results | None = None, step: int | None = None) -> None:
        if metrics:  # TensorBoard keeps only a run's first entry, so wait for the one with results
            super().log_hyperparams(params, metrics, step)

    def save(self) -> None:
        """The stock method writes hparams.yaml, which config.yaml makes redundant."""

    @rank_zero_only
    def finalize(self, status: str) -> None:
        super().finalize(status)
        while self.curves:
            self.curves.popitem()[1].close()

    def sizes(self) -> dict[str, int]:
        """How long each event file is now, to be stored in a checkpoint."""
        for writer in (self.experiment, *self.curves.values()):
            writer.flush()
        return {path.relative_to(self.folder).as_posix(): path.stat().st_size for path in event_files(self.folder)}


def event_files(folder: Path) -> list[Path]:
    """A run's own event files. Another run may lie inside its folder."""
    curves = [folder / split for split in ("train", "val") if not (folder / split / "config.yaml").exists()]
    return [path for parent in (folder, *curves) for path in parent.glob("events.out.tfevents.*")]


def rewind(folder: Path, sizes: dict[str, int]) -> None:
    """Cut the event files back to where a checkpoint left them. Deleting one would freeze an open TensorBoard."""
    for path in event_files(folder):
        size = sizes.get(path.relative_to(folder).as_posix(), 0)
        if path.stat().st_size > size:
            os.truncate(path, size)
