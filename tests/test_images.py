import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision.transforms import functional as reference

from twofold.data.batches import Augmentation, Batcher, Preprocessing
from twofold.data.images import Framing, decode

from helpers import refused

COLOURS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
GREY = COLOURS[..., :1].repeat(3, axis=2)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOURS)).save(path, exif=exif)


def half_clear(path):
    alpha = np.where(np.arange(10) < 5, 255, 0).astype(np.uint8)[None].repeat(6, axis=0)
    Image.fromarray(np.dstack([COLOURS, alpha])).save(path)


@pytest.mark.parametrize(
    ("name", "save", "expected"),
    [
        ("a.bmp", Image.fromarray(COLOURS).save, COLOURS),
        ("grey.png", Image.fromarray(GREY[..., 0]).save, GREY),
        ("deep.png", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257).save, GREY),
        ("float.tif", Image.fromarray(GREY[..., 0].astype(np.float32) / 255).save, GREY),
        ("palette.gif", Image.fromarray(COLOURS).quantize(256).save, COLOURS),
        ("cmyk.tif", Image.fromarray(COLOURS).convert("CMYK").save, COLOURS),
        ("turned.png", turned, COLOURS),
        ("turned.tif", turned, COLOURS),
        ("clear.png", half_clear, np.where(np.arange(10)[:, None] < 5, COLOURS, 255)),
    ],
)
def test_a_file_decodes_to_the_picture_that_a_person_sees(name, save, expected, tmp_path):
    save(tmp_path / name)
    pixels = decode([tmp_path / name], Framing(size=(6, 10), channels=3)).pixels
    assert np.array_equal(pixels[0], expected)


def test_every_bad_file_is_named(tmp_path):
    Image.fromarray(COLOURS).resize((200, 200)).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:2000])
    (tmp_path / "empty.png").touch()
    with refused(r"cannot read \S*cut.jpg \(.*truncated.*\), \S*empty.png \(not an image[^,]*$"):
        decode(sorted(tmp_path.iterdir()), Framing(size=(8, 8), channels=3))


def test_data_past_the_limit_is_refused_before_any_file_is_opened(tmp_path):
    with refused("limit is 8 GiB"):
        decode([tmp_path / "absent.png"] * 100_000, Framing(size=(224, 224), channels=3))


def batcher(pixels, **framing):
    preprocessing = Preprocessing.measure(pixels, Framing(channels=3, **framing))

    def standardised(images):
        return reference.normalize(images / 255, preprocessing.mean, preprocessing.std)

    return Batcher(preprocessing, torch.device("cpu")), standardised


def noise(*shape):
    return torch.randint(256, (*shape, 3), dtype=torch.uint8)


def test_inputs_are_standardised_by_channel():
    pixels = noise(40, 6, 10) // torch.tensor([1, 2, 8], dtype=torch.uint8)
    (inputs,) = batcher(pixels, size=(6, 10))[0].views(pixels)
    assert_close(inputs.mean((0, 2, 3)), torch.zeros(3))
    assert_close(inputs.std((0, 2, 3), correction=0), torch.ones(3))


def test_pad_crop_and_flip_equal_torchvisions_and_reach_every_offset():
    pixels, chance = noise(600, 6, 10), torch.rand(600, 5)
    ours, standardised = batcher(pixels, size=(6, 10))
    inputs = ours.augment(pixels, Augmentation(crop="random", pad=2, flip=True), chance)
    padded = reference.pad(pixels.permute(0, 3, 1, 2), 2)
    crops = [reference.crop(padded, top, left, 6, 10) for top in range(5) for left in range(5)]
    options = standardised(torch.stack([*crops, *map(reference.hflip, crops)]))
    matches = (options - inputs).abs().amax((2, 3, 4)) < 1e-5
    assert matches.sum(0).tolist() == [1] * 600
    assert matches.any(1).all()


def test_ten_crops_are_torchvisions():
    pixels = noise(2, 10, 10)
    ours, standardised = batcher(pixels, size=(6, 6), short_side=10, ten_crop=True)
    expected = standardised(torch.stack(reference.ten_crop(pixels.permute(0, 3, 1, 2), [6, 6])))
    distances = torch.cdist(torch.stack(ours.views(pixels)).flatten(1), expected.flatten(1))
    assert sorted(distances.argmin(1).tolist()) == list(range(10))
    assert distances.amin(1).max() < 1e-3


def test_a_resized_crop_is_torchvisions():
    pixels = noise(1, 16, 16)
    ours, standardised = batcher(pixels, size=(12, 12), short_side=16)
    # A square quarter of the area, at the right edge and a quarter of the way down.
    chance = torch.tensor([[0.9, (0.25 - 0.08) / 0.92, 0.5, 1.0, 0.25]])
    inputs = ours.augment(pixels, Augmentation(crop="resized"), chance)
    expected = reference.resized_crop(pixels.permute(0, 3, 1, 2).float(), 2, 8, 8, 8, [12, 12])
    inner = ..., slice(1, -1), slice(1, -1)  # at the edge we read on into the picture
    assert_close(inputs[inner], standardised(expected)[inner], rtol=0, atol=1e-4)
