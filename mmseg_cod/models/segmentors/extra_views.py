"""``test_cfg.extra_views`` in the test loop: the search of ``Predictor``, on the image that a data sample names."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from mmseg.models.segmentors import EncoderDecoder
from mmseg.structures import SegDataSample

from mmseg_cod.datasets.pair_sizes import is_compatible_size
from mmseg_cod.datasets.readers import read_image, read_image_for_mask, read_image_size
from mmseg_cod.io.image_frame import Size
from mmseg_cod.predict.patches import blend_patches
from mmseg_cod.predict.search import ImageSearch
from mmseg_cod.predict.settings import ViewSettings
from mmseg_cod.predict.windows import WindowLayout


def _find_source(sample: SegDataSample) -> tuple[Size, Callable[[], np.ndarray]] | None:
    """The full size of the sample's image, and a function that returns its RGB pixels."""
    image_path, mask_path, bgr = (sample.get(key) for key in ("img_path", "seg_map_path", "source_img"))
    if bgr is not None:
        return bgr.shape[:2], lambda: np.ascontiguousarray(bgr[..., ::-1])
    if image_path is None:
        return None
    size = read_image_size(image_path)
    if mask_path is None:
        return size, partial(read_image, image_path)
    if not is_compatible_size(size, sample.ori_shape[:2]):  # the mask ignores the image's EXIF orientation
        size = size[::-1]
    return size, partial(read_image_for_mask, image_path, mask_path)


def _run_network(segmentor: EncoderDecoder, images: np.ndarray) -> np.ndarray:
    bgr = torch.from_numpy(np.ascontiguousarray(images[:, ::-1]))
    batch = segmentor.data_preprocessor({"inputs": list(bgr), "data_samples": [SegDataSample() for _ in bgr]})
    unpadded_inputs = batch["inputs"][..., : images.shape[2], : images.shape[3]]
    return segmentor.encode_decode(unpadded_inputs, []).detach().cpu().numpy()


def apply_extra_views(
    segmentor: EncoderDecoder,
    settings: ViewSettings,
    sample: SegDataSample,
    padded_size: Size,
    whole_probability: np.ndarray,
    output: np.ndarray,
) -> None:
    """Correct the map ``output`` in place. A sample without an image file or array keeps the whole view's map.

    ``whole_probability`` is that map at the network's resolution, and ``padded_size`` the size of the batch.
    """
    if source := _find_source(sample):
        image_size, read_source = source
        layout = WindowLayout(image_size, settings.compute_window_size(padded_size))
        search = ImageSearch(partial(_run_network, segmentor), settings, layout, read_source)
        blend_patches(output, layout.image_box, search.compute_patches(whole_probability))
