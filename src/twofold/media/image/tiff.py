"""TIFF files, whose pages and bands may each be a stain, a wavelength or a slice."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from twofold.media.image.depth import Deep, on_white, require_size, upright, white_of

_GREY = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE


def read_tiff(
    file: io.BufferedReader,
    chosen: Sequence[int] | None,
    read_page: Callable[[int], Image.Image | Deep],
) -> Image.Image | Deep:
    """Up to three planes as the picture's channels. The planes are every band of every page, in
    order. `read_page` decodes a page that is an ordinary picture."""
    with tifffile.TiffFile(file, name="picture") as tiff:
        pages = _without_previews([page.aspage() for page in tiff.pages])
        planes = [(page, band) for page in pages for band in range(_band_count(page))]
        if chosen is None and len(planes) > 3:
            raise ValueError(
                f"it has {len(planes)} planes (pages times bands), and a model takes up to three; "
                "choose them, counting from 0, as with --set 'input.planes=[0,1,2]'"
            )
        if chosen is not None and max(chosen) >= len(planes):
            raise ValueError(f"it has no plane {max(chosen)}, which input.planes asks for")
        if chosen is None and len(pages) == 1 and _is_ordinary(pages[0]):
            return read_page(pages[0].index)
        planes = planes if chosen is None else [planes[number] for number in chosen]
        needed = {page.index: page for page, _ in planes}
        bands = {
            index: np.atleast_3d(np.asarray(read_page(index)) if _is_ordinary(page) else _raw(page))
            for index, page in needed.items()
        }
    layers = [bands[page.index][..., band] for page, band in planes]
    if len({(layer.shape, layer.dtype) for layer in layers}) > 1:
        raise ValueError("its pages differ in size or depth; choose with --set 'input.planes=[0]'")
    if len(layers) == 2:
        layers.append(np.zeros_like(layers[0]))
    return layers[0] if len(layers) == 1 else np.stack(layers, axis=2)


def _without_previews(pages: list[Any]) -> list[Any]:
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    if not pages:
        raise ValueError("it holds no picture")
    areas = [page.imagelength * page.imagewidth for page in pages]
    largest = max(areas)
    return [page for page, area in zip(pages, areas, strict=True) if area > 0.6 * largest]


def _has_alpha(page: Any) -> bool:
    """Programs mark a fourth band, such as infrared, as alpha by default. A real one is wholly
    opaque or clear in places, or else even."""
    if len(page.extrasamples) != 1 or page.photometric not in (*_GREY, PHOTOMETRIC.RGB):
        return False
    values = _stored(page)
    alpha, white = values[..., -1], white_of(values)
    if page.extrasamples[0] == EXTRASAMPLE.UNSPECIFIED:
        return bool((alpha == white).all())  # padding
    alpha = alpha[values.any(axis=2)]  # where every band is 0, there is no data
    return not alpha.size or bool(np.isin(alpha, (0, white, alpha.max())).mean() > 0.2)


def _is_ordinary(page: Any) -> bool:
    """Whether it is a picture of up to 8 bits, or one in colours that must be converted."""
    if page.photometric not in (*_GREY, PHOTOMETRIC.RGB):
        return True
    return page.bitspersample <= 8 and page.sampleformat == 1 and _has_usual_bands(page)


def _has_usual_bands(page: Any) -> bool:
    usual = 1 if page.photometric in _GREY else 3
    return page.imagedepth == 1 and page.samplesperpixel - _has_alpha(page) == usual


def _band_count(page: Any) -> int:
    if page.photometric not in (*_GREY, PHOTOMETRIC.RGB):
        return 3
    return page.imagedepth * page.samplesperpixel - _has_alpha(page)


def _stored(page: Any) -> Deep:
    require_size(page.size // 3)
    require_size(page.imagelength * page.imagewidth)
    values = page.asarray(squeeze=False, maxworkers=1).transpose(2, 3, 1, 0, 4)
    return values.reshape(*values.shape[:2], -1)


def _raw(page: Any) -> Deep:
    values = _stored(page)
    if values.dtype == np.int8:
        values = values.astype(np.int16)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        values = (
            2**page.bitspersample - 1 if values.dtype.kind == "u" else white_of(values)
        ) - values
    return upright(on_white(values) if _has_alpha(page) else values, page.tags.valueof(274, 1))
