"""twofold as a scikit-learn classifier, which trains in memory and writes no run folder."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from twofold.console import silenced
from twofold.data.sources.any_source import read_table
from twofold.device.hardware import Hardware
from twofold.errors import InputError
from twofold.models.own import ModelFunction
from twofold.recipes.recipe import Recipe
from twofold.recipes.request import Request
from twofold.recipes.resolve import resolve
from twofold.storage import StrPath
from twofold.training.fit import fit


class TwofoldClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The parameters are `twofold.train`'s. `X` holds paths, images, or waveforms at `rate`.

    It trains on every sample that `fit` is given. After that, `classifier_` is what `twofold.load`
    would return, with the places in `classes_` for its classes' names.
    """

    def __init__(
        self,
        *,
        effort: str | None = None,
        recipe: StrPath | Recipe = "auto",
        model: str | ModelFunction | None = None,
        method: str | None = None,
        epochs: int | None = None,
        pretrained: bool | None = None,
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
        rate: int | None = None,
        device: str = "auto",
        quiet: bool = True,
    ) -> None:
        self.effort, self.recipe, self.model, self.method = effort, recipe, model, method
        self.epochs, self.pretrained, self.seed, self.settings = epochs, pretrained, seed, settings
        self.rate, self.device, self.quiet = rate, device, quiet

    def fit(self, X: Any, y: Any) -> Self:
        check_classification_targets(y := column_or_1d(y, warn=True))
        classes, numbers = np.unique(y, return_inverse=True)
        named = {name: getattr(self, name) for name in ("model", "method", "epochs", "pretrained")}
        settings = {**(self.settings or {}), "data.holdout": 0}
        request = Request.of(self.recipe, settings, self.effort, seed=self.seed, **named)
        with silenced(self.quiet):
            samples = _samples(X)
            are_files = any(isinstance(each, str | PathLike) for each in samples)
            rate = [int(self.rate)] if self.rate and not are_files else []
            table = read_table((samples, *rate, numbers))
            setup = resolve(request, table, Hardware.choose(self.device))
            if damaged := setup.dataset.table.damaged:  # no folder would record that it is left out
                raise InputError(f"cannot read {damaged[0].item}: {damaged[0].reason}")
            self.classifier_ = fit(setup.dataset, setup.recipe, setup.hardware)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        rate = int(self.rate) if self.rate else None
        with silenced(True):
            found = self.classifier_.predict(samples := _samples(X), rate=rate)
        if failed := next((each for each in found if each.error), None):
            raise InputError(f"cannot read {failed.path}: {failed.error}")
        if len(found) != len(samples):
            raise InputError("each row of X must be one sample, and not a folder or a pattern")
        return np.array([list(each.probabilities.values()) for each in found])

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


def _samples(X: Any) -> list[Any]:
    """A table with one column, as a pipeline hands on, stands for that column."""
    is_column = tuple(getattr(X, "shape", ()))[1:] == (1,)
    return list(np.asarray(X)[:, 0] if is_column else X)
