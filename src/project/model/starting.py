"""The weights that a Classifier starts with: pretrained, adapted to the data, or as its checkpoint has them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from os import PathLike
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from tqdm import tqdm

from .. import nets
from ..checks import Options
from ..data.batches import EvalBatches
from ..data.loaded import LoadedData
from ..data.source import Split
from ..errors import InputError, require, some
from ..nets import head, transfer
from ..storage import checkpoint
from ..storage.checkpoint import Checkpoint
from ..tasks import NO_THRESHOLD
from .inputs import train_size

if TYPE_CHECKING:
    from .base import BaseClassifier

Weights = str | PathLike[str] | Checkpoint
HEAD_FITTING_IMAGES = 2000
HEAD_PENALTY = 2.5e-4  # a cautious head leaves the backbone more to learn
# A checkpoint's key: the model's attribute.
STORED_ATTRIBUTES = {
    "seen": "trained_images",
    "started_trained": "is_fine_tuning",
    "flags_unfamiliar": "flags_unfamiliar",
    "familiar": "familiar",
}


def read(weights: Weights) -> Checkpoint:
    return weights if isinstance(weights, Checkpoint) else checkpoint.read(weights)


def load_pretrained(model: "BaseClassifier") -> None:
    """Load the net from --weights, or else from its published weights."""
    classes, architecture, saved = model.spec.classes, model.architecture, model.starts_from
    if saved:
        net, model.trained_images = saved.model["net"], saved.trained_images
        old_classes = saved.spec.classes if saved.spec.task == model.spec.task else ()  # logits mean another thing
        require(net == model.hparams.net, f"--weights holds the net {net}, not {model.hparams.net}.")
        print(f"Starting from the weights of {saved.path}" + ", with a new head" * set(old_classes).isdisjoint(classes))
        state = architecture.resize_weights(saved.net_weights(), model.net)
    else:
        old_classes = ()
        state = architecture.download(len(classes), architecture.input_spec(model.spec).image_size)
    model.new_classes = transfer.load_matching(model.net, model.find_head(), classes, state, old_classes)


def load_outside_net(model: "BaseClassifier") -> None:
    """The rest of --weights, such as a second head. It waits for `setup`, when a subclass has made its layers."""
    saved, model.starts_from = model.starts_from, None
    if saved is None:
        return
    own = {
        key: value for key, value in model.state_dict().items() if key.partition(".")[0] not in ("net", "temperature")
    }
    # These layers may have a row for each class, and only the head's rows are matched by name.
    stored = saved.contents["state_dict"] if saved.spec.classes == model.spec.classes else {}
    fitting = {key: stored[key] for key in own if key in stored and stored[key].shape == own[key].shape}
    model.load_state_dict(fitting, strict=False)
    if untrained := sorted(own.keys() - fitting.keys()):
        print(f"Weights outside the net that start untrained: {some(untrained, 40)}")


def require_random_weights(model: "BaseClassifier") -> None:
    """A net's function may load weights by itself, and the learning rate for random ones would wreck them."""
    with torch.random.fork_rng(devices=[]):
        twin = dict(nets.build(model.hparams.net, model.spec).named_parameters())
    matrices = {name: weight for name, weight in model.net.named_parameters() if weight.ndim > 1 and name in twin}
    # An identity or a constant is also the same in every build, but it has few distinct values.
    loaded = [w for name, w in matrices.items() if torch.equal(w, twin[name]) and len(w[0].unique()) > 2]
    require(
        sum(map(Tensor.numel, loaded)) <= sum(map(Tensor.numel, matrices.values())) / 2,
        f"The net {model.hparams.net} has the same weights whenever it is built, so it seems to be pretrained. "
        "Give it a Pretrained(...) row in NETS, as docs/extending.md shows, or choose --model.lr yourself.",
    )


def freeze(model: "BaseClassifier") -> None:
    """The options for fine-tuning leave a net with random weights alone."""
    options = model.hparams
    fraction = options.trained_share if model.is_fine_tuning else 1
    if options.freeze_backbone or fraction < 1:
        found = model.find_head()
        require(found.parameters, f"Can't freeze the backbone of {options.net}. {head.NOT_FOUND}")
        layers = transfer.backbone_layers(model.architecture.layers(model.net), found)
        frozen = layers if options.freeze_backbone else layers[: round(len(layers) * (1 - fraction))]
        for parameter in chain(*frozen):
            parameter.requires_grad = False
    if model.is_fine_tuning and options.freeze_mlps:
        transfer.freeze_mlps(model.net)


def adapt_to_data(model: "BaseClassifier", data: LoadedData) -> None:
    """What must see training images before the first step. Every device takes the same ones."""
    transfer.initialise(model.net, lambda: model.adapter(data.sample_pixels()))
    if model.hparams.balance_classes:
        model.class_weights = data.class_weights()
    if model.hparams.fit_head and model.new_classes.any() and head.can_be_fitted(model.find_head()):
        fit_head(model, data.split("train").some_of_each_class(HEAD_FITTING_IMAGES))


def fit_head(model: "BaseClassifier", images: Split) -> None:
    """Fit the rows of the new classes to the frozen features, so that the first steps don't distort those."""

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        weights = model.task.image_weights(targets, model.class_weights)
        return (model.task.losses(logits, targets, label_smoothing=0.1) * weights).sum() / len(logits)

    with evaluating(model.to(model.trainer.strategy.root_device)):
        model.adapter.train().train_size = train_size(model, step=0, epoch=0)  # the size that the first steps will see
        features, targets = head_inputs(model, images)
    head.fit_rows(model.find_head(), model.new_classes, features, targets, loss, HEAD_PENALTY)
    model.new_classes.fill_(False)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in model.modules()}
    model.eval()
    yield
    for layer, mode in modes.items():
        layer.training = mode


def head_inputs(model: "BaseClassifier", images: Split) -> tuple[list[Tensor], Tensor]:
    """(what each layer of the head is given for the images, their targets), at the speed of training's precision."""
    bf16 = model.trainer.precision == "bf16-mixed"
    batches = EvalBatches(images, 2 * model.spec.eval_batch_size, model.spec.eval_input, model.device)
    with ExitStack() as stack, torch.no_grad(), torch.compiler.set_stance("force_eager"):
        stack.enter_context(torch.autocast(model.device.type, torch.bfloat16, enabled=bf16))
        recorded = [stack.enter_context(head.recording(layer)) for layer in model.find_head().layers]
        for batch, _ in tqdm(batches, disable=None if model.trainer.progress_bar_callback else True, leave=False):
            model(batch)
    features = [torch.cat(parts or [torch.empty(0)]).float() for parts in recorded]
    return features, images.targets().to(model.device)


def restore[Model: "BaseClassifier"](
    model_class: type[Model], saved: Checkpoint, strict: bool, changes: Options
) -> Model:
    """The model that a checkpoint holds, built with no download."""
    options: Options = {**saved.model, **changes, "pretrained": False}
    try:
        model = model_class(saved.spec, **options)
        model.load_state_dict(saved.contents["state_dict"], strict)
    except (TypeError, RuntimeError) as error:
        if not any(words in str(error) for words in ("unexpected keyword argument", "in loading state_dict")):
            raise  # a fault in the code needs its traceback
        raise InputError(
            f"{saved.path} doesn't fit this code's model, which may have been edited: {error}\n"
            "To train on from the layers that still fit, use --weights."
        ) from error
    model.hparams.pretrained = saved.model["pretrained"]
    for key, attribute in STORED_ATTRIBUTES.items():
        setattr(model, attribute, saved.contents.get(key))
    model.thresholds = torch.tensor([saved.thresholds.get(name, NO_THRESHOLD) for name in saved.spec.classes])
    freeze(model)
    return model
