import io
import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision.transforms import functional as reference

from twofold.media.augment import Augmentation
from twofold.media.image.modality import ImageInput
from twofold.media.store import decode_each

from helpers import store_of

COLOURS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
GREY = COLOURS[..., :1].repeat(3, axis=2)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOURS)).save(path, exif=exif)


def half_clear(path):
    alpha = np.where(np.arange(10) < 5, 255, 0).astype(np.uint8)[None].repeat(6, axis=0)
    Image.fromarray(np.dstack([COLOURS, alpha])).save(path, lossless=True)


def in_palette(path, **options):
    image = Image.fromarray(np.arange(60, dtype=np.uint8).reshape(6, 10))
    image.putpalette(COLOURS.tobytes())
    image.save(path, **options)


def clear_in_palette(path):
    in_palette(path, transparency=0)


def broken_exif(path):
    Image.fromarray(COLOURS).save(path, exif=b"Exif\0\0no table here")


def animated(path):
    first, second = Image.fromarray(COLOURS), Image.fromarray(255 - COLOURS)
    first.save(path, save_all=True, append_images=[second], lossless=True)


FIRST_CLEARED = np.where(np.arange(60).reshape(6, 10, 1), COLOURS, 255)
HALF_CLEARED = np.where(np.arange(10)[:, None] < 5, COLOURS, 255)
DEEP = GREY[..., 0].astype(np.uint16) * 257


@pytest.mark.parametrize(
    ("name", "save", "expected"),
    [
        ("a.bmp", Image.fromarray(COLOURS).save, COLOURS),
        ("grey.png", Image.fromarray(GREY[..., 0]).save, GREY),
        ("deep.png", Image.fromarray(DEEP).save, GREY),
        ("float.tif", Image.fromarray(GREY[..., 0].astype(np.float32) / 255).save, GREY),
        ("palette.gif", in_palette, COLOURS),
        ("cmyk.tif", Image.fromarray(COLOURS).convert("CMYK").save, COLOURS),
        ("turned.png", turned, COLOURS),
        ("turned.tif", turned, COLOURS),
        ("clear.png", half_clear, HALF_CLEARED),
        ("clear.webp", half_clear, HALF_CLEARED),
        ("clear.gif", clear_in_palette, FIRST_CLEARED),
        ("clear-palette.png", clear_in_palette, FIRST_CLEARED),
        ("big-endian.tif", Image.fromarray(DEEP.astype(">u2")).save, GREY),
        ("deep.pgm", Image.fromarray(DEEP).save, GREY),
        ("bits.png", Image.fromarray(GREY[..., 0] > 99).save, (GREY > 99) * 255),
        ("exif.png", broken_exif, COLOURS),
        ("moving.webp", animated, COLOURS),
        ("misnamed.JPEG", lambda path: Image.fromarray(COLOURS).save(path, "PNG"), COLOURS),
    ],
)
def test_a_file_decodes_to_the_picture_that_a_person_sees(name, save, expected, tmp_path):
    save(tmp_path / name)
    pixels, extent, _ = ImageInput(size=(6, 10), channels=3).survey(tmp_path / name, decode=True)
    assert np.array_equal(pixels, expected)
    assert extent == (6, 10)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_lossy_formats_come_upright(suffix, orientation, tmp_path):
    upright = np.array(Image.fromarray(COLOURS[:2, :3]).resize((96, 64), Image.Resampling.BILINEAR))
    stored = np.rot90(upright, {3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}.get(orientation, 0))
    if orientation in (2, 4, 5, 7):
        stored = stored[:, ::-1] if orientation < 5 else stored[::-1]
    exif = Image.Exif()
    exif[0x0112] = orientation
    if suffix == "heic":  # saved so too, by an encoder that is under the GPL
        shutil.copy(Path(__file__).parent / "heic" / f"{orientation}.heic", tmp_path / "a.heic")
    else:
        Image.fromarray(stored).save(tmp_path / f"a.{suffix}", quality=95, exif=exif.tobytes())
    modality = ImageInput(size=(64, 96), channels=3)
    pixels, extent, _ = modality.survey(tmp_path / f"a.{suffix}", decode=True)
    assert np.abs(pixels.astype(int) - upright).mean() < 3
    assert extent == modality.survey(tmp_path / f"a.{suffix}", decode=False).extent == (64, 96)


def png_header(width, height):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    size = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(size) + chunk(b"IDAT" + zlib.compress(b"\0" * 9))


def test_each_bad_file_has_its_reason(tmp_path):
    whole = io.BytesIO()
    Image.fromarray(COLOURS).resize((200, 200)).save(whole, "JPEG")
    (tmp_path / "cut.jpg").write_bytes(whole.getvalue()[:2000])
    (tmp_path / "empty.png").touch()
    (tmp_path / "script.png").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    (tmp_path / "vast.png").write_bytes(png_header(50_000, 50_000))
    os.mkfifo(tmp_path / "pipe.png")
    reasons = {"cut.jpg": "truncated", "empty.png": "not an image", "script.png": "not an image"}
    reasons |= {"vast.png": "the limit is 300,000,000", "pipe.png": "no such", "no.png": "no such"}
    found = decode_each([tmp_path / name for name in reasons], ImageInput(size=(8, 8), channels=3))
    assert all(part in reason for part, reason in zip(reasons.values(), found, strict=True))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("size", [(200, 200), (37, 61)])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(options, size, tmp_path):
    Image.fromarray(COLOURS).resize(size).save(path := tmp_path / "a.jpg", **options)
    modality, content = ImageInput(size=(16, 16), channels=3), path.read_bytes()
    (expected,) = decode_each([path], modality)
    for lost in (1, 2):
        path.write_bytes(content[:-lost])
        assert np.array_equal(*decode_each([path], modality), expected)
    for lost in (40, len(content) // 4):
        path.write_bytes(content[:-lost])
        assert "truncated" in next(decode_each([path], modality))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_pillows_lower_limit_on_pixels_neither_applies_nor_changes(name, tmp_path, monkeypatch):
    Image.fromarray(COLOURS).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert ImageInput().survey(tmp_path / name, decode=False).extent == (6, 10)
    assert Image.MAX_IMAGE_PIXELS == 10


def preprocessor(pixels, **modality):
    modality = ImageInput(channels=3, **modality)
    ours = modality.fit_preprocessor(store_of(pixels, modality), None)

    def standardised(images):
        return reference.normalize(images / 255, ours.mean, ours.std)

    return ours, standardised


def noise(*shape):
    return torch.randint(256, (*shape, 3), dtype=torch.uint8)


def test_inputs_are_standardised_by_channel():
    pixels = noise(40, 6, 10) // torch.tensor([1, 2, 8], dtype=torch.uint8)
    inputs = preprocessor(pixels, size=(6, 10))[0](pixels)
    assert_close(inputs.mean((0, 2, 3)), torch.zeros(3))
    assert_close(inputs.std((0, 2, 3), correction=0), torch.ones(3))


def test_pad_crop_and_flip_equal_torchvisions_and_reach_every_offset():
    pixels, draws = noise(600, 6, 10), torch.rand(600, 5)
    ours, standardised = preprocessor(pixels, size=(6, 10))
    inputs = ours.augment(pixels, Augmentation(crop="random", pad=2, flip=True), draws)
    padded = reference.pad(pixels.permute(0, 3, 1, 2), 2)
    crops = [reference.crop(padded, top, left, 6, 10) for top in range(5) for left in range(5)]
    options = standardised(torch.stack([*crops, *map(reference.hflip, crops)]))
    matches = (options - inputs).abs().amax((2, 3, 4)) < 1e-5
    assert matches.sum(0).tolist() == [1] * 600
    assert matches.any(1).all()


@pytest.mark.parametrize("shape", [(10, 10), (10, 16), (18, 10)])
def test_ten_crops_are_torchvisions(shape):
    pixels, modality = (
        noise(1, *shape),
        ImageInput(size=(6, 6), channels=3, short_side=10, ten_crop=True),
    )
    views = [view.tobytes() for view, _ in modality.views(store_of(pixels, modality).held[0])]
    expected = reference.ten_crop(pixels[0].permute(2, 0, 1), [6, 6])
    assert sorted(views) == sorted(crop.permute(1, 2, 0).numpy().tobytes() for crop in expected)


@pytest.mark.parametrize("shape", [(10, 16), (16, 10)])
def test_random_crops_reach_every_part_of_a_long_picture(shape):
    pixels, draws, crop = noise(1, *shape), torch.rand(3000, 5), Augmentation(crop="random")
    ours, standardised = preprocessor(pixels, size=(6, 6), short_side=10)
    store = store_of(pixels, ours.modality)
    (windows,) = store.windows([torch.zeros(3000, dtype=int)], [ours.window_places(crop, draws)])
    options = standardised(pixels[0].unfold(0, 6, 1).unfold(1, 6, 1).flatten(0, 1))
    matches = (options[:, None] - ours.augment(windows, crop, draws)).abs().amax((2, 3, 4)) < 1e-5
    assert matches.sum(0).tolist() == [1] * 3000
    assert matches[[0, -1]].any(1).all()
    assert matches.any(1).float().mean() > 0.7


def test_a_resized_crop_is_torchvisions():
    pixels = noise(1, 16, 16)
    ours, standardised = preprocessor(pixels, size=(12, 12), short_side=16)
    # A square quarter of the area, at the right edge and a quarter of the way down.
    draws = torch.tensor([[0.9, (0.25 - 0.08) / 0.92, 0.5, 1.0, 0.25]])
    inputs = ours.augment(pixels, Augmentation(crop="resized"), draws)
    expected = reference.resized_crop(pixels.permute(0, 3, 1, 2).float(), 2, 8, 8, 8, [12, 12])
    inner = ..., slice(1, -1), slice(1, -1)  # at the edge we read on into the picture
    assert_close(inputs[inner], standardised(expected)[inner], rtol=0, atol=1e-4)
