"""Every use of an undocumented name of Lightning or torch. tests/test_internals.py fails when one changes."""

import lightning as L
import torch
from torch import Tensor


def take_over(trainer: L.Trainer) -> None:
    """Switch off what stands in the way of an exact resume."""
    # The stock SIGTERM handler exits 0 without saving, and under DDP it can hang.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    # Its companion makes every DDP step wait for the host.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    # With max_steps set, a run resumed at an epoch's end would end that epoch a second time.
    trainer.fit_loop._iteration_based_training = lambda: False  # type: ignore[method-assign]


def batches_done(trainer: L.Trainer) -> int:
    """How many batches of the current epoch are complete."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.completed


def within_epoch(trainer: L.Trainer) -> bool:
    """At a batch's end: whether the epoch has more batches, and no gradient is pending."""
    loop = trainer.fit_loop.epoch_loop
    return not (loop._should_accumulate() or loop._is_training_done)


def between_steps(trainer: L.Trainer) -> bool:
    """At a batch's end: whether Lightning could resume from here, with no gradient or validation pending."""
    loop = trainer.fit_loop.epoch_loop
    assert trainer.fit_loop._data_fetcher is not None
    validates = loop._should_check_val_fx(trainer.fit_loop._data_fetcher)
    return within_epoch(trainer) and not (trainer.should_stop or validates)


def may_stop_early(trainer: L.Trainer) -> bool:
    """Whether min_epochs and min_steps are met."""
    return trainer.fit_loop._can_stop_early


def validate_now(trainer: L.Trainer) -> None:
    """Validate at an epoch's end, as Lightning would have after its last batch."""
    connector = trainer._logger_connector
    trainer.callback_metrics  # noqa: B018  # reading them fixes the training epoch's figures
    position = connector._first_loop_iter
    trainer.validating = True
    trainer.fit_loop.epoch_loop.val_loop.run()
    trainer.training = True
    connector._first_loop_iter = position


def pending_logs(trainer: L.Trainer, epoch_end: bool) -> dict[str, Tensor]:
    """What Lightning will hand to the loggers just after the current hook."""
    connector = trainer._logger_connector
    return connector.metrics["log"] if epoch_end or connector.should_update_logs else {}


def epoch_metrics(trainer: L.Trainer) -> dict[str, Tensor]:
    """At the end of an epoch or a validation: what was logged for all of it, without earlier or per-step values."""
    return trainer._logger_connector.metrics["callback"]


def cpu_has_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
