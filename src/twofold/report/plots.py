"""Every plot, as a matplotlib figure."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context, rcParamsDefault
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from twofold.classifier.explain import Decisions
from twofold.media.items import spread
from twofold.runs.result import History
from twofold.studies.comparison import Comparison
from twofold.tasks.score import Answers, accuracy_by_coverage

Curves = Mapping[str, Sequence[History]]
"""By name, the histories of runs that differ in their seed."""

_STYLE: Any = {key: value for key, value in rcParamsDefault.items() if key != "backend"} | {
    "text.parse_math": False,  # a name with dollar signs stays text
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "savefig.dpi": 170,
}


@contextmanager
def _drawing(
    png: io.BytesIO, width: float, height: float, *grid: int, **options: Any
) -> Iterator[Any]:
    """Gives the axes, and then saves the figure."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height), layout="constrained")
        yield figure.subplots(*grid, **options)
        figure.savefig(png, format="png", metadata={"Software": None})


def has_curve(curves: Curves, key: str) -> bool:
    return all(sum(key in entry for entry in runs[0]) > 1 for runs in curves.values())


def by_epoch(curves: Curves, key: str) -> bytes:
    """The loss, or the error on a split."""
    with _drawing(png := io.BytesIO(), 4.4, 3) as axes:
        _plot_curves(axes, curves, key)
    return png.getvalue()


def errors_by_epoch(panels: Mapping[str, Curves]) -> bytes:
    """The DPL paper's Figure 4: each baseline's test error beside DPL's."""
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    with _drawing(png := io.BytesIO(), 4 * columns, 3 * rows, rows, columns, squeeze=False) as grid:
        for axes, (title, curves) in zip(grid.flat, panels.items(), strict=False):
            _plot_curves(axes, curves, "test_accuracy")
            axes.set_title(title, fontsize=10)
        for axes in grid.flat[len(panels) :]:
            axes.set_visible(False)
    return png.getvalue()


def _plot_curves(axes: Any, curves: Curves, key: str) -> None:
    """The mean over seeds, within their range."""
    for name, runs in curves.items():
        epochs = [number for number, entry in enumerate(runs[0], 1) if key in entry]
        values = np.array([[entry[key] for entry in run if key in entry] for run in runs])
        values = values if key == "loss" else 100 * (1 - values)
        marker = "o" if len(epochs) < 12 else ""
        (line,) = axes.plot(epochs, values.mean(0), label=name, marker=marker)
        axes.fill_between(
            epochs, values.min(0), values.max(0), color=line.get_color(), alpha=0.15, lw=0
        )
    label = "Training loss" if key == "loss" else f"{key.split('_')[0].capitalize()} error, %"
    axes.set(xlabel="Epoch", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if len(curves) > 1:
        axes.legend()


def coverage(answers: Answers) -> bytes:
    shares, accuracies = accuracy_by_coverage(answers)
    # The first few samples alone would make the line jump.
    points = [*spread(range(len(shares) // 20, len(shares)), 500), len(shares) - 1]
    with _drawing(png := io.BytesIO(), 4.4, 3) as axes:
        axes.plot(shares[points], 100 * accuracies[points])
        axes.set(
            xlabel="Share answered, the most confident first", ylabel="Accuracy, %", xlim=(0, 1.02)
        )
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return png.getvalue()


def comparison(found: Comparison) -> bytes:
    """Each seed's accuracy, joined across methods, and each gain with its interval."""
    names, places = [row.method for row in found.rows], np.arange(len(found.rows))
    with _drawing(png := io.BytesIO(), 7, 1.3 + 0.5 * len(names), 1, 2, sharey=True) as (
        left,
        right,
    ):
        left.plot(
            100 * np.array([row.accuracies for row in found.rows]),
            places,
            "o-",
            c="#b6bcc4",
            ms=4,
            lw=0.7,
        )
        left.plot([100 * row.accuracy for row in found.rows], places, "D", c="C0")
        left.set(xlabel=f"{found.split.capitalize()} accuracy, %: each seed, and the mean")
        left.set(yticks=places, yticklabels=names, ylim=(len(names) - 0.5, -0.5))
        right.axvline(0, c="#555", lw=1)
        right.set(xlabel="Gain in points, with its 95% interval")
        for place, row in enumerate(found.rows):
            if gain := row.difference:
                colour = {"better": "C2", "worse": "C3"}.get(gain.verdict, "C7")
                half = 100 * (gain.interval[1] - gain.mean) if gain.interval else 0
                right.errorbar(100 * gain.mean, place, xerr=half, fmt="D", c=colour, capsize=4)
    return png.getvalue()


def decisions(found: Decisions) -> bytes:
    """The DPN paper's Figure 5: a column a DPM, with each sample at its first score."""
    scores, classes = found.scores[:, :, 0], len(found.classes)
    numbers = np.arange(1, len(scores) + 1)
    across = numbers[:, None] + np.random.default_rng(0).uniform(-0.36, 0.36, scores.shape[1])
    low, span = scores.min(1, keepdims=True), np.ptp(scores, axis=1, keepdims=True)
    zoomed = np.where(np.isin(numbers, found.dead)[:, None], 0.5, (scores - low) / span.clip(1e-9))
    palette = (
        colormaps["tab10"](range(classes))
        if classes <= 10
        else colormaps["turbo"](np.linspace(0, 1, classes))
    )
    width = min(max(0.6 * len(scores), 6), 16)
    with _drawing(png := io.BytesIO(), width, 5, 2, 1, sharex=True) as (whole, zoom):
        whole.scatter(across, scores, s=2, lw=0)
        whole.set(ylim=(-0.02, 1.02), ylabel="First decision score")
        zoom.scatter(across, zoomed, s=5, lw=0, c=np.tile(palette[found.labels], (len(scores), 1)))
        zoom.set(xlabel="DPM, from first to last", ylabel="Each zoomed, by class", yticks=[])
        zoom.set_xticks(numbers[:: 1 + len(numbers) // 30])
        if classes <= 10:
            dots = [Line2D([], [], marker="o", ls="", c=colour) for colour in palette]
            names = [name[:20] for name in found.classes]
            zoom.figure.legend(
                dots, names, loc="outside lower center", ncols=5, fontsize=8, handletextpad=0
            )
    return png.getvalue()
