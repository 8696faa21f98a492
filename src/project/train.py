"""Settings, then data, then the model, then a Trainer, then the run. The command and sweeps call `fit` too."""

from collections.abc import Mapping, Sequence
from os import PathLike

import lightning as L

from .config import plan as planning
from .config.keywords import as_flags, split_objects
from .config.resuming import START_ANEW
from .data.datamodule import ImageData
from .data.loading import recover_trained_images
from .errors import require
from .module import Classifier
from .runs import lifecycle, process
from .runs.trainer import build_trainer
from .storage.run_folder import Run, flatten


def fit(
    *configs: str | PathLike[str],
    name: str | None = None,
    model: Mapping[str, object] | None = None,
    data: Mapping[str, object] | None = None,
    trainer: Mapping[str, object] | None = None,
    ckpt_path: str | PathLike[str] | None = None,
    weights: str | PathLike[str] | None = None,
    seed: int | None = None,
    flags: Sequence[str] = (),
) -> Run:
    """Train a model or resume a run, as the command does, and return the run.

    Args:
        configs: Recipes' names or YAML files, as for --config.
        name: The run's folder in lightning_logs/.
        model: Arguments of Classifier.
        data: Arguments of ImageData.
        trainer: Arguments of Lightning's Trainer. Callbacks and loggers may be objects.
        ckpt_path: A checkpoint file, a run folder, "last" or "best", to resume.
        weights: The same, to start a new run from its weights.
        seed: Decides weights, order and augmentation.
        flags: More options, as on the command line. The other arguments win over them.
    """
    trainer_values, objects = split_objects(trainer or {})
    values: dict[str, object] = {"name": name, "ckpt_path": ckpt_path, "weights": weights, "seed_everything": seed}
    values |= {"model": dict(model or {}), "data": dict(data or {}), "trainer": trainer_values}
    given = flatten({key: value for key, value in values.items() if value is not None})
    with process.guarded():
        plan = planning.for_fit([*(f"--config={config}" for config in configs), *flags, *as_flags(given)])
        return train(plan, objects)


def train(plan: planning.Plan, objects: Mapping[str, object]) -> Run:
    data = load_data(plan)  # first, because it settles the classes that the net is built for
    model = build_model(plan, data)
    trainer = build_trainer(plan.trainer_arguments(objects), absent={"val", "test"} - data.splits.keys())
    if trainer.fast_dev_run:  # type: ignore[attr-defined]
        trainer.fit(model, data)
        print("fast_dev_run passed.")
        return Run(plan.root / "fast_dev_run")  # Lightning's smoke test leaves no files, so this doesn't exist
    settled = flatten({"model": dict(model.hparams), "data": dict(data.hparams)})
    return lifecycle.run_training(plan.start(settled), trainer, model, data)


def load_data(plan: planning.Plan) -> ImageData:
    data = ImageData(**plan.config.data.as_dict(), seed=plan.config.seed_everything)
    if plan.saved:
        print(f"Resuming from {plan.saved.path}")
        data.load(plan.saved.spec, plan.saved.trained_images)
        then, now = plan.saved.contents["data_fingerprint"], data.loaded.fingerprint
        require(then == now, f"The data has changed: its fingerprint was {then}, and is {now}.\n{START_ANEW}")
        same = plan.saved.contents.get("excluded") == data.loaded.excluded
        require(same, f"--data.exclude no longer leaves out the same images.\n{START_ANEW}")
        return data
    data.load(plan.spec, recover_trained_images(plan.weights, data.hparams.source) if plan.weights else None)
    require(
        "val" not in data.loaded.emptied,
        "--weights has trained on all the validation images, so none is left to score. "
        "Add new images, or train without validation: --data.val_fraction 0, and no val split.",
    )
    return data


def build_model(plan: planning.Plan, data: ImageData) -> Classifier:
    L.seed_everything(plan.config.seed_everything, workers=True)
    if plan.saved:
        return Classifier.load_from_checkpoint(plan.saved, **plan.model_changes())
    return Classifier(data.spec, **plan.config.model.as_dict(), weights=plan.weights)
