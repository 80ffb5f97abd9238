"""Whether a method's scores differ from the baseline's at the same seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

CONFIDENCE = 0.95
Verdict = Literal["better", "worse", "no clear difference", "too few seeds to tell"]


@dataclass(frozen=True)
class Difference:
    """In accuracy, from the baseline."""

    mean: float
    interval: tuple[float, float] | None
    verdict: Verdict

    def __str__(self) -> str:
        """In points."""
        span = ""
        if self.interval:
            span = " ({:+.2f} to {:+.2f})".format(*(100 * end for end in self.interval))
        return f"{100 * self.mean:+.2f}{span}"


def paired_difference(
    scores: Sequence[float], baseline: Sequence[float], comparisons: int, samples: int
) -> Difference:
    """Student's interval for the mean of the differences, widened by Bonferroni's rule so that all
    `comparisons` hold together. Each score is an accuracy on `samples`."""
    from scipy.special import stdtrit

    gains = [score - base for score, base in zip(scores, baseline, strict=True)]
    mean, count = fmean(gains), len(gains)
    if count < 2:
        return Difference(mean, None, "too few seeds to tell")
    # Accuracies move in whole samples, so a few of them can agree exactly by chance.
    spread = max(stdev(gains), 1 / samples)
    quantile = float(stdtrit(count - 1, 1 - (1 - CONFIDENCE) / 2 / comparisons))
    half = quantile * spread / count**0.5
    verdict: Verdict = "better" if mean > 0 else "worse"
    return Difference(
        mean, (mean - half, mean + half), verdict if abs(mean) > half else "no clear difference"
    )


def spread_of(values: Sequence[float]) -> float | None:
    """The standard deviation, if there are two or more."""
    return stdev(values) if len(values) > 1 else None
