"""A third modality, which `test_architecture.py` adds to a copy of the package."""

from dataclasses import dataclass

import numpy as np
import torch

from twofold.media.defaults import Defaults
from twofold.media.items import Reading
from twofold.media.modality import Modality, Preprocessor, Preview, Signature
from twofold.media.sketcher import SIZE, Sketcher
from twofold.storage import from_plain, to_plain


class NoSketches(Sketcher):
    def agree(self, ours, theirs, same_label):
        return same_label


class SeriesDefaults(Defaults):
    def model(self, goal):
        return "compact-small"

    def for_fine_tuning(self, goal, backbone, views):
        return {"series.length": 32}

    def for_scratch(self, goal, backbone):
        return {"series.length": 32}, 0.1

    def scratch_augmentation(self, backbone, epochs):
        return {}


class SeriesPreprocessor(Preprocessor):
    def forward(self, views):
        ramp = torch.linspace(-1, 1, views.shape[1])[:, None]
        return (views[:, None, :, None] * ramp).expand(-1, 1, -1, 16)

    def augment(self, windows, augmentation, draws):
        return self(windows)

    def describe(self):
        return to_plain(self.modality)


@dataclass(frozen=True)
class SeriesInput(Modality):
    length: int = 16

    kind = description_key = "series"
    suffixes = ("npy",)
    in_memory_form = "takes files"
    sketcher = NoSketches()
    signature = Signature("series", ("batch",), {}, "")

    @property
    def input_shape(self):
        return 1, self.length, 16

    def for_model(self, architecture):
        return self

    def defaults(self, examples):
        return SeriesDefaults()

    def summary(self):
        return f"{self.length} values"

    @classmethod
    def takes(cls, thing, rate):
        return False

    def is_batch(self, array):
        return array.ndim > 1

    def content_of(self, thing, rate):
        return thing

    def survey(self, item, decode):
        return Reading(series := self.decode(item), (len(series), 1), bytes(SIZE))

    def decode(self, item):
        return np.load(item)

    def sizes(self, extents):
        return {"length": extents[:, 0]}

    def window(self, array, down, along):
        return array

    def views(self, array):
        yield array, 1

    def fit_preprocessor(self, store, weights):
        return SeriesPreprocessor(self)

    @classmethod
    def restore_preprocessor(cls, plain, source):
        return SeriesPreprocessor(from_plain(cls, plain, source))

    def preview(self, view, inputs):
        return Preview((255 * view.clip(0, 1)).astype(np.uint8)[None, :, None])

    def exported_views(self, raw):
        return raw[:, None], torch.ones(())

    def export_checks(self, rng):
        return [rng.normal(size=(2, self.length)).astype(np.float32)]
