"""From files to augmented batches, against torchvision's transforms on single samples."""

import pytest
import torch
from torch.nn import functional as F
from torchvision import tv_tensors
from torchvision.transforms import v2

import fake_data
from ovnni.core.labels import VOID
from ovnni.core.member import Augmentation
from ovnni.core.preprocessing import PIXEL_SCALES, Preprocessing
from ovnni.data.augmentation import augment
from ovnni.data.residency import resident
from ovnni.data.samples import image_files
from ovnni.data.split import Split
from ovnni.training.batches import Batches, Images

CPU = torch.device("cpu")
PREPROCESSING = Preprocessing(3, (16, 20), *PIXEL_SCALES["unit"])


def by_torchvision(image, mask, how):
    if how.scale:
        factor = torch.empty(()).uniform_(*how.scale).item()
        size = [round(side * factor) for side in image.shape[1:]]
    crop = v2.RandomCrop(
        how.crop or image.shape[1:], pad_if_needed=True, fill={tv_tensors.Mask: VOID, "others": 0}
    )
    if how.scale:
        image = v2.functional.resize(image, size)
        mask = F.interpolate(mask[None, None].float(), size, mode="nearest-exact")[0, 0].short()
    image, mask = crop(image, tv_tensors.Mask(mask))
    if how.jitter:
        image = v2.ColorJitter(how.jitter, how.jitter, how.jitter)(image)
    return image, mask.as_subclass(torch.Tensor)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "how",
    [
        Augmentation(scale=(0.5, 1.6), jitter=0.4),
        Augmentation(scale=(0.55, 1.1), crop=(20, 44)),
        Augmentation(crop=(9, 7)),
        Augmentation(jitter=0.3),
    ],
)
def test_a_batch_is_augmented_as_torchvision_would_each_sample(how, channels):
    torch.manual_seed(0)
    images, masks = torch.rand(12, channels, 31, 47), torch.randint(9, (12, 31, 47)).short()
    torch.manual_seed(1)
    samples = [by_torchvision(*sample, how) for sample in zip(images, masks, strict=True)]
    expected_images, expected_masks = map(torch.stack, zip(*samples, strict=True))
    torch.manual_seed(1)
    images, masks = augment(images, masks, how)
    torch.testing.assert_close(images, expected_images, rtol=0, atol=1e-4)
    assert (
        masks == expected_masks
    ).float().mean() > 0.995  # A centre on an edge may go either way.


def files_of(sizes, top):
    paths = [
        fake_data.save(fake_data.texture(index, size), top / f"{index}.png")
        for index, size in enumerate(sizes)
    ]
    return Split(image_files(paths), torch.arange(len(paths)))


@pytest.mark.parametrize(
    ("sizes", "kept_as"),
    [
        ([(24, 30)] * 6, (torch.uint8, 24, 30)),
        ([(80, 100)] * 6, (torch.float32, 16, 20)),
        ([(24, 30)] * 5 + [(16, 20)], (torch.float32, 16, 20)),
    ],
)
def test_decoded_images_are_kept_in_their_smallest_form_and_give_the_same_batches(
    sizes, kept_as, tmp_path
):
    split = files_of(sizes, tmp_path)
    decoded = resident(split, PREPROCESSING, CPU)
    assert (decoded.images.dtype, *decoded.images.shape[2:]) == kept_as

    def epoch(source, workers):
        how = Augmentation(flip=True, scale=(0.8, 1.2), jitter=0.2)
        return list(Batches(Images(source, PREPROCESSING), 2, how, 0, CPU, workers))

    torch.testing.assert_close(epoch(decoded, 0), epoch(split, 3), rtol=0, atol=1e-6)
