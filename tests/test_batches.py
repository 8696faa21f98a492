import numpy as np
import pytest
import torch
import torch.nn.functional as F

from project.data import batches
from project.data.augment import crop_and_flip
from project.module import Classifier


@pytest.mark.parametrize(("stored", "size", "shift"), [(8, 8, 2), (10, 7, 0), (9, 8, 1)])
def test_crops_are_all_the_windows_of_the_reflected_image(stored, size, shift):
    torch.manual_seed(0)
    image = torch.randint(256, (1, stored, stored, 3), dtype=torch.uint8)
    padded = F.pad(image.permute(0, 3, 1, 2), [shift] * 4, mode="reflect").permute(0, 2, 3, 1)[0]
    starts = range(len(padded) - size + 1)
    windows = [padded[y : y + size, x : x + size] for y in starts for x in starts]
    for mirrored in (False, True):
        crops = crop_and_flip(image.repeat(400, 1, 1, 1), size, shift, torch.full((400,), mirrored))
        expected = [window.flip(1) if mirrored else window for window in windows]
        assert {crop.numpy().tobytes() for crop in crops} == {window.numpy().tobytes() for window in expected}


@pytest.mark.parametrize("seed", range(20))
def test_devices_share_out_each_image_once_in_equally_many_batches(seed):
    chance = np.random.default_rng(seed)
    devices, size = int(chance.integers(1, 5)), int(chance.integers(8, 90))
    batch_size, shares = devices * int(chance.integers(2, 9)), []
    for rank in range(devices):
        order = batches.TrainOrder(size, batch_size, 0, seed, batches.Placement(rank=rank, devices=devices))
        shares.append(list(order))
        assert len(shares[-1]) == len(order) == len(shares[0])
        assert min(map(len, shares[-1])) >= 2
    assert sorted(torch.cat([torch.cat(share) for share in shares]).tolist()) == list(range(size))


@pytest.mark.parametrize(("max_batches", "length"), [(1, 5), (7, 7), (19, 19), (20, 20), (500, 20)])
def test_short_epochs_show_every_image_before_any_comes_again(max_batches, length):
    order = batches.TrainOrder(79, 4, 0, 0, batches.Placement(), max_batches)
    epochs = [list(order) for _ in range(8)]
    assert {len(order), *map(len, epochs)} == {length}
    first, second = torch.cat([batch for epoch in epochs for batch in epoch])[:158].view(2, 79).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(79))


@pytest.mark.parametrize("flip", [True, False])
def test_images_turn_round_each_epoch_unless_flip_is_off(run, monkeypatch, flip):
    epochs, step = [set(), set()], Classifier.training_step
    mirrored = set()

    def recording_step(self, batch, batch_idx):
        assert batch[0].is_contiguous(memory_format=torch.channels_last)
        epochs[self.current_epoch].update(image.numpy().tobytes() for image in batch[0])
        if self.current_epoch == 0:
            mirrored.update(image.flip(2).numpy().tobytes() for image in batch[0])
        return step(self, batch, batch_idx)

    monkeypatch.setattr(Classifier, "training_step", recording_step)
    run("fit", "--config", "demo", "--data.shift", 0, "--data.flip", flip, "--trainer.max_epochs", 2)
    assert epochs[1] == (mirrored if flip else epochs[0])
