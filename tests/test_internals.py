"""runs/internals.py leans on private names. These fail if a new Lightning or torch changes one."""

import inspect
import signal

import lightning as L
import pytest

from project import internals
from project.module import Classifier


@pytest.mark.parametrize(
    ("owner", "method", "caller"),
    [
        (lambda t: t._signal_connector, "register_signal_handlers", lambda t: t),
        (lambda t: t.fit_loop.epoch_loop, "_broadcast_sigterm_tensor", lambda t: t.fit_loop.epoch_loop),
        (lambda t: t.fit_loop, "_iteration_based_training", lambda t: t.fit_loop),
    ],
)
def test_what_we_replace_still_exists_and_is_called(owner, method, caller):
    trainer = L.Trainer(logger=False)
    assert callable(getattr(owner(trainer), method))
    assert f".{method}()" in inspect.getsource(type(caller(trainer)))


def test_what_we_read_still_means_the_same(fit, monkeypatch):
    seen = []

    def look(self, outputs, batch, batch_idx):
        assert type(signal.getsignal(signal.SIGTERM)).__name__ == "function"  # ours, not Lightning's composite
        pending = internals.pending_logs(self.trainer, epoch_end=False)
        seen.append((internals.batches_done(self.trainer), internals.between_steps(self.trainer), list(pending)))

    monkeypatch.setattr(Classifier, "on_train_batch_end", look)
    fit("--trainer.max_epochs", 1, "--trainer.val_check_interval", 4, "--trainer.log_every_n_steps", 3)
    logs = ["train_loss_step"]
    assert seen == [(0, True, []), (1, True, []), (2, True, logs), (3, False, []), (4, True, []), (5, False, logs)]


def test_torch_still_tells_whether_the_cpu_has_bf16():
    assert isinstance(internals.cpu_has_bf16(), bool)
