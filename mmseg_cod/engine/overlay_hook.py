"""Visualizations of predictions during validation and testing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_cod.datasets.readers import read_image, read_image_for_mask, read_mask
from mmseg_cod.datasets.transforms import resize_image, resize_mask
from mmseg_cod.evaluation.metric import get_object_probability, get_sample_path
from mmseg_cod.io.png import write_png_output
from mmseg_cod.io.visualization import draw_overlay, quantize_probability

_MAX_SIDE_LENGTH = 640


@HOOKS.register_module()
class CODOverlayHook(Hook):
    """Draw every image as four panels: image, ground truth, predicted mask and soft map.

    The flags of tools/test.py set the arguments.

    Args:
        draw: Save ``<dataset>/<name>.png`` under ``output_dir``.
        show: Also show each visualization, for ``wait_time`` seconds.
        output_dir: By default the visualizer's ``save_dir``, or else ``overlays/`` beside the log.
    """

    def __init__(
        self, draw: bool = False, show: bool = False, wait_time: float = 0.0, output_dir: str | None = None
    ) -> None:
        self.draw, self.show, self.wait_time, self.output_dir = draw, show, wait_time, output_dir

    def get_output_directory(self, runner: Runner) -> Path:
        directory = self.output_dir or runner.cfg.get("visualizer", {}).get("save_dir")
        return Path(directory or Path(runner.log_dir, "overlays"))

    def _after_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = (), mode: str = "train"
    ) -> None:
        if not self.draw or mode == "train":
            return
        for sample in outputs:
            mask_path = sample.get("seg_map_path")  # None for an unlabeled image, whose ground truth is drawn empty
            gt_mask = (
                read_mask(mask_path, sample.get("mask_foreground")) if mask_path else np.zeros(sample.ori_shape, bool)
            )
            scale = min(_MAX_SIDE_LENGTH / max(gt_mask.shape), 1)
            size = (max(round(gt_mask.shape[0] * scale), 1), max(round(gt_mask.shape[1] * scale), 1))
            image = (
                read_image_for_mask(sample.img_path, mask_path, size)
                if mask_path
                else read_image(sample.img_path, size)
            )
            image = resize_image(image, size)
            panels = [
                image,
                draw_overlay(image, resize_mask(gt_mask.astype(np.uint8), size) > 0),
                draw_overlay(image, get_object_probability(sample.pred_sem_seg.data, size) > 0.5),
                cv2.cvtColor(
                    quantize_probability(get_object_probability(sample.seg_logits.data, size)), cv2.COLOR_GRAY2RGB
                ),
            ]
            path = get_sample_path(self.get_output_directory(runner), sample)
            write_png_output(path, visualization := np.hstack(panels))
            if self.show:
                runner.visualizer.show(visualization, win_name=path.stem, wait_time=self.wait_time)
