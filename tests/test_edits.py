"""The ordinary edits that people make to a template."""

import signal

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from project import Classifier, ImageData, Spec, load, nets
from project.model import familiarity, optim

from .helpers import LOGS, TINY, assert_same_run, checkpoint, rows, same_weights, stock, summary


def stop_at_step(monkeypatch, step):
    def stop(self, optimizer):
        if self.global_step == step:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Classifier, "on_before_optimizer_step", stop)


@pytest.mark.parametrize("options", [[], ["--trainer.accumulate_grad_batches", 2], TINY])
def test_a_textbook_training_step(fit, edit, hub, monkeypatch, photos, options):
    monkeypatch.setattr(familiarity, "LEAST_VAL_IMAGES", 5)  # as many as `photos` has
    returned = []

    @edit
    class Textbook(Classifier):
        def training_step(self, batch, batch_idx):
            images, labels = batch
            self(images.flip(3))  # a second pass must not confuse anything
            loss = F.cross_entropy(self(images), labels)
            returned.append(loss.item() * len(labels))
            self.log("train_loss", loss)  # by step, as in Lightning's own examples
            return loss

    assert "train loss" in fit("--name", "whole", *options)
    assert float(rows("whole")[1]["train_loss"]) == pytest.approx(sum(returned[6:]) / 44)
    assert rows("whole")[1]["train_acc"] == ""
    assert (load("whole").predict(photos / "cats" / "0.png")[0].unfamiliar is not None) == (options == TINY)
    with monkeypatch.context() as patch:
        stop_at_step(patch, 4 if "--trainer.accumulate_grad_batches" in options else 8)
        fit("--name", "stopped", *options, status=143)
    fit("--name", "stopped", "--ckpt_path", "last", *options)
    assert_same_run("whole", "stopped")


def test_a_textbook_validation_step_and_optimizer(fit, run, edit):
    @edit
    class Textbook(Classifier):
        def validation_step(self, batch, batch_idx):
            self.log("val_loss", F.cross_entropy(self(batch[0]), batch[1]))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    assert "give --model.monitor one of: val_loss" in fit(status=2)
    fit("--model.monitor", "val_loss")
    lowest = min(float(row["val_loss"]) for row in rows("version_0"))
    assert f"Validation loss {lowest:.4f}" in run("validate", "--ckpt_path", "best")


def test_plateau_watches_the_loss_that_a_textbook_step_returns(fit, monkeypatch):
    watched = []
    monkeypatch.setattr(Classifier, "training_step", lambda self, batch, _: F.cross_entropy(self(batch[0]), batch[1]))
    monkeypatch.setattr(optim.Schedule, "step_plateau", lambda self, loss: watched.append(loss))
    fit("--model.schedule", "plateau", "--model.plateau_on", "train_loss")
    assert watched == [float(row["train_loss"]) for row in rows("version_0")]


@pytest.mark.parametrize(
    "hook", ["training_step", "forward", "validation_step", "configure_optimizers", "on_fit_start"]
)
def test_an_error_in_the_users_code_keeps_its_traceback_and_its_folder(fit, monkeypatch, hook):
    monkeypatch.setattr(Classifier, hook, lambda *args: int("mine"))
    with pytest.raises(ValueError, match="mine") as caught:
        fit()
    assert type(caught.value) is ValueError
    assert summary("version_0")["status"] == "failed"


def test_so_does_one_in_a_constructor_when_a_checkpoint_opens(trained, monkeypatch):
    monkeypatch.setitem(nets.NETS, "fast-small", lambda classes, size: len(classes))
    with pytest.raises(TypeError, match="has no len"):
        load("best")


class WithMoreParameters(Classifier):
    def __init__(self, spec, **options):
        super().__init__(spec, **options)
        self.second_head, self.log_scale = nn.Linear(3, 3), nn.Parameter(torch.zeros(()))
        self.teacher = nn.Linear(3, 3).requires_grad_(False)

    def loss(self, logits, targets):
        return super().loss(logits * self.log_scale.exp(), targets) + F.cross_entropy(self.second_head(logits), targets)


@pytest.mark.parametrize("optimizer", optim.DEFAULT_LR)
def test_parameters_outside_the_net_train(photos, optimizer):
    data = ImageData(photos, image_size=16, batch_size=8, min_batches=0)
    model = WithMoreParameters(data.spec, net="fast-small", optimizer=optimizer, weight_decay=0.1)
    before = {name: value.clone() for name, value in model.named_parameters() if not name.startswith("net.")}
    stock(max_epochs=1).fit(model, data)
    moved = {name for name, value in before.items() if not torch.equal(value, model.get_parameter(name))}
    assert moved == {"second_head.weight", "second_head.bias", "log_scale"}


def test_a_loss_module_takes_the_place_of_the_method():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.log_scale = nn.Parameter(torch.zeros(()))

        def forward(self, logits, targets):
            return F.cross_entropy(logits * self.log_scale.exp(), targets)

    model = Classifier(Spec("ab", 16), net="fast-small")
    model.loss = Scaled()
    stock(max_epochs=1).fit(model, loader(16))
    assert model.state_dict()["loss.log_scale"] != 0


def test_parameters_outside_the_net_resume_exactly_and_weights_takes_them(fit, edit, monkeypatch):
    edit(WithMoreParameters)
    fit("--name", "whole")
    with monkeypatch.context() as patch:
        stop_at_step(patch, 8)
        fit("--name", "stopped", status=143)
    fit("--name", "stopped", "--ckpt_path", "last")
    assert_same_run("whole", "stopped")
    fit("--name", "again", "--weights", "whole", "--model.lr", 1e-30)
    before, after = (checkpoint(name, "best")["state_dict"]["second_head.weight"] for name in ("whole", "again"))
    assert torch.equal(before, after)


class Cosine(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(classes, features))

    def forward(self, features):
        return 10 * F.linear(F.normalize(features), F.normalize(self.weight))


class Net(nn.Module):
    """Its head is neither the last layer to be defined, nor the last to run, nor alone in having three rows."""

    def __init__(self, classes, head):
        super().__init__()
        self.classifier = head(24, classes)
        self.body = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Conv2d(3, 6, 3), nn.AdaptiveAvgPool2d(2), nn.Flatten())
        self.gate, self.auxiliary = nn.Linear(24, 24), nn.Linear(24, classes)

    def forward(self, images):
        features = self.body(images)
        logits = self.classify(features * self.gate(features).sigmoid())
        self.auxiliary_logits = self.auxiliary(features)
        return logits

    def classify(self, features):
        return self.classifier(features)


@pytest.mark.parametrize(
    "head", [nn.Linear, Cosine, lambda *sizes: nn.utils.parametrizations.weight_norm(nn.Linear(*sizes))]
)
def test_the_head_is_the_layer_that_gives_the_logits(fit, monkeypatch, photos, head):
    monkeypatch.setitem(nets.NETS, "mine", lambda classes, size: Net(classes, head))
    fit("--name", "first", "--model.net", "mine")
    predictor = load("first")
    logits = predictor.model.net.classifier(predictor.embed(photos / "owls"))
    expected = [answer.probability for answer in predictor.predict(photos / "owls")]
    assert predictor.model.probabilities(logits).amax(dim=1).tolist() == pytest.approx(expected)
    fit("--name", "probe", "--model.net", "mine", "--weights", "first", "--model.freeze_backbone", "true")
    before, after = checkpoint("first", "best")["state_dict"], checkpoint("probe")["state_dict"]
    moved = {key.split(".")[1] for key in before if key.startswith("net.") and not torch.equal(before[key], after[key])}
    assert moved == {"classifier"}


def test_a_head_that_is_never_called_trains_and_predicts_but_gives_no_embeddings(fit, monkeypatch, photos):
    monkeypatch.setattr(Net, "classify", lambda self, x: F.linear(F.normalize(x), F.normalize(self.classifier.weight)))
    monkeypatch.setitem(nets.NETS, "mine", nets.Pretrained(lambda classes, size, pretrained: Net(classes, nn.Linear)))
    fit("--model.net", "mine")
    assert checkpoint("version_0")["state_dict"]["net.classifier.weight"].norm(dim=1).min() > 0.2  # not from zero
    assert load("best").predict(photos / "cats" / "0.png")[0].label
    with pytest.raises(ValueError, match="a module that the net calls"):
        load("best").embed(photos / "cats")


def test_everything_calls_forward(fit, edit, photos):
    @edit
    class NeverOwls(Classifier):
        def forward(self, images):
            return super().forward(images) - torch.tensor([0, 0, 50])

    fit("--model.tta", "true", "--trainer.max_epochs", 1)
    assert summary("version_0")["train_loss"] > 7 < summary("version_0")["val_loss"]  # a fifth of the images are owls
    assert all(answer.top[-1][0] == "owls" for answer in load("best").predict(photos / "owls", top_k=3))


def test_a_forward_that_goes_around_a_pretrained_nets_head(fit, edit, hub, photos):
    @edit
    class OwnHead(Classifier):
        def __init__(self, spec: Spec, **options):
            super().__init__(spec, **options)
            self.classifier = nn.Linear(self.net.num_features, len(spec.classes))

        def forward(self, images):
            return self.classifier(self.net.forward_features(self.adapter(images)).amax(dim=(2, 3)))

    fit(*TINY)
    (answer,) = load("best").predict(photos / "cats" / "0.png")
    assert (summary("version_0")["status"], answer.unfamiliar) == ("finished", None)


@pytest.mark.parametrize("skipped", [{0}, {2, 5}, set(range(6))])
def test_returning_none_skips_a_batch(fit, edit, skipped):
    moved = []

    @edit
    class Skipping(Classifier):
        def training_step(self, batch, batch_idx):
            self.before = self.net[-1].weight.detach().clone()
            return None if batch_idx in skipped else super().training_step(batch, batch_idx)

        def on_train_batch_end(self, *args):
            moved.append(not torch.equal(self.before, self.net[-1].weight))

    fit("--trainer.gradient_clip_val", 1)
    assert moved == [index not in skipped for index in range(6)] * 2
    assert summary("version_0")["status"] == "finished"


def test_an_option_whose_value_is_a_dictionary(fit, run, edit, photos):
    @edit
    class WithCosts(Classifier):
        def __init__(self, spec: Spec, costs: dict[str, float] | None = None, **options):
            super().__init__(spec, **options)
            self.save_hyperparameters()

    costs = ["--model.costs", '{"cats": 2.5, "v1.2": 1}']
    fit(*costs)
    assert load("best").model.hparams.costs == {"cats": 2.5, "v1.2": 1}
    assert "Epoch 3/3" in fit("--ckpt_path", "last", *costs, "--trainer.max_epochs", 3)
    assert "keeps its settings" in run("fit", "--ckpt_path", "last", "--model.costs", '{"cats": 9}', status=2)
    run("fit", "--config", LOGS / "version_0" / "config.yaml")
    assert checkpoint("version_1")["hyper_parameters"]["costs"] == {"cats": 2.5, "v1.2": 1}


@pytest.mark.parametrize("value", [{1, 2}, signal.SIGINT, {"loss": torch.ones(1)}])
def test_an_option_that_no_checkpoint_could_hold_is_refused_before_training(value):
    class WithAnything(Classifier):
        def __init__(self, spec, anything, ignore=()):
            super().__init__(spec, net="fast-small")
            self.save_hyperparameters(ignore=ignore)

    trainer = stock(max_epochs=1)
    with pytest.raises(ValueError, match="can't hold the model option anything"):
        trainer.fit(WithAnything(Spec("ab", 16), value), loader(16))
    assert trainer.global_step == 0
    trainer.fit(WithAnything(Spec("ab", 16), value, ignore=["anything", "ignore"]), loader(16))
    assert load(trainer.checkpoint_callback.best_model_path).classes == ("a", "b")


@pytest.fixture
def own_pretrained():
    published, downloads = Net(7, nn.Linear).state_dict(), []

    def build(classes, size, pretrained=True):
        net = Net(classes, nn.Linear)
        if pretrained:
            downloads.append(size)
            net.load_state_dict({key: value for key, value in published.items() if len(value) != 7}, strict=False)
        return net

    return build, published, downloads


def test_a_pretrained_net_of_the_users_own_is_fine_tuned(run, monkeypatch, photos, own_pretrained):
    build, published, downloads = own_pretrained
    monkeypatch.setitem(nets.NETS, "mine", nets.Pretrained(build, image_size=20, mean=(0.1, 0.2, 0.3)))
    assert "Using the finetune recipe" in run("fit", "--data.source", photos, "--model.net", "mine")
    model = load("best").model
    assert (model.hparams.optimizer, model.spec.image_size, model.spec.mean) == ("adamw", 20, (0.1, 0.2, 0.3))
    assert 0 < (model.net.gate.weight - published["gate.weight"]).abs().max() < 0.02
    assert downloads == [20]


def test_one_that_is_not_declared_is_refused_rather_than_wrecked(fit, monkeypatch, own_pretrained):
    monkeypatch.setitem(nets.NETS, "mine", own_pretrained[0])
    assert "Pretrained(...) row" in fit("--model.net", "mine", status=2)
    fit("--model.net", "mine", "--model.optimizer", "adamw", "--model.lr", 1e-4)


def loader(height, width=None):
    return DataLoader(TensorDataset(torch.randn(8, 3, height, width or height), torch.arange(8) % 2), batch_size=4)


@pytest.mark.parametrize("method", ["validate", "test"])
def test_only_fit_changes_the_model(method):
    model = Classifier(Spec("ab", 16), net="fast-small", temperature=7.7)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    getattr(stock(), method)(model, loader(16))
    assert same_weights(before, model.state_dict())


@pytest.mark.parametrize("method", ["fit", "validate", "test", "predict"])
@pytest.mark.parametrize("shape", [(24, 24), (16, 20)])
def test_batches_of_another_size_are_refused(method, shape):
    with pytest.raises(ValueError, match=f"{shape[0]}x{shape[1]} pixels, and the model's spec says 16x16"):
        getattr(stock(), method)(Classifier(Spec("ab", 16), net="fast-small"), loader(*shape))


def test_overriding_a_hook_that_the_base_class_needs_is_an_error_without_super():
    with pytest.raises(TypeError, match=r"must call super\(\).setup"):
        type("Forgetful", (Classifier,), {"setup": lambda self, stage: None})

    class Careful(Classifier):
        def setup(self, stage):
            super().setup(stage)

        def on_train_batch_start(self, batch, batch_idx):
            """This one needs no call of super."""

        def configure_callbacks(self):
            return [LambdaCallback()]

    model = Careful(Spec("ab", 16), net="fast-small")
    unwhitened = model.net[0].filters.clone()
    stock(max_epochs=1).fit(model, loader(16))
    assert not torch.equal(model.net[0].filters, unwhitened)
