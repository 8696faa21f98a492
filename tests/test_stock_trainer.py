"""The classes on their own, with Lightning's stock Trainer and other people's modules."""

from pathlib import Path

import lightning as L
import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import v2

from project import Classifier, ImageData, Spec, load, nets

from .helpers import SEED, checkpoint, make_folder, same_weights, stock, summary

TINY = "timm/test_resnet.r160_in1k"


def small_data(source="demo", **options):
    return ImageData(source, **{"batch_size": 30, "image_size": 16, "min_batches": 0} | options)


def stripes(count):
    """Normalised images whose class is the direction of their stripes."""
    labels = torch.arange(count) % 2
    across = torch.randn(count, 3, 16, 1, generator=torch.Generator().manual_seed(count)).expand(-1, -1, -1, 16)
    return TensorDataset(torch.where(labels.view(-1, 1, 1, 1) == 0, across, across.transpose(2, 3)), labels)


def test_fit_validate_test_predict_and_every_way_to_open_the_checkpoint(run):
    data, trainer = small_data(), stock()
    model = Classifier(data.spec, net="fast-small")
    trainer.fit(model, data)
    assert trainer.validate(model, data)[0]["val_loss"] > 0
    accuracy = trainer.test(model, data)[0]["test_acc"]
    probabilities, test = torch.cat(trainer.predict(model, data)), data.splits["test"]
    assert (probabilities.argmax(dim=1) == test.labels).float().mean().item() == pytest.approx(accuracy)
    path = trainer.checkpoint_callback.best_model_path
    assert same_weights(Classifier.load_from_checkpoint(path).state_dict(), model.state_dict())
    torch.testing.assert_close(load(path)(test.images[test.rows]), probabilities)
    assert f"Test accuracy {accuracy:.2%}" in run("test", "--ckpt_path", path)
    assert "--weights" in run("fit", "--ckpt_path", path, status=2)


@pytest.mark.parametrize("step", [3, 4])
def test_ckpt_path_resumes(step):
    def train(ckpt_path=None):
        torch.manual_seed(SEED)
        data, saving = small_data(), ModelCheckpoint("saves", "{step}", every_n_train_steps=1, save_top_k=-1)
        model = Classifier(data.spec, net="fast-small")
        stock(callbacks=[saving], max_epochs=3).fit(model, data, ckpt_path=ckpt_path)
        return model.state_dict()

    assert same_weights(train(), train(f"saves/step={step}.ckpt"))


class OtherData(L.LightningDataModule):
    def __init__(self, folder):
        super().__init__()
        self.save_hyperparameters()

    def train_dataloader(self):
        return DataLoader(stripes(64), 16, shuffle=True)

    def val_dataloader(self):
        return DataLoader(stripes(20), 16)


@pytest.mark.parametrize("as_module", [False, True])
def test_the_users_own_loaders(run, photos, as_module):
    model, data = Classifier(Spec(["across", "down"], 16), net="fast-small"), OtherData(Path("x"))
    trainer = stock(max_epochs=8)
    untouched = model.net[0].filters.clone()
    trainer.fit(model, *([data] if as_module else [data.train_dataloader(), data.val_dataloader()]))
    assert trainer.callback_metrics["val_acc"] > 0.9
    assert not torch.equal(model.net[0].filters, untouched)
    images, labels = stripes(10).tensors
    assert torch.equal(torch.cat(trainer.predict(model, DataLoader(images, 4))).argmax(dim=1), labels)
    path = trainer.checkpoint_callback.best_model_path
    assert load(path).classes == ("across", "down")
    assert "0.png: " in run("predict", "--ckpt_path", path, photos / "cats" / "0.png")
    assert "--data.source" in run("test", "--ckpt_path", path, status=2)


def test_the_data_under_another_module():
    class Linear(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(3 * 16 * 16, 10), 0

        def training_step(self, batch):
            self.seen += len(batch[1])
            return F.cross_entropy(self.layer(batch[0].flatten(1)), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    model = Linear()
    stock().fit(model, small_data())
    assert model.seen == 2 * 90


def test_a_loader_needs_no_trainer_and_each_pass_is_a_new_epoch():
    data = small_data()
    for _ in range(2):  # before a Trainer has had the data, and after
        loader = data.train_dataloader()
        first, second = ([labels for _, labels in loader] for _ in range(2))
        assert torch.cat(first).bincount().tolist() == [9] * 10
        assert not torch.equal(first[0], second[0])
        assert next(iter(data.val_dataloader()))[0].shape == (10, 3, 16, 16)
        stock(max_epochs=1).fit(Classifier(data.spec, net="fast-small"), data)


def test_data_without_validation_or_test(photos):
    data, trainer = small_data(photos, val_fraction=0), stock(max_epochs=1)
    trainer.fit(Classifier(data.spec, net="fast-small"), data)
    assert "val_acc" not in trainer.callback_metrics
    with pytest.raises(ValueError, match="has no test split"):
        trainer.test(trainer.lightning_module, data)


def test_the_data_follows_a_loaded_model_and_a_checkpoint_must_fit_the_model(trained, trained_once):
    path = trained / "checkpoints" / "best.ckpt"
    data = ImageData(trained_once / "photos", mean=[0, 0, 0])
    results = stock().test(Classifier.load_from_checkpoint(path), data)
    assert results[0]["test_loss"] == pytest.approx(summary("done")["test_loss"], abs=1e-5)
    with pytest.raises(ValueError, match="The checkpoint has the classes"):
        stock().test(Classifier(Spec("abc", 16), net="fast-small"), DataLoader(stripes(4)), ckpt_path=path)


@pytest.mark.parametrize(
    ("group", "name", "value"),
    [
        ("model", "optimizer", "sdg"),
        ("model", "net", "vgg"),
        ("model", "lr", -1.0),
        ("model", "plateau_on", "val_acc"),
        ("data", "batch_size", 0),
        ("data", "std", [1.0, 0.0, 1.0]),
        ("data", "source", "nowhere"),
    ],
)
def test_constructors_give_the_commands_messages(run, group, name, value):
    with pytest.raises(ValueError, match=name) as caught:
        Classifier(Spec("ab", 16), **{"lr": 0.1, name: value}) if group == "model" else ImageData(**{name: value})
    assert f"Error: {caught.value}\n" in run("fit", "--config", "demo", f"--{group}.{name}", value, status=2)


def test_constructors_check_types_and_keep_plain_values():
    with pytest.raises(ValueError, match="takes bool, not 'false'"):
        ImageData("demo", flip="false")
    assert type(Classifier(Spec("ab", 16), lr=np.float64(0.1)).hparams.lr) is float


def test_pretrained_weights_get_their_own_normalisation_and_a_safe_rate(hub):
    data = small_data(image_size=32)
    model, published = Classifier(data.spec, net=TINY), timm.get_pretrained_cfg(TINY.removeprefix("timm/"))
    assert torch.equal(model.net.conv1[0].weight, hub["conv1.0.weight"])
    assert (model.hparams.optimizer, model.hparams.lr) == ("adamw", 1e-4)
    assert Classifier(data.spec, net=TINY, optimizer="sgd").hparams.lr == 1e-3
    assert Classifier(data.spec, net=TINY, pretrained=False).hparams.optimizer == "muon"
    trainer = stock(max_epochs=1)
    trainer.fit(model, data)
    hub.clear()
    opened, seen = Classifier.load_from_checkpoint(trainer.checkpoint_callback.best_model_path), []
    opened.net.register_forward_pre_hook(lambda net, inputs: seen.append(inputs[0]))
    opened(next(iter(data.test_dataloader()))[0])
    assert data.spec.std != published.std
    pixels = data.splits["test"].images.permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(seen[0], v2.functional.normalize(pixels, published.mean, published.std))


@pytest.mark.parametrize("net", nets.NETS)
def test_a_new_model_looks_at_its_input(net):
    logits = Classifier(Spec("ab", 16), net=net).eval()(stripes(2).tensors[0])
    assert not torch.equal(logits[0], logits[1])


@pytest.mark.parametrize(
    "map_location", [None, torch.device("cpu"), lambda storage, location: storage, {"cuda:0": "cpu"}]
)
def test_map_location_takes_what_torch_load_takes(trained, map_location):
    model = Classifier.load_from_checkpoint(trained / "checkpoints" / "last.ckpt", map_location=map_location)
    assert same_weights(model.state_dict(), checkpoint("done")["state_dict"])


def test_map_location_decides_the_device(trained):
    for map_location in ("meta", {"cpu": "meta"}):
        assert (
            Classifier.load_from_checkpoint(trained / "checkpoints" / "last.ckpt", map_location).device.type == "meta"
        )


def test_lr_find_is_refused_with_the_reason_and_the_trainer_still_works():
    data, trainer = small_data(), stock(max_epochs=1)
    model = Classifier(data.spec, net="fast-small")
    with pytest.raises(ValueError, match="ratios"):
        Tuner(trainer).lr_find(model, data)
    trainer.fit(model, data)
    assert trainer.global_step == 3


def test_mixup_can_be_dropped_into_the_training_step():
    class Mixing(Classifier):
        def training_step(self, batch, batch_idx):
            return super().training_step(v2.MixUp(num_classes=2)(*batch), batch_idx)

    trainer = stock(max_epochs=6)
    trainer.fit(Mixing(Spec("ab", 16), net="fast-small"), OtherData(None))
    assert trainer.callback_metrics["val_acc"] > 0.9
    assert trainer.callback_metrics["train_acc"] > 0.7


def test_predict_gives_every_image_in_the_order_of_its_items(trained, trained_once):
    model, predictor = Classifier.load_from_checkpoint(trained / "checkpoints" / "best.ckpt"), load(trained)
    for source, count in [(make_folder(Path("new"), seed=5), 49), (trained_once / "photos", 21)]:
        data = ImageData(source)
        probabilities = torch.cat(stock().predict(model, data))
        assert [Path(item).name for item in data.predict_items[:3]] == ["0.png", "1.png", "2.png"]
        expected = [answer.probability for answer in predictor.predict(data.predict_items)]
        assert len(expected) == count
        assert probabilities.amax(dim=1).tolist() == pytest.approx(expected, abs=1e-5)
