"""YOLO segmentation: one text file of normalized polygons for each image, and a YAML file of names and splits."""

import math
import re
from contextlib import suppress
from pathlib import Path

import msgspec
import yaml

from mmseg_cod.datasets.label_formats.files import normalize_category, pack_points, read_label_text
from mmseg_cod.datasets.labels import Label, Shape
from mmseg_cod.datasets.scan_cache import cache_scan
from mmseg_cod.io.errors import CODError

NON_LABEL_FILES = ("classes.txt", "labels.txt")  # the name lists that labelImg and Label Studio write

_COORDINATE_MARGIN = 0.5  # polygons can extend beyond the image
_LABEL_START = re.compile(r"\s*(\Z|\d+(\.0*)?([ \t]+[-+.,\deE]+){4})")


class DataFile(msgspec.Struct):
    """The keys of Ultralytics' ``data.yaml`` that are read."""

    names: list[str | int | float] | dict[int, str | int | float] | None = None
    path: str | None = None
    train: str | list[str] | None = None
    val: str | list[str] | None = None
    test: str | list[str] | None = None
    kpt_shape: list[int] | None = None


@cache_scan
def find_data_file(directory: Path) -> tuple[Path, DataFile] | None:
    """Read ``data.yaml``, or else the YAML file in ``directory`` that has the key ``names``."""
    paths = sorted(path for path in directory.glob("[!.]*.y*ml") if path.is_file())
    candidates = [path for path in paths if path.stem == "data"] or paths
    matches = [(path, data) for path in candidates if (data := _parse_data_file(path))]
    if any(data != matches[0][1] for _, data in matches):
        raise CODError(f"{' and '.join(str(path) for path, _ in matches)} describe the dataset. Name one data.yaml.")
    return matches[0] if matches else None


def _parse_data_file(path: Path) -> DataFile | None:
    text = read_label_text(path)
    if "names" not in text and "nc:" not in text:
        return None
    try:
        content = yaml.safe_load(text)
        is_data_file = isinstance(content, dict) and ("names" in content or "nc" in content)
        return msgspec.convert(content, DataFile, strict=False) if is_data_file else None
    except (yaml.YAMLError, RecursionError, msgspec.ValidationError) as error:
        raise CODError(f"{path} is not a valid YOLO data file: {' '.join(str(error).split())}. Correct it.") from None


def read_class_names(label_directory: Path) -> dict[int, str]:
    """The names in the nearest YAML data file or ``classes.txt``, at most two levels above ``label_directory``."""
    for directory in (label_directory, *label_directory.absolute().parents[:2]):
        if match := find_data_file(directory):
            path, data = match
            if data.kpt_shape:
                raise CODError(f"{path} has kpt_shape, so its labels are keypoints. Export YOLO segmentation labels.")
            names = data.names if isinstance(data.names, dict) else dict(enumerate(data.names or ()))
            return {index: normalize_category(name) for index, name in names.items()}
        if (path := directory / "classes.txt").is_file():
            return dict(enumerate(map(normalize_category, read_label_text(path).strip().splitlines())))
    return {}


def is_yolo_file(path: Path) -> bool:
    """Whether the file is empty, or starts with a class index and four numbers."""
    with suppress(CODError):
        return bool(_LABEL_START.match(read_label_text(path)))
    return False


def read_yolo_label(path: Path, image: Path, class_names: dict[int, str]) -> Label:
    shapes = []
    for line_number, line in enumerate(read_label_text(path).splitlines(), 1):
        try:
            if values := line.split():
                shapes.append(_parse_line(values, class_names))
        except ValueError as error:
            raise CODError(
                f"{path}, line {line_number}: {str(error)[:120]}. A YOLO segmentation line is a class index, then "
                "at least 3 x y pairs between 0 and 1, separated by spaces."
            ) from None
    return Label(path, image, None, tuple(shapes))


def _parse_line(values: list[str], class_names: dict[int, str]) -> Shape:
    class_index, *coordinates = map(float, values)
    if class_index < 0 or not class_index.is_integer():
        raise ValueError(f"the class is {values[0]}")
    category = class_names.get(int(class_index), str(int(class_index)))
    if len(coordinates) in (4, 5):  # a fifth number is a detector's confidence
        return Shape(category, "box")
    if len(coordinates) < 6 or len(coordinates) % 2:
        raise ValueError(f"the class is followed by {len(coordinates)} numbers")
    for value in coordinates:
        if not -_COORDINATE_MARGIN <= value <= 1 + _COORDINATE_MARGIN:
            raise ValueError(f"the coordinate {value:g} is not normalized")
    return Shape(category, _classify_polygon(coordinates), pack_points(coordinates))


def _classify_polygon(coordinates: list[float]) -> str:
    """Normalization turns a rotated rectangle into a parallelogram, whose diagonals have the same midpoint."""
    if len(coordinates) != 8:
        return "yolo_polygon"
    x0, y0, x1, y1, x2, y2, x3, y3 = coordinates
    if math.hypot(x0 + x2 - x1 - x3, y0 + y2 - y1 - y3) > 0.01 * math.hypot(x2 - x0, y2 - y0):
        return "yolo_polygon"
    is_axis_aligned = len({x0, x1, x2, x3}) == len({y0, y1, y2, y3}) == 2
    return "yolo_rectangle" if is_axis_aligned else "yolo_rotated_rectangle"
