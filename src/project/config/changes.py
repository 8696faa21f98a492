"""Which options decide a run's result, and which may differ when it is resumed or scored."""

# These say where and how a run trains, and not what it learns.
WHERE_AND_HOW = {
    "data.images",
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

# A resumed run may also be made longer, and told where its files are now.
MAY_GROW_OR_MOVE = {"trainer.max_epochs", "trainer.max_steps", "trainer.max_time", "data.source", "data.exclude"}

# For these, null asks for the default that suits the run, which is filled in when a run starts.
SETTLED_AT_START = {
    "data.image_size",
    "data.mean",
    "data.pixel_range",
    "data.std",
    "model.freeze_batchnorm",
    "model.head_lr_factor",
    "model.lr",
    "model.optimizer",
}

# Another value would give the net inputs that it doesn't know, or score it on its training images.
FIXED_BY_CHECKPOINT = {
    "data.image_size",
    "data.mean",
    "data.std",
    "data.flip",
    "data.resize",
    "data.val_fraction",
    "data.folds",
    "data.fold",
}
