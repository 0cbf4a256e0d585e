"""Loading, resizing and packing. As everywhere in MMSegmentation, ``img`` is (H, W, 3) uint8 BGR."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmcv.transforms import BaseTransform
from mmengine.structures import PixelData
from mmengine.utils import to_2tuple
from mmseg.datasets.transforms import PackSegInputs
from mmseg.registry import TRANSFORMS

from mmseg_cod.datasets.pair_sizes import is_compatible_size
from mmseg_cod.datasets.readers import format_size, read_image, read_image_size, read_mask, read_paired_image
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.resizing import Resizing, resize_image

Results = dict[str, Any]
Size = tuple[int, int]  # height, width
Window = tuple[slice, slice]  # rows, columns


def get_source_size(transforms: Sequence[Any]) -> Size | None:
    """The minimum (height, width) at which to decode an image for ``transforms``. None is the full size."""
    for transform in transforms:
        if not isinstance(transform, LoadPhoto | LoadMask):
            return getattr(transform, "source_size", None)
    return None


def reject_reduce_zero_label(reduce_zero_label: bool | None) -> None:
    if reduce_zero_label:
        raise CODError(
            "reduce_zero_label=True would ignore the background, which is label 0 of a binary mask. Set "
            "reduce_zero_label=False. If the masks store the object as 2, also set mask_foreground=2 in CODDataset."
        )


def resize_mask(mask: np.ndarray, size: Size, soft: bool = False) -> np.ndarray:
    """Resize a mask in [0, 1] with the image's filter, so the two stay aligned. ``soft`` gives float32, not uint8.

    A mask with other labels, such as the ignore index or further classes, keeps them through nearest neighbors.
    """
    if mask.max() > 1:
        labels = cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return labels.astype(np.float32 if soft else np.uint8)
    return _decode_mask(resize_image(_encode_mask(mask), size), soft)


def _encode_mask(mask: np.ndarray) -> np.ndarray:
    return (mask * 255).astype(np.uint8, copy=False)


def _decode_mask(values: np.ndarray, soft: bool) -> np.ndarray:
    return values / np.float32(255) if soft else (values > 127).view(np.uint8)


def resize_pair(
    image: np.ndarray, mask: np.ndarray, size: Size, soft: bool = False, window: Window = np.s_[:, :]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``window`` of ``resize_image`` and of ``resize_mask``, faster and with other rounding."""
    if mask.max() > 1 or image.shape != (*mask.shape, 3) or image.dtype != np.uint8:
        return resize_image(image, size)[window], resize_mask(mask, size, soft)[window]
    pixels = cv2.cvtColor(image, cv2.COLOR_BGR2BGRA)  # four channels take no longer than three
    cv2.insertChannel(_encode_mask(mask), pixels, 3)
    y_step, x_step = mask.shape[0] / size[0], mask.shape[1] / size[1]
    if max(y_step, x_step) <= 1:  # upsampling needs no antialiasing, so only the window is computed
        rows, columns = range(size[0])[window[0]], range(size[1])[window[1]]
        matrix = np.array([[x_step, 0, (columns[0] + 0.5) * x_step - 0.5], [0, y_step, (rows[0] + 0.5) * y_step - 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        pixels = cv2.warpAffine(pixels, matrix, (len(columns), len(rows)), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    else:  # torch has a vectorized version of Pillow's filter
        batch = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
        pixels = F.interpolate(batch, size, mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()[window]
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR), _decode_mask(cv2.extractChannel(pixels, 3), soft)


def materialize_flip(image: np.ndarray) -> np.ndarray:
    """Copy the mirrored view that ``RandomFlip`` returns. OpenCV's implicit copy of such a view is much slower."""
    return cv2.flip(image[:, ::-1], 1) if image.strides[1] < 0 else image


def build_image_results(rgb: np.ndarray, full_size: Size) -> Results:
    """The pipeline's entries for a loaded image. ``rgb`` may be a reduced decode of ``full_size``."""
    return {"img": cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), "img_shape": rgb.shape[:2], "ori_shape": full_size}


@TRANSFORMS.register_module()
class LoadPhoto(BaseTransform):
    """Read ``img_path``, oriented to match ``seg_map_path`` if the sample has one.

    Without ``img_path``, it takes the BGR array ``img``, as MMSegmentation's inference APIs pass it.
    ``source_img`` then keeps that array, from which ``test_cfg.extra_views`` crops.
    """

    def transform(self, results: Results) -> Results:
        image_path, mask_path = results.get("img_path"), results.get("seg_map_path")
        if image_path is None:
            size = results["img"].shape[:2]
            return results | {"img_path": None, "img_shape": size, "ori_shape": size, "source_img": results["img"]}
        min_size = results.get("decode_size")
        if mask_path is None:
            rgb, size = read_image(image_path, min_size), read_image_size(image_path)
        else:
            rgb, size, results["mask_shape"] = read_paired_image(image_path, mask_path, min_size)
        return results | build_image_results(rgb, size)


@TRANSFORMS.register_module()
class LoadMask(BaseTransform):
    """Read ``seg_map_path`` as 0 and 1, whatever the file stores. Without a path it does nothing."""

    def transform(self, results: Results) -> Results:
        if results.get("seg_map_path") is None:
            return results
        reject_reduce_zero_label(results.get("reduce_zero_label"))
        mask = read_mask(results["seg_map_path"], results.get("mask_foreground")).astype(np.uint8)
        mask_size = mask.shape
        if not is_compatible_size(results["ori_shape"], mask.shape):  # another loader oriented the image
            raise CODError(
                f"{results['seg_map_path']} is {format_size(mask.shape)} but its image was loaded as "
                f"{format_size(results['ori_shape'])}. Load the image with dict(type='LoadPhoto')."
            )
        if "scale_factor" not in results:  # otherwise this is a test pipeline, which keeps the mask's size
            if results["img_shape"] == results["ori_shape"]:
                results["img"] = resize_image(results["img"], mask.shape)
                results["img_shape"] = mask.shape
            elif results.get("decode_size"):  # a large image, decoded at a reduced scale
                mask = resize_mask(mask, results["img_shape"])
        # Stock segmentors predict at ori_shape, and IoUMetric compares that prediction with the mask.
        return results | {"ori_shape": mask_size, "gt_seg_map": mask, "seg_fields": ["gt_seg_map"]}


@TRANSFORMS.register_module()
class ResizePair(BaseTransform):
    """Resize the image, and the mask if it is loaded.

    Args:
        size: (height, width), or the side of a square.
        keep_ratio: Keep the aspect ratio: scale the short side to ``min(size)``, unless the long side would
            exceed ``max(size)``, and round both up to multiples of 32.
        soft_mask: Keep the mask's edges as fractions, for a head with one logit.
        exact: False, for training, is faster and rounds pixels differently from the test protocol.
    """

    def __init__(
        self, size: int | Sequence[int], keep_ratio: bool = False, soft_mask: bool = False, exact: bool = True
    ) -> None:
        self.size, self.soft_mask, self.exact = tuple(to_2tuple(size)), soft_mask, exact
        self.resizing = Resizing(self.size, keep_ratio)
        self.source_size = self.resizing.decode_size

    def transform(self, results: Results) -> Results:
        old_size = results["img"].shape[:2]
        size = self.resizing.compute_size(old_size)
        image, mask = results["img"], results.get("gt_seg_map")
        if mask is not None and self.exact:
            results["gt_seg_map"] = resize_mask(mask, size, self.soft_mask)
        elif mask is not None:
            image, results["gt_seg_map"] = resize_pair(image, mask, size, self.soft_mask)
        factors = (size[1] / old_size[1], size[0] / old_size[0])
        return results | {"img": resize_image(image, size), "img_shape": size, "scale_factor": factors}


@TRANSFORMS.register_module()
class PackCODInputs(PackSegInputs):
    """``PackSegInputs`` that keeps soft masks soft, and the names that the metric needs.

    Args:
        meta_keys: As for ``PackSegInputs``. The keys that ``CODMetric`` reads are always added.
        soft_mask: False rounds a soft mask to integer labels, which a head with two logits needs.
    """

    meta_keys: tuple[str, ...]

    def __init__(self, meta_keys: Sequence[str] | None = None, soft_mask: bool = True) -> None:
        super().__init__()
        metric_keys = ("img_path", "seg_map_path", "mask_shape", "mask_foreground", "dataset_name", "sample_name")
        requested_keys = self.meta_keys if meta_keys is None else meta_keys
        self.meta_keys = tuple(dict.fromkeys([*requested_keys, *metric_keys, "source_img"]))
        self.soft_mask = soft_mask

    def transform(self, results: Results) -> Results:
        soft = "gt_seg_map" in results and results["gt_seg_map"].dtype.kind == "f"
        mask = results.pop("gt_seg_map") if soft else None
        if "img" in results and results["img"].shape[2:] == (3,) and results["img"].dtype == np.uint8:
            planes = np.stack(cv2.split(materialize_flip(results["img"])))  # faster than the base class's transpose
            results = results | {"img": planes.transpose(1, 2, 0)}
        packed = super().transform(results)
        if mask is not None:
            labels = torch.from_numpy(mask.copy())[None]
            packed["data_samples"].gt_sem_seg = PixelData(data=labels if self.soft_mask else labels.round().long())
        return packed


@TRANSFORMS.register_module()
class PackTTAViews(BaseTransform):
    """Resize and pack one view per scale and flip, for ``CODTTAModel``. Each is resized from the original image."""

    def __init__(
        self, size: int | Sequence[int], scales: Sequence[float] = (1.0,), flip: bool = True, keep_ratio: bool = False
    ) -> None:
        sides = to_2tuple(size)
        self.resizes = [ResizePair([round(side * scale / 32) * 32 for side in sides], keep_ratio) for scale in scales]
        self.source_size = max(resize.source_size or (0, 0) for resize in self.resizes)
        self.flip, self.pack = flip, PackCODInputs()

    def transform(self, results: Results) -> Results:
        views = [resize(dict(results)) for resize in self.resizes]
        if self.flip:
            views += [v | {"img": cv2.flip(v["img"], 1), "flip": True, "flip_direction": "horizontal"} for v in views]
        packed = [self.pack(view) for view in views]
        return {key: [view[key] for view in packed] for key in ("inputs", "data_samples")}
