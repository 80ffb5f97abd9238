"""`export`: one ONNX file, checked against `predict`."""

from twofold.classifier.export import Export, export_classifier
from twofold.commands.predict import load
from twofold.console import silenced
from twofold.models.own import ModelFunction
from twofold.storage import StrPath, free_path


def export(
    run: StrPath,
    file: StrPath,
    *,
    model: ModelFunction | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Export:
    """Write the run's model with its preprocessing, views and calibration as one ONNX file.

    Nothing is written unless ONNX Runtime gives what `predict` does, on inputs of several sizes.
    """
    path = free_path(file, ".onnx", overwrite)
    with silenced(quiet):
        return export_classifier(load(run, model=model, device="cpu", precision="float32"), path)
