"""The significance of the difference between two methods, over the test images and over the training runs."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
from scipy import stats

from mmseg_cod.evaluation.report.rows import Row, list_common_images
from mmseg_cod.evaluation.summary import IMAGE_MEAN_MEASURES

RESAMPLES = 5000
SIGNIFICANCE_LEVEL = 0.05
MIN_IMAGE_COUNT = 6  # with fewer, differences that all have one sign occur by chance with a probability above 0.05
_MAX_BATCH_ELEMENT_COUNT = 2**21  # 16 MB of resampled float64 values


class Difference(NamedTuple):
    """``method`` minus ``other``, as the mean over their common images, with its 95% interval."""

    dataset: str
    method: str
    other: str
    images: int
    measure: str
    difference: float
    low: float
    high: float
    runs_p: float | None
    """The p-value of a t-test between the runs of the two methods, or None if each has one run."""

    @property
    def is_significant(self) -> bool:
        excludes_zero = self.images >= MIN_IMAGE_COUNT and (self.low > 0 or self.high < 0)
        return excludes_zero and (self.runs_p is None or self.runs_p < SIGNIFICANCE_LEVEL)


def compute_differences(row: Row, other: Row, measures: Sequence[str]) -> list[Difference]:
    """Compare two measured rows in each of ``measures`` that is a mean over images. They must share two images."""
    images = list_common_images(row.runs[0], other.runs[0])
    names = [name for name in measures if name in IMAGE_MEAN_MEASURES and name in row.values and name in other.values]
    if len(images) < 2 or not names:
        return []
    values = np.array([[row.per_image[i][name] - other.per_image[i][name] for i in images] for name in names])
    labels = row.dataset, row.method, other.method, len(images)
    return [
        Difference(*labels, name, float(mean), float(low), float(high), _test_runs(row, other, images, name))
        for name, mean, low, high in zip(names, values.mean(axis=1), *_compute_intervals(values), strict=True)
    ]


def _test_runs(row: Row, other: Row, images: Sequence[str], measure: str) -> float | None:
    """Run Welch's t-test. If one method has a single run, assume that it has the other's variance."""
    a, b = ([fmean(run["per_image"][i][measure] for i in images) for run in r.runs] for r in (row, other))
    if len(a) == len(b) == 1:
        return None
    if len(set(a)) == len(set(b)) == 1:  # no variance, so t is undefined
        return float(a[0] == b[0])
    deviation_a, deviation_b = (stdev(sample) if len(sample) > 1 else 0 for sample in (a, b))
    statistics = fmean(a), deviation_a, len(a), fmean(b), deviation_b, len(b)
    return float(stats.ttest_ind_from_stats(*statistics, equal_var=min(len(a), len(b)) == 1).pvalue)


def _compute_intervals(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper 95% bounds of the mean of each row of (measures, images) ``values``.

    The 2.5th and 97.5th percentiles are too close on few images, so this is Hesterberg's expanded percentile interval.
    """
    count = values.shape[1]
    quantile = np.sqrt(count / (count - 1)) * stats.t.isf(SIGNIFICANCE_LEVEL / 2, count - 1)
    return stats.bootstrap(
        (values,),
        np.mean,
        axis=1,
        method="percentile",
        confidence_level=1 - 2 * stats.norm.sf(quantile),
        n_resamples=RESAMPLES,
        batch=max(_MAX_BATCH_ELEMENT_COUNT // values.size, 1),
        random_state=np.random.default_rng(0),  # SciPy before 1.15 has no `rng`
    ).confidence_interval
