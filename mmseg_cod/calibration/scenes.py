"""Scenes with and without an object, cut from one annotated image at the same sizes and scales."""

import zlib
from typing import NamedTuple

import cv2
import numpy as np

from mmseg_cod.datasets.augmentation import ObjectFreeCrop, seed_temporarily


class Scene(NamedTuple):
    image: np.ndarray  # (H, W, 3) uint8 RGB
    has_object: bool


def cut_matched_scenes(image: np.ndarray, mask: np.ndarray, name: str, adds_reflection: bool = False) -> list[Scene]:
    """Return an object-free window, and a window of the same size on the object, so that blur is equal in both.

    The list is empty if ``mask`` is empty or leaves no object-free window. ``name`` seeds the windows.
    ``adds_reflection`` appends the first window, reflected to the image's size: an empty scene that is as sharp as a
    whole image. Use it for fitting only, since its symmetry makes it easy to recognize.
    """
    scenes = []
    for has_object in (False, True):
        with seed_temporarily(zlib.crc32(name.encode("utf-8", "surrogateescape"))):
            crop = ObjectFreeCrop(object_prob=has_object)({"img": image, "gt_seg_map": mask.astype(np.uint8)})
        if crop["gt_seg_map"].any() != has_object:
            return []
        scenes.append(Scene(crop["img"], has_object))
    if adds_reflection:
        bottom, right = np.subtract(mask.shape, scenes[0].image.shape[:2]).tolist()
        scenes.append(Scene(cv2.copyMakeBorder(scenes[0].image, 0, bottom, 0, right, cv2.BORDER_REFLECT), False))
    return scenes
