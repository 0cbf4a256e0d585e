"""The explanations of the measures, and the notes under the tables."""

from collections.abc import Iterable, Iterator, Sequence

from mmseg_cod.datasets.known_sets import CHAMELEON_WARNING
from mmseg_cod.evaluation.report.rows import Row, group_rows, has_object_areas
from mmseg_cod.evaluation.report.significance import MIN_IMAGE_COUNT, RESAMPLES, SIGNIFICANCE_LEVEL, Difference

_E_MEASURE = "E-measure: agreement of each pixel and of the image's overall statistics"
_F_MEASURE = "F-measure: precision and recall combined, with more weight on precision"
MEASURE_DESCRIPTIONS = {
    "S": "Structure measure: how well the map matches the shape of the object and of its regions",
    "wF": "Weighted F-measure: precision and recall, with each error weighted by its location",
    "MAE": "Mean absolute error: the average difference between a pixel of the map and of the mask",
    **{
        f"{prefix}{letter}": f"{description}, {thresholds}"
        for letter, description in (("E", _E_MEASURE), ("F", _F_MEASURE))
        for prefix, thresholds in (
            ("adp", "at a threshold of twice the map's mean"),
            ("mean", "averaged over 256 thresholds"),
            ("max", "at the best of 256 thresholds"),
        )
    },
    "Dice": "Dice coefficient: twice the overlap of prediction and object, over the sum of their areas",
    "IoU": "Intersection over union of prediction and object",
    "rawDice": "Dice coefficient of the map as saved, without contrast stretching",
    "miss_rate": "The fraction of images whose map, as saved, has no pixel above one half",
    "BIoU": "Boundary IoU: the IoU of the pixels near the two contours, which rewards accurate edges",
}

OBJECT_SIZE = "The size of an object is the fraction of the image that its mask covers. count is the number of images."
EMPTY = "false_alarm is the fraction of these images with a positive pixel. No other table counts them."
COST = (
    "Params and Trainable are millions of parameters. GMACs are billions of multiply-accumulate operations per image. "
    "Speed and peak memory are comparable only on the same device."
)


def format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def list_dataset_warnings(datasets: Iterable[str]) -> list[str]:
    return [CHAMELEON_WARNING] if "CHAMELEON" in datasets else []


def list_row_notes(rows: Sequence[Row], columns: Sequence[str]) -> Iterator[str]:
    """Yield the notes that a ranked table of ``rows`` needs."""
    if any(row.ranks for row in rows):
        yield "The best three values of a column are bold, underlined and italic, in that order."
    if len({row.block for row in rows}) > 1:
        yield "Only the rows under one heading are ranked together, because they have the same images and protocol."
    if any(len(row.runs) > 1 for row in rows):
        yield "A row of several runs shows their mean ± their sample standard deviation."
    if "meanE" in columns and any(row.has_unspecified_e for row in rows):
        yield "† The source may report the adaptive or the maximum E, so this column is not ranked under its heading."
    if sources := group_rows((row for row in rows if not row.runs), lambda row: row.source):
        credits = []
        for source, members in sources.items():
            methods = ", ".join(dict.fromkeys(row.method for row in members))
            credits.append(f"{methods} from {'its paper' if methods == source else source}")
        yield f"Published rows are copied, and their training data can differ from yours: {'; '.join(credits)}."
    yield from list_dataset_warnings(row.test_set for row in rows)


def list_missing_data(rows: Sequence[Row], measures: Sequence[str]) -> Iterator[str]:
    """Yield a note for each of ``measures``, and for the object sizes, that older score files lack."""
    missing = {name: [row for row in rows if row.runs and name not in row.values] for name in measures}
    missing["object sizes"] = [row for row in rows if row.runs and not has_object_areas(row.runs[0])]
    for name, members in missing.items():
        if methods := dict.fromkeys(row.method for row in members):
            yield f"The score files of {', '.join(methods)} have no {name}. Score their maps again."


def list_difference_notes(differences: Sequence[Difference]) -> Iterator[str]:
    note = (
        f"Each cell is the mean difference, with its 95% paired bootstrap interval over the images ({RESAMPLES:,} "
        f"resamples). A bold difference is significant: the interval excludes 0, on at least {MIN_IMAGE_COUNT} images"
    )
    if any(entry.runs_p is not None for entry in differences):
        yield f"{note}, and a t-test between the runs, where there are several, gives p < {SIGNIFICANCE_LEVEL}."
    else:
        yield f"{note}. With one run per method, the variation between training runs is unknown."
    yield from list_dataset_warnings(entry.dataset for entry in differences)
