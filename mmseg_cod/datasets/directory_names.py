"""What a directory's name says about its content: images, masks, labels, negatives, or a split."""

import re
from pathlib import Path

from mmseg_cod.io.directories import contains_only_outputs, ignore_error, list_images, list_subdirectories
from mmseg_cod.io.errors import CODError

_IMAGE_DIRECTORY = re.compile(r"(.+[-_])?(imgs?|images?)|img_dir|jpegimages|photos", re.IGNORECASE)
_MASK_DIRECTORY = re.compile(r"(.+[-_])?(gts?|masks?)|gt_object|ground[-_ ]?truth|pixelwisegt.*", re.IGNORECASE)
_ANNOTATION_DIRECTORY = re.compile(r"ann_dir|annotations", re.IGNORECASE)  # other tools store JSON or XML there
_LABEL_DIRECTORY = re.compile(r"(.+[-_])?(labels?|annotations?|anns?|labelme|jsons?)|ann_dir", re.IGNORECASE)
NEGATIVES = "negatives"
ROLES = {
    "train": re.compile(r"(.+[-_])?train(ing|[-_]?val)?[-_]?(dataset|set)?|duts-tr|tr-.+", re.IGNORECASE),
    "val": re.compile(r"(.+[-_])?val(id|idation)?[-_]?(dataset|set)?", re.IGNORECASE),
    "test": re.compile(r"(.+[-_])?test(ing)?[-_]?(dataset|set)?|te-.+", re.IGNORECASE),
}


def is_image_directory(directory: Path) -> bool:
    return bool(_IMAGE_DIRECTORY.fullmatch(directory.name))


def is_label_directory(directory: Path) -> bool:
    return bool(_LABEL_DIRECTORY.fullmatch(directory.name))


def is_negatives_directory(directory: Path) -> bool:
    return directory.name.lower() == NEGATIVES


def is_mask_directory(directory: Path) -> bool:
    return bool(_MASK_DIRECTORY.fullmatch(directory.name))


def find_image_directory(directory: Path) -> Path | None:
    return _find_unique_subdirectory(directory, _IMAGE_DIRECTORY, "image")


def find_mask_directory(directory: Path) -> Path | None:
    if mask_directory := _find_unique_subdirectory(directory, _MASK_DIRECTORY, "mask"):
        return mask_directory
    annotation_directory = _find_unique_subdirectory(directory, _ANNOTATION_DIRECTORY, "mask")
    return annotation_directory if annotation_directory and list_images(annotation_directory, ignore_error) else None


def _find_unique_subdirectory(directory: Path, pattern: re.Pattern[str], kind: str) -> Path | None:
    matches = [child for child in list_subdirectories(directory, ignore_error) if pattern.fullmatch(child.name)]
    if len(matches) > 1:  # `predict -o` can write mask/ beside masks/
        matches = [child for child in matches if not contains_only_outputs(child)] or matches
    unqualified_matches = [child for child in matches if not re.search("[-_]", child.name) or child.name == "GT_Object"]
    matches = unqualified_matches or matches  # GT, not edge_gt
    if len({child.resolve() for child in matches}) > 1:
        raise CODError(f"{matches[0]} and {matches[1]} both look like the {kind} directory. Rename one.")
    return matches[0] if matches else None


def parse_role(name: str) -> str | None:
    return next((role for role, pattern in ROLES.items() if pattern.fullmatch(name)), None)
