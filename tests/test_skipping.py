"""--model.skip_easy_after, with a net that doesn't learn, so that each image's loss is known."""

import lightning as L
import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

from project import Classifier, Spec, nets
from project.data.sources import demo
from project.errors import InputError

from .helpers import SMALL, rows


@pytest.fixture
def epochs(run, monkeypatch):
    """The plain losses that each of three epochs trained on. The first skips nothing."""

    def linear(classes, size):
        layer = torch.nn.Linear(3 * size * size, classes)
        layer.weight.data *= 5
        return torch.nn.Sequential(torch.nn.Flatten(), layer)

    def take_note(self, logits, labels, *rest, original=Classifier.take_note):
        losses[self.current_epoch].extend(F.cross_entropy(logits, labels, reduction="none").tolist())
        original(self, logits, labels, *rest)

    losses = [[], [], []]
    monkeypatch.setitem(nets.NETS, "linear", linear)
    monkeypatch.setitem(demo.SIZES, "train", 800)
    monkeypatch.setattr(Classifier, "take_note", take_note)
    data = "--data.source demo --data.shift 0 --data.flip false --data.val_fraction 0 --data.batch_size 80"
    model = "--model.net linear --model.lr 1e-20 --model.skip_easy_after 1 --trainer.precision 32-true"
    run("fit", *SMALL, *data.split(), *model.split(), "--trainer.max_epochs", 3)
    return [torch.tensor(epoch) for epoch in losses]


def test_half_of_the_images_train_and_the_figures_are_still_those_of_all(epochs):
    whole, *halves = epochs
    assert [len(epoch) for epoch in epochs] == [800, 400, 400]
    for half, row in zip(halves, rows("version_0")[1:], strict=True):
        assert (half > whole.quantile(0.85)).sum() == (whole > whole.quantile(0.85)).sum()
        assert half.mean() > 1.25 * whole.mean()
        assert float(row["train_loss"]) == pytest.approx(whole.mean().item(), rel=0.04)
        assert float(row["train_acc"]) == pytest.approx(float(rows("version_0")[0]["train_acc"]), abs=0.03)


def test_a_loader_that_does_not_say_which_images_it_gives_is_refused():
    loader = DataLoader(TensorDataset(torch.randn(32, 3, 16, 16), torch.arange(32) % 2), 16)
    with pytest.raises(InputError, match="skip_easy_after null"):
        L.Trainer(max_epochs=1, logger=False).fit(Classifier(Spec("ab", 16), "lean-small", skip_easy_after=1), loader)
