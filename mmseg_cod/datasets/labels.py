"""The reference to one image's ground truth where no mask file exists. `readers.read_mask` rasterizes it."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmseg_cod.io.image_frame import Size

BACKGROUND_CATEGORIES = frozenset({"background", "_background_", "__background__", "__ignore__"})


class Shape(NamedTuple):
    """One annotation, in the coordinates of its file format."""

    category: str
    kind: str
    """The format and the geometry, as in ``"coco_rle"``, or else ``"box"`` or ``"line"``, which have no outline."""
    points: bytes = b""
    """x and y in turn, as float64."""
    bitmap: bytes = b""
    """COCO's compressed RLE, or LabelMe's PNG."""


@dataclass(frozen=True)
class Label:
    """The shapes of one image. It is accepted wherever the path of a mask file is, also as ``seg_map_path``."""

    path: Path
    """The label file, which need not exist for an empty YOLO label. For an image in ``negatives/``, that image."""
    image: Path
    size: Size | None = None
    """The (height, width) that the label file states. None is the size of ``image`` after EXIF orientation."""
    shapes: tuple[Shape, ...] = field(default=(), repr=False)
    categories: tuple[str, ...] | None = None
    """The categories that count as object. None is all but ``BACKGROUND_CATEGORIES``."""
    is_in_shared_file: bool = False
    """Whether ``path`` is a COCO file, which labels other images too."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return f"{self.path} ({self.image.name})" if self.is_in_shared_file else str(self.path)

    @property
    def has_object(self) -> bool:
        return any(map(self.is_object, self.shapes))

    def is_object(self, shape: Shape) -> bool:
        if self.categories is None:
            return shape.category.lower() not in BACKGROUND_CATEGORIES
        return shape.category in self.categories

    def compute_digest(self) -> bytes:
        """Hash all that determines the mask, and no path."""
        shapes = [(self.is_object(shape), *shape) for shape in self.shapes]
        return hashlib.sha256(ascii((self.size, shapes)).encode()).digest()


MaskSource = Path | Label
"""A mask file, or a label."""


def get_set_location(mask: str | MaskSource, sample_name: str) -> Path:
    """The directory or the COCO file that holds the ground truth of the sample's set."""
    if isinstance(mask, Label) and mask.is_in_shared_file:
        return mask.path
    return Path(mask).parents[sample_name.count("/")]
