import pytest
import torch

from project import ImageData, Spec
from project.data.augment import AUGMENTATIONS

SPEC = Spec("abc", 24)


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_augmentation_varies_by_image_and_stays_in_range(name):
    torch.manual_seed(0)
    pair = 255 * torch.rand(2, 3, 24, 24)
    images, labels = AUGMENTATIONS[name](pair.repeat(32, 1, 1, 1), torch.arange(64) % 2, SPEC)
    assert len(images[::2].unique(dim=0)) > (1 if name == "vertical_flip" else 8)
    assert images.shape == (64, 3, 24, 24)
    assert 0 <= images.min() <= images.max() <= 255
    assert (labels.ndim == 2) == ("mix" in name)


@pytest.mark.parametrize("names", [["mixup"], ["cutmix"]])
def test_mixed_labels_are_the_shares_of_the_pixels(names):
    torch.manual_seed(0)
    labels = torch.arange(30) % 3
    images = 255 * torch.eye(3)[labels].view(30, 3, 1, 1).expand(-1, -1, 24, 24)  # each class is one colour
    images, shares = AUGMENTATIONS[names[0]](images, labels, SPEC)
    torch.testing.assert_close(images.mean(dim=(2, 3)) / 255, shares)
    assert (shares.argmax(dim=1) == labels).float().mean() > 0.9


def test_without_flip_nothing_is_mirrored():
    batches = [
        next(iter(ImageData("demo", flip=False, shift=0, augment=a).train_dataloader())) for a in ([], "vertical_flip")
    ]
    assert torch.equal(batches[0][0], batches[1][0])


def test_an_unknown_name_is_refused_with_the_known_ones(fit):
    assert "Unknown augmentation 'color'. Choose from: resized_crop" in fit("--data.augment", "mixup,color", status=2)
