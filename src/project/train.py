"""Settings, then data, then the model, then a Trainer, then the run. The command and sweeps call `fit` too."""

from collections.abc import Mapping, Sequence
from os import PathLike

import lightning as L

from .config import plan as planning
from .config.keywords import as_flags, split_objects
from .config.resuming import START_ANEW
from .data import loading
from .data.datamodule import ImageData
from .data.options import SourceOptions
from .data.pictures.tiff import AS_IN_FORMAT_2
from .data.trained_images import NO_RECORD
from .errors import InputError, require
from .module import Classifier
from .runs import lifecycle, process
from .runs.trainer import build_trainer
from .storage.checkpoint import Checkpoint
from .storage.run_folder import Run, flatten

READ_OTHERWISE = (
    "If the files are as they were, the release that began this run misread them, so it can't resume. "
    "Its checkpoints still predict."
)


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
        return resumed(data, plan.saved)
    trained = plan.weights and loading.recover_trained_images(plan.weights, SourceOptions.among(data.hparams))
    if plan.weights and not trained:
        print(NO_RECORD)
    data.load(plan.spec, trained or None, plan.split_like)
    require(
        "val" not in data.loaded.emptied,
        "--weights has trained on all the validation images or their groups, so none is left to score. "
        "Add new images, or train without validation: --data.val_fraction 0, and no val split.",
    )
    return data


def resumed(data: ImageData, saved: Checkpoint) -> ImageData:
    print(f"Resuming from {saved.path}")
    advice = START_ANEW if "reading" in saved.contents else f"{READ_OTHERWISE}\n{START_ANEW}"
    try:
        loaded = data.serve(loading.load_to_resume(SourceOptions.among(data.hparams), saved), saved.trained_images)
    except InputError as error:
        raise InputError(f"The run can't resume. {error}\n{advice}") from error
    lost_planes = any(AS_IN_FORMAT_2 in note for note in loaded.notes)
    require(not lost_planes, f"The run can't resume: it decoded the TIFFs named above wrongly.\n{START_ANEW}")
    then, now = saved.contents["data_fingerprint"], loaded.fingerprint
    require(then == now, f"The data has changed: its fingerprint was {then}, and is {now}.\n{advice}")
    same = saved.contents.get("excluded") == loaded.excluded
    require(same, f"--data.exclude no longer leaves out the same images.\n{START_ANEW}")
    return data


def build_model(plan: planning.Plan, data: ImageData) -> Classifier:
    L.seed_everything(plan.config.seed_everything, workers=True)
    if plan.saved:
        return Classifier.load_from_checkpoint(plan.saved, **plan.model_changes())
    return Classifier(data.spec, **plan.config.model.as_dict(), weights=plan.weights)
