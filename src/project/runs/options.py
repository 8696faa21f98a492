"""Which options decide a run's result, and which may differ when it is resumed or scored."""

from typing import Any

from ..errors import require, require_known, require_within

WHERE_AND_HOW = {
    "data.root",
    "data.skip_unreadable",  # the data's fingerprint shows whether it made a difference
    "model.compile",
    "trainer.accelerator",
    "trainer.benchmark",
    "trainer.default_root_dir",
    "trainer.detect_anomaly",
    "trainer.deterministic",
    "trainer.devices",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.inference_mode",
    "trainer.limit_test_batches",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.num_nodes",
    "trainer.num_sanity_val_steps",
    "trainer.precision",
    "trainer.profiler",
    "trainer.strategy",
}

# For these, null asks for the usual value, which is filled in when a run starts.
SETTLED_AT_START = {"model.lr", "data.image_size", "data.mean", "data.std"}

# Another value would give the net inputs that it doesn't know, or score it on its training images.
FIXED_BY_CHECKPOINT = {"data.image_size", "data.mean", "data.std", "data.flip", "data.val_fraction"}


def check_trainer_options(options: Any) -> None:
    """Refuse what the Trainer accepts, and then fails on or trains nothing with."""
    counts = ("accumulate_grad_batches", "check_val_every_n_epoch", "limit_train_batches", "num_nodes")
    require_within("trainer", "above 0", **{name: options[name] for name in counts})
    require_within("trainer", "0 or more", log_every_n_steps=options.log_every_n_steps)
    require(0 not in (options.max_epochs, options.max_steps), "--trainer.max_epochs and max_steps can't be 0.")
    # The "true" half precisions would also make evaluation and the checkpoint's weights half.
    precisions = ("32-true", "bf16-mixed", "16-mixed", "32", "bf16", "16")
    require_known("--trainer.precision", str(options.precision or 32), precisions)
    spawns = any(word in str(options.strategy) for word in ("spawn", "fork", "notebook"))
    require(not spawns, f"--trainer.strategy {options.strategy} can't share a run's folder. Use ddp.")
