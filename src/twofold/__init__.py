"""Train classifiers from little data, with Dual Pattern Learning and Decision Propagation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twofold import functional as functional
    from twofold.classifier.classifier import Classifier as Classifier
    from twofold.commands.compare import compare as compare
    from twofold.commands.decisions import decisions as decisions
    from twofold.commands.demo import demo as demo
    from twofold.commands.evaluate import evaluate as evaluate
    from twofold.commands.export import export as export
    from twofold.commands.inspect import inspect as inspect
    from twofold.commands.models import list_models as list_models
    from twofold.commands.predict import load as load
    from twofold.commands.predict import predict as predict
    from twofold.commands.reproduce import paper_table as paper_table
    from twofold.commands.reproduce import reproduce as reproduce
    from twofold.commands.train import train as train
    from twofold.errors import TwofoldError as TwofoldError
    from twofold.methods.attach import attach_ as attach_
    from twofold.methods.dpl import DPL as DPL
    from twofold.methods.dpm import DPM as DPM
    from twofold.methods.objective import Objective as Objective
    from twofold.methods.sampler import LoadShuffleSplit as LoadShuffleSplit
    from twofold.methods.step import Mix as Mix
    from twofold.models.catalogue import create_model as create_model
    from twofold.recipes.recipe import load_recipe as load_recipe

__version__ = "0.6.0"

# Names load on first use, so that `twofold --help` does not wait for torch.
_HOMES = {
    "Classifier": "classifier.classifier",
    "DPL": "methods.dpl",
    "DPM": "methods.dpm",
    "LoadShuffleSplit": "methods.sampler",
    "Mix": "methods.step",
    "Objective": "methods.objective",
    "TwofoldError": "errors",
    "attach_": "methods.attach",
    "compare": "commands.compare",
    "create_model": "models.catalogue",
    "decisions": "commands.decisions",
    "demo": "commands.demo",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "inspect": "commands.inspect",
    "list_models": "commands.models",
    "load": "commands.predict",
    "load_recipe": "recipes.recipe",
    "paper_table": "commands.reproduce",
    "predict": "commands.predict",
    "reproduce": "commands.reproduce",
    "train": "commands.train",
}
__all__ = ["functional"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name == "functional":
        return import_module("twofold.functional")
    if name in _HOMES:
        return getattr(import_module(f"twofold.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'twofold' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
