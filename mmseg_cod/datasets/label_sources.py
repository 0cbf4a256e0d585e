"""Finding the COCO, LabelMe or YOLO labels of a directory, and matching them to its images."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from mmseg_cod.datasets.categories import Categories, select_categories
from mmseg_cod.datasets.directory_names import (
    find_image_directory,
    is_image_directory,
    is_label_directory,
    is_negatives_directory,
    parse_role,
)
from mmseg_cod.datasets.file_index import derive_sample_name, index_images, scan_files
from mmseg_cod.datasets.label_formats import coco, labelme, yolo
from mmseg_cod.datasets.label_formats.files import PathResolver, read_label_text, split_foreign_path
from mmseg_cod.datasets.labels import Label, MaskSource
from mmseg_cod.datasets.scan_cache import cache_scan
from mmseg_cod.io.directories import ignore_error, list_subdirectories
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_files import IMAGE_SUFFIXES

_SUFFIXES = {"LabelMe": ".json", "YOLO": ".txt"}
_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_", "labels_")


class LabelSource(NamedTuple):
    """Where the labels of one set are."""

    format: str  # "COCO", "LabelMe" or "YOLO"
    location: Path  # the COCO file, or the directory of label files
    image_directory: Path
    subset: str | None = None  # its name among the sets that share a directory, such as "train2017"
    role: str | None = None  # the split that the subset's name or a YOLO data file gives it
    image_list: Path | None = None  # a YOLO text file that selects among the images
    is_part: bool = False  # whether the COCO file also labels the siblings of image_directory
    root: Path | None = None  # the directory of the YOLO data file that names the set


def find_label_sources(directory: Path) -> list[LabelSource]:
    """The label sets that the files and the label directories in ``directory`` define."""
    image_directory = find_image_directory(directory)
    label_directories = [child for child in list_subdirectories(directory, ignore_error) if is_label_directory(child)]
    sources = _find_coco_sources(directory, [directory, *label_directories, *filter(None, [image_directory])])
    if image_directory or contains_images(directory):
        image_directory = image_directory or directory
        for location in (*label_directories, image_directory):
            sources += _find_per_image_sources(location, image_directory)
        if not sources and _index_label_files(directory / "labels", "YOLO"):  # no stem matches, which is reported
            sources = [LabelSource("YOLO", directory / "labels", image_directory)]
    if other := next((source for source in sources if source.format != sources[0].format), None):
        raise CODError(
            f"{directory} has both {sources[0].format} labels in {sources[0].location} and {other.format} labels in "
            f"{other.location}. Move one of them out of it."
        )
    return sources


def find_declared_sources(directory: Path) -> list[LabelSource]:
    """The label sets that a YOLO data file in ``directory`` names. A set is used only for its first role."""
    if not (match := yolo.find_data_file(directory)):
        return []
    data_path, data = match
    sources: dict[Path, LabelSource] = {}
    for role, entries in (("train", data.train), ("val", data.val), ("test", data.test)):
        for entry in [entries] if isinstance(entries, str) else entries or ():
            # Roboflow's file names all three splits, even if some are absent.
            if (path := _resolve_entry(f"{data.path or ''}/{entry}", directory)) and path not in sources:
                sources[path] = _build_declared_source(path, role, directory)
    labeled_sources = [
        source for source in sources.values() if _identify_format(source.location, source.image_directory) == "YOLO"
    ]
    for source in sources.values() if labeled_sources else ():
        if source in labeled_sources or source.role == "test" or not contains_images(source.image_directory):
            continue
        if not _is_empty_directory(source.location):
            raise CODError(
                f"{data_path} names {source.image_list or source.image_directory} under {source.role}, but "
                f"{source.location} has no YOLO file for its images. Add the labels or, if no image has an object, "
                "create that directory empty."
            )
        labeled_sources.append(source)
    return labeled_sources


def _resolve_entry(entry: str, root: Path) -> Path | None:
    """Resolve a data file's entry. An absent ``test/images`` does not match ``images``, which has other splits."""
    path, parts = PathResolver(root).resolve(entry), split_foreign_path(entry)
    is_other_split = path and path.parent == root and is_image_directory(path) and parts[1:] and parse_role(parts[-2])
    return None if is_other_split else path


def _build_declared_source(path: Path, role: str, root: Path) -> LabelSource:
    """The set of the image directory or the image list ``path``."""
    image_list = path if path.is_file() else None
    directories = {image.parent for image in _read_image_list(path, root)} if image_list else {path}
    image_directory = Path(os.path.commonpath(directories))
    if len(directories) == 1:
        image_directory = find_image_directory(image_directory) or image_directory
    location = _find_label_directory(image_directory, root)
    has_label_directory = any(_find_label_directory(directory, root) != directory for directory in directories)
    if location == image_directory and has_label_directory:
        raise CODError(
            f"{path} lists images from several images/ directories below {image_directory}. Move them into one "
            "images/ directory, and their labels into one labels/ directory."
        )
    subset_directory = image_directory.parent if is_image_directory(image_directory) else image_directory
    subset = path.stem if image_list else Path(os.path.abspath(subset_directory)).name
    return LabelSource("YOLO", location, image_directory, subset, role, image_list, root=root)


def identify_label_source(location: Path, image_directory: Path | None = None) -> LabelSource | None:
    """The labels at a path that the user names: a COCO file, or a directory of label files. None for mask files."""
    if location.is_file():
        parent = location.parent
        is_nested = is_label_directory(parent) or is_image_directory(parent)
        source = _build_coco_source(location, parent.parent if is_nested else parent)
        is_part = not source.role and image_directory in _list_parts(source.image_directory)
        return source._replace(image_directory=image_directory or source.image_directory, is_part=is_part)
    if image_directory is None:
        image_directory = location
        if is_label_directory(location):
            image_directory = find_image_directory(location.parent) or location
        elif is_label_directory(location.parent) and (images := find_image_directory(location.parents[1])):
            image_directory = images / location.name
    if location != image_directory and contains_images(location):
        return None
    label_format = _identify_format(location, image_directory)
    return LabelSource(label_format, location, image_directory) if label_format else None


def index_masks_at(location: str, image_directory: str | None, categories: Categories) -> Mapping[str, MaskSource]:
    """The mask files or labels at a score file's ``gt`` location by sample name, without the invalid ones."""
    source = identify_label_source(Path(location), Path(image_directory) if image_directory else None)
    if source is None:
        return index_images(Path(location), None)[0]
    labels = read_labels(source, None, False)[0]
    return {name: select_categories(label, categories or None) for name, label in labels.items()}


@cache_scan
def read_labels(source: LabelSource, suffix: str | None, require_images: bool) -> tuple[dict[str, Label], list[str]]:
    """The labels of the images that end in ``suffix`` by sample name, and a message for each invalid or unpaired file.

    Without ``require_images``, a label that states its image's size needs no image.
    """
    if source.is_part:
        return _read_coco_part(source, suffix, require_images)
    try:
        if source.format != "COCO":
            return _read_per_image_labels(source, suffix, require_images)
        labels, errors = coco.read_coco_labels(source.location, source.image_directory, require_images)
    except CODError as error:
        return {}, [str(error)]
    return {name: label for name, label in labels.items() if _has_suffix(label.image, suffix or "")}, errors


def _read_coco_part(
    source: LabelSource, suffix: str | None, require_images: bool
) -> tuple[dict[str, Label], list[str]]:
    parent = source.image_directory.parent
    labels, errors = read_labels(LabelSource("COCO", source.location, parent), suffix, require_images)
    if name := next((name for name in labels if not _parse_subset_role(name.partition("/")[0])), None):
        errors = [
            *errors,
            f"{source.location} labels {labels[name].image}, which belongs to no split, and images in "
            f"{source.image_directory}. Put all images in directories named after splits, or none.",
        ]
    prefix = unicodedata.normalize("NFC", f"{source.image_directory.name}/")
    return {name.removeprefix(prefix): label for name, label in labels.items() if name.startswith(prefix)}, errors


def _read_per_image_labels(
    source: LabelSource, suffix: str | None, require_images: bool
) -> tuple[dict[str, Label], list[str]]:
    images, errors = index_images(source.image_directory, suffix, ignore_error)
    images = {derive_sample_name(image, source.image_directory): image for image in images.values()}
    for directory in {source.image_directory, source.location}:
        errors += map(str, scan_files(directory)[1])
    files = _index_label_files(source.location, source.format)
    is_yolo = source.format == "YOLO"
    for name, path in files.items():
        if name in images or not _is_label_file(path, source.format, source.location == source.image_directory):
            continue
        if is_yolo or require_images:
            errors.append(f"{path} has no image in {source.image_directory}. Add the image, or remove the label.")
        else:
            images[name] = source.image_directory / path.relative_to(source.location).with_suffix(".jpg")
    if source.image_list and source.root:
        listed_images = set(_read_image_list(source.image_list, source.root))
        images = {name: image for name, image in images.items() if image in listed_images}

    class_names = yolo.read_class_names(source.root or source.location) if is_yolo else {}
    labels = {}
    for name, image in images.items():
        try:
            if name in files:
                path = files[name]
                labels[name] = (
                    yolo.read_yolo_label(path, image, class_names)
                    if is_yolo
                    else labelme.read_labelme_label(path, image)
                )
            elif "/" in name and is_negatives_directory(Path(name.partition("/")[0])):
                labels[name] = Label(image, image)
            elif is_yolo:
                labels[name] = Label(source.location / f"{name}.txt", image)
            else:
                errors.append(
                    f"{image} has no LabelMe file in {source.location}, so it is either unlabeled or empty. Label it, "
                    "remove it, or move it to negatives/ if it has no object."
                )
        except CODError as error:
            errors.append(str(error))
    return labels, errors


def _find_coco_sources(directory: Path, locations: list[Path]) -> list[LabelSource]:
    paths = []
    for location in locations:
        files = _list_direct_files(location)
        image_stems = {path.stem for path in files if path.suffix.lower() in IMAGE_SUFFIXES}
        paths += [path for path in files if _has_suffix(path, ".json") and path.stem not in image_stems]
    if any(path.name.startswith("instances") for path in paths):
        paths = [path for path in paths if not path.name.startswith(_OTHER_COCO_TASKS)]
    sources = [_build_coco_source(path, directory) for path in paths if coco.is_coco_file(path)]
    if len(sources) == 1 and not sources[0].role and (parts := _list_parts(sources[0].image_directory)):
        return [
            LabelSource("COCO", sources[0].location, part, part.name, _parse_subset_role(part.name), is_part=True)
            for part in parts
        ]
    if len(sources) > 1 and (unassigned := next((source for source in sources if not source.role), None)):
        file_names = ", ".join(source.location.name for source in sources)
        raise CODError(
            f"{directory} has {len(sources)} COCO files ({file_names}), and the name of {unassigned.location} gives no "
            "split. If they label the same images, keep only one in the data root. Otherwise end each name in _train, "
            "_val or _test."
        )
    return sources


def _build_coco_source(path: Path, directory: Path) -> LabelSource:
    """``instances_val2017.json`` has its images in ``images/val2017``, ``val2017``, ``images`` or ``directory``."""
    subset = re.sub(r"^instances_|[-_.]?(annotations?|coco|instances)\b", "", path.stem, flags=re.IGNORECASE)
    role = _parse_subset_role(subset)
    image_directory = find_image_directory(directory) or directory
    for parent in (image_directory, directory):
        # CVAT's subset directory keeps its name if the user adds a split to the file's name.
        names = [subset, re.sub(r"[-_](train|val|test)$", "", subset)]
        role_names = [part.name for part in _list_parts(parent) if _parse_subset_role(part.name) == role]
        for name in names + role_names * (len(role_names) == 1):
            if name and (parent / name).is_dir() and not is_label_directory(parent / name):
                return LabelSource("COCO", path, find_image_directory(parent / name) or parent / name, subset, role)
    return LabelSource("COCO", path, image_directory, subset if role else None, role)


def _parse_subset_role(subset: str) -> str | None:
    return parse_role(re.sub(r"[-_]?\d+$", "", subset))  # as in train2017


def _list_parts(image_directory: Path) -> list[Path]:
    return [part for part in list_subdirectories(image_directory, ignore_error) if _parse_subset_role(part.name)]


def _find_per_image_sources(location: Path, image_directory: Path) -> Iterator[LabelSource]:
    """One source for each split that has a subdirectory in both directories, or else one for all images."""
    if not (label_format := _identify_format(location, image_directory)):
        return
    parts = _list_parts(image_directory)
    for part in parts:
        if _identify_format(location / part.name, part) or _is_empty_directory(location / part.name):
            yield LabelSource(label_format, location / part.name, part, part.name, _parse_subset_role(part.name))
    if not parts:
        yield LabelSource(label_format, location, image_directory)


def _identify_format(location: Path, image_directory: Path) -> str | None:
    if any(map(labelme.is_labelme_file, _index_label_files(location, "LabelMe").values())):
        return "LabelMe"
    text_files = _index_label_files(location, "YOLO")
    if text_files and image_directory.is_dir():
        images = index_images(image_directory, None, ignore_error)[0]
        is_beside_images = location == image_directory
        if any(name in images and _is_label_file(path, "YOLO", is_beside_images) for name, path in text_files.items()):
            return "YOLO"
    return None


def _is_label_file(path: Path, label_format: str, is_beside_images: bool) -> bool:
    """A text file beside the images can be a caption or a note, so its content decides."""
    if label_format == "LabelMe":
        return labelme.is_labelme_file(path)
    return not is_beside_images or yolo.is_yolo_file(path)


@cache_scan
def _index_label_files(location: Path, label_format: str) -> dict[str, Path]:
    return {
        derive_sample_name(path, location): path
        for path in _list_all_files(location)
        if _has_suffix(path, _SUFFIXES[label_format]) and path.name not in yolo.NON_LABEL_FILES
    }


def _list_all_files(directory: Path) -> list[Path]:
    return scan_files(directory)[0] if directory.is_dir() else []


@cache_scan
def _list_direct_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("[!.]*") if path.is_file())


def contains_images_directly(directory: Path) -> bool:
    return any(path.suffix.lower() in IMAGE_SUFFIXES for path in _list_direct_files(directory))


def contains_images(directory: Path) -> bool:
    return any(path.suffix.lower() in IMAGE_SUFFIXES for path in _list_all_files(directory))


def _is_empty_directory(directory: Path) -> bool:
    return directory.is_dir() and not _list_all_files(directory)


def _has_suffix(path: Path, suffix: str) -> bool:
    return path.name.lower().endswith(suffix.lower())


def _find_label_directory(image_directory: Path, root: Path) -> Path:
    """As Ultralytics does, replace the last ``images`` by ``labels``. Without one, the labels are beside the images."""
    for directory in (image_directory, *image_directory.parents):
        if directory == root:
            break
        if directory.name.lower() == "images":
            return directory.with_name("labels") / image_directory.relative_to(directory)
    return image_directory


@cache_scan
def _read_image_list(path: Path, root: Path) -> list[Path]:
    """A line is relative to the list's own directory, as in Ultralytics, or else has a tail that is in ``root``."""
    sibling_resolver, root_resolver = PathResolver(path.parent), PathResolver(root)
    images = []
    for line in filter(split_foreign_path, map(str.strip, read_label_text(path).splitlines())):
        if not (image := sibling_resolver.resolve_exactly(split_foreign_path(line)) or root_resolver.resolve(line)):
            raise CODError(f"{path} lists {line!r}, which is not in {root}. Add the image, or remove the line.")
        images.append(image)
    return images or [path]
