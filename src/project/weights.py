"""A Classifier that begins with trained weights: to go on from them on other data, or as its checkpoint has it."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from . import checkpoint
from .errors import InputError, require
from .nets import head, start

Weights = str | PathLike[str] | checkpoint.Saved


def _read(weights: Weights) -> checkpoint.Saved:
    return weights if isinstance(weights, checkpoint.Saved) else checkpoint.read(weights)


def start_from(model: Any, weights: Weights | None) -> None:
    """A checkpoint's weights, or else the net's published ones."""
    classes, kind = model.spec.classes, model.kind
    if weights:
        saved = _read(weights)
        net, their_classes, model.seen = saved.model["net"], saved.spec.classes, saved.seen
        require(net == model.hparams.net, f"--weights holds the net {net}, not {model.hparams.net}.")
        print(f"Starting from the weights of {saved.path}" + ", with a new head" * (their_classes != classes))
        state = kind.refit(saved.net_weights(), model.net)
    else:
        their_classes = ()
        state = kind.download(len(classes), kind.expected(model.spec).image_size)
    model.new_classes = start.adopt(model.net, model.class_layers(), classes, state, their_classes)


def fit_new_head(model: Any, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Before the first step, fit the last layer to the classes that are new to it."""
    model.to(model.trainer.strategy.root_device).eval()
    bf16 = model.trainer.precision == "bf16-mixed"

    def forward(images: Tensor) -> Tensor:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
            return model.net(model.resized(model.adapter(images)))

    head.fit_new_rows(model.class_layers(), model.new_classes, forward, batches, model.class_weights)
    model.new_classes.fill_(False)
    model.train()


def restore(model_class: Any, weights: Weights, strict: bool, changes: dict[str, Any]) -> Any:
    """The model that a checkpoint holds, built with no network."""
    saved = _read(weights)
    try:
        model = model_class(saved.spec, **saved.model | changes | {"pretrained": False})
        model.load_state_dict(saved.contents["state_dict"], strict)
    except (TypeError, KeyError, RuntimeError) as error:
        raise InputError(
            f"{saved.path} doesn't fit this code's model, which may have been edited: {error}\n"
            "To train on from the layers that still fit, use --weights."
        ) from error
    model.hparams.pretrained, model.seen = saved.model["pretrained"], saved.seen
    model.familiarity.reference = saved.contents.get("familiar")
    model.started_trained = saved.contents.get("started_trained", False)
    start.freeze(model.net, model.kind, model.hparams, model.started_trained)
    return model
