"""Images and masks as an MMEngine dataset."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log
from mmengine.structures import PixelData
from mmseg.registry import DATASETS

from mmseg_cod.datasets.categories import Categories, describe_labels, parse_categories
from mmseg_cod.datasets.exclusions import TEST_REPEATS, Entry, exclude_pairs, is_test_repeat, parse_exclude
from mmseg_cod.datasets.explicit_sets import identify_benchmark, list_explicit_pairs, list_unlabeled_images
from mmseg_cod.datasets.file_index import Suffixes
from mmseg_cod.datasets.inversion import reject_inverted_set
from mmseg_cod.datasets.known_sets import identify_benchmark_by_files
from mmseg_cod.datasets.layouts import Pair, find_sets, find_splits, join_sets, require_data_root
from mmseg_cod.datasets.readers import Foreground, read_mask
from mmseg_cod.datasets.scan_cache import share_scans
from mmseg_cod.datasets.skipped_files import find_skipped_files
from mmseg_cod.datasets.stock_pipeline import replace_stock_transforms
from mmseg_cod.datasets.transforms import get_source_size, reject_reduce_zero_label
from mmseg_cod.datasets.validation_split import select_held_out_names
from mmseg_cod.datasets.verify import verify_pairs
from mmseg_cod.io.errors import CODError, raise_errors
from mmseg_cod.io.text import escape_unprintable


def _check_selection(
    data_root: str | None, split: str | None, val_fraction: float, data_prefix: dict[str, str] | None, ann_file: str
) -> None:
    """Validate the arguments that select the files: either ``data_root`` and ``split``, or ``data_prefix``."""
    example = "data_prefix=dict(img_path='img_dir/train', seg_map_path='ann_dir/train')"
    if split not in ("train", "val", "test", None):
        raise CODError(f"CODDataset has no split {split!r}. Choose from train, val, test.")
    if not data_prefix:
        if ann_file:
            raise CODError(f"ann_file={ann_file!r} needs the directories of its samples. Set {example}.")
        if data_root is None or split is None:
            raise CODError(f"CODDataset needs data_root and split='train' (or 'val', 'test'), or else {example}.")
    elif data_prefix.keys() - {"seg_map_path"} != {"img_path"}:
        raise CODError(f"data_prefix has the keys {', '.join(data_prefix)}. Set {example}.")
    elif val_fraction:
        raise CODError(
            f"data_prefix selects a whole split, so val_fraction={val_fraction} cannot apply. Set val_fraction=0, "
            "and give the validation set its own data_prefix or ann_file."
        )


@DATASETS.register_module()
class CODDataset(BaseDataset):
    """One split of the images and masks under ``data_root``, in any layout that ``layouts`` supports.

    Args:
        data_root: The directory of the training and test sets.
        split: ``train``, ``val`` or ``test``, which is every test set that is present. Without a test set,
            ``test`` with a ``val_fraction`` is ``val``. It is optional with ``data_prefix``.
        pipeline: The transforms, stock ones included: see ``replace_stock_transforms``.
        val_fraction: The fraction of the training set that is held out as ``val``, unless ``data_root`` has a
            validation set. Give all splits the same value, and the same exclusions. Near-duplicates stay in one
            split, subject to ``group_duplicates``.
        expected_sets: Test sets to name in the log when they are absent.
        exclude: Training images to exclude, by name, stem, file name or path. An entry without a match is an error.
        mask_foreground: The foreground rule or values, for masks whose values are ambiguous.
        verify: Decode every file at construction, so that an invalid file fails before the first step.
        metainfo, indices, test_mode, lazy_init: As for ``BaseDataset``.
        exclude_test_repeats: Also exclude the CAMO and COD10K training images that are known to repeat test images.
        data_prefix: ``img_path`` and ``seg_map_path`` name the split's directories, in place of layout discovery.
            ``seg_map_path`` can be a COCO file. Without it, the images are unlabeled, for ``format_only``.
        ann_file: With ``data_prefix``, a text file that lists the split's sample names, one a line.
        img_suffix, seg_map_suffix: Read only the files that end in these. None is any image suffix.
        dataset_name: With ``data_prefix``, the set's name in the scores. By default the benchmark that the
            directory or the files are named after, or else ``split``, or else ``test``. It also renames ``train``.
        filter_cfg, serialize_data, max_refetch, ignore_index: As for ``BaseSegDataset``.
        reduce_zero_label, backend_args: Accepted at the defaults of ``BaseSegDataset`` only.
        categories: The names of the COCO, LabelMe or YOLO categories that count as object. None is all of them.
        group_duplicates: Keep near-duplicates in one split. None does so, except on CAMO or COD10K under a config that
            excludes known test repeats: that is the bundled models' split, which depends on the names alone.
    """

    METAINFO = {"classes": ("background", "object"), "palette": [[0, 0, 0], [255, 64, 64]]}

    def __init__(
        self,
        data_root: str | None = None,
        split: Literal["train", "val", "test"] | None = None,
        pipeline: Sequence[dict[str, Any]] = (),
        val_fraction: float = 0.0,
        expected_sets: Sequence[str] = (),
        exclude: Entry | Sequence[Entry] | None = (),
        mask_foreground: Foreground = None,
        verify: bool = True,
        metainfo: dict[str, Any] | None = None,
        indices: int | Sequence[int] | None = None,
        test_mode: bool = False,
        lazy_init: bool = False,
        exclude_test_repeats: bool = False,
        data_prefix: dict[str, str] | None = None,
        ann_file: str = "",
        img_suffix: str | None = None,
        seg_map_suffix: str | None = None,
        dataset_name: str | None = None,
        filter_cfg: dict[str, Any] | None = None,
        serialize_data: bool = True,
        max_refetch: int = 1000,
        ignore_index: int = 255,
        reduce_zero_label: bool = False,
        backend_args: dict[str, Any] | None = None,
        categories: Categories = None,
        group_duplicates: bool | None = None,
    ) -> None:
        reject_reduce_zero_label(reduce_zero_label)
        if backend_args and backend_args.get("backend") != "local":
            raise CODError(f"CODDataset reads local files, but backend_args is {backend_args}. Set backend_args=None.")
        if str(ann_file).lower().endswith(".json"):
            raise CODError(f"ann_file lists sample names. Give {ann_file} as seg_map_path in data_prefix.")
        _check_selection(data_root, split, val_fraction, data_prefix, ann_file)
        if not 0 <= val_fraction < 1:
            raise CODError(f"val_fraction is {val_fraction}. Set it between 0 and 1, such as 0.1, for both splits.")
        self.split, self.val_fraction, self.expected_sets = split, val_fraction, expected_sets
        self.exclude = parse_exclude(exclude) + (sorted(TEST_REPEATS) if exclude_test_repeats else [])
        self.mask_foreground, self.verify, self.group_duplicates = mask_foreground, verify, group_duplicates
        self.suffixes, self.dataset_name = Suffixes(img_suffix, seg_map_suffix), dataset_name
        self.ignore_index, self.categories = ignore_index, parse_categories(categories)
        super().__init__(
            ann_file=str(ann_file or ""),
            data_prefix={key: str(path) for key, path in (data_prefix or {}).items() if path is not None},
            filter_cfg=filter_cfg,
            serialize_data=serialize_data,
            max_refetch=max_refetch,
            metainfo=metainfo,
            data_root=str(data_root or "."),
            indices=indices,
            pipeline=replace_stock_transforms(list(pipeline)),
            test_mode=test_mode,
            lazy_init=lazy_init,
        )

    def _get_explicit_set_name(self, sample_names: list[str]) -> str:
        benchmark = identify_benchmark(Path(self.data_prefix["img_path"]), sample_names)
        return self.dataset_name or (benchmark if self.split in (None, "test") else None) or self.split or "test"

    def _select_explicit_set(self) -> dict[str, list[Pair]]:
        image_directory, masks = require_data_root(self.data_prefix["img_path"]), Path(self.data_prefix["seg_map_path"])
        masks = masks if masks.is_file() else require_data_root(masks)
        pairs = list_explicit_pairs(image_directory, masks, self.suffixes, self.ann_file, self.categories)
        reject_inverted_set((pair.mask for pair in pairs), self.mask_foreground)
        if self.split in (None, "train"):
            pairs = exclude_pairs(pairs, self.exclude, str(image_directory))
        elif not all(map(is_test_repeat, self.exclude)):
            raise CODError(f"exclude applies to training images only. Remove it from the {self.split} dataset.")
        return {self._get_explicit_set_name([pair.name for pair in pairs]): pairs}

    def _list_unlabeled_samples(self) -> list[dict[str, Any]]:
        if self.split == "train":
            raise CODError("Training needs masks. Add seg_map_path, the mask directory, to data_prefix.")
        directory = require_data_root(self.data_prefix["img_path"])
        if not (images := list_unlabeled_images(directory, self.suffixes.image, self.ann_file)):
            raise CODError(f"{directory} contains no images. Correct data_prefix or img_suffix.")
        dataset_name = self._get_explicit_set_name([name for name, _ in images])
        return [self._build_sample(dataset_name, name, path) for name, path in images]

    def _select_sets(self) -> dict[str, list[Pair]]:
        if self.data_prefix:
            return self._select_explicit_set()
        self._report_skipped_files()
        if self.split == "train":
            return {self.dataset_name or "train": self._divide_training_set()[0]}
        if self.split == "test":
            sets = self._find_checked_sets("test")
            self._metainfo["absent_sets"] = [name for name in self.expected_sets if name not in sets]
            if sets:
                if not self.val_fraction and not all(map(is_test_repeat, self.exclude)):
                    raise CODError("exclude applies to training images only. Remove it from the test dataset.")
                return sets
            if not self.val_fraction:
                raise CODError(
                    f"{self.data_root} contains no test set. Put one in TestDataset/<name>/Imgs and GT, name another "
                    "directory with --data-root, or score the validation set with test_dataloader.dataset.split=val."
                )
            print_log(f"{self.data_root} has no test set, so the validation split is scored.", logger="current")
        if sets := self._find_checked_sets("val"):
            if not all(map(is_test_repeat, self.exclude)):
                self._divide_training_set()  # rejects entries that name no training image
            return {"val": join_sets(sets)}
        if not self.val_fraction:
            raise CODError(
                f"val_fraction is 0, and {self.data_root} has no validation set. Add val/images and val/masks, "
                "or set val_fraction, such as 0.1, for both splits."
            )
        return {"val": self._divide_training_set()[1]}

    def _find_checked_sets(self, role: str) -> dict[str, list[Pair]]:
        sets = find_sets(self.data_root, role, self.suffixes, self.categories)
        for pairs in sets.values():
            reject_inverted_set((pair.mask for pair in pairs), self.mask_foreground)
        return sets

    def _divide_training_set(self) -> tuple[list[Pair], list[Pair]]:
        """Apply ``exclude``, and return the training pairs and the held-out pairs."""
        all_pairs = join_sets(self._find_checked_sets("train"))
        pairs = exclude_pairs(all_pairs, self.exclude, self.data_root)
        if self.exclude and self.split == "train":
            print_log(f"Excluded {len(all_pairs) - len(pairs)} of {len(all_pairs)} training images.", logger="current")
        has_validation_set = any(split.role == "val" for split in find_splits(self.data_root))
        if (group_duplicates := self.group_duplicates) is None:
            has_benchmark_images = any(identify_benchmark_by_files([pair.name]) for pair in pairs)
            group_duplicates = not has_benchmark_images or TEST_REPEATS.isdisjoint(self.exclude)
        held_out = select_held_out_names(pairs, 0 if has_validation_set else self.val_fraction, group_duplicates)
        return [pair for pair in pairs if pair.name not in held_out], [pair for pair in pairs if pair.name in held_out]

    def _report_skipped_files(self) -> None:
        """Log the files that no split reads. For training, labelled images without a split are an error."""
        skipped = find_skipped_files(require_data_root(self.data_root), self.suffixes)
        if self.split == "train":
            raise_errors(skipped.errors)
        for message in (*skipped.errors, *skipped.notes):
            print_log(escape_unprintable(message), logger="current", level=logging.WARNING)

    def _build_sample(self, dataset_name: str, sample_name: str, image: Path) -> dict[str, Any]:
        return {
            "img_path": str(image),
            "dataset_name": dataset_name,
            "sample_name": sample_name,
            "mask_foreground": self.mask_foreground,
            "decode_size": get_source_size(self.pipeline.transforms),
            "seg_fields": [],
            # Subclasses and instances of LoadAnnotations, which are not replaced, read these two.
            "reduce_zero_label": False,
            "label_map": {255: 1},
        }

    def prepare_data(self, idx: int) -> Any:
        """Run the pipeline. If it loads no mask for evaluation, add the mask at its own size, for stock metrics."""
        packed = super().prepare_data(idx)
        is_training = self.split == "train" and not self.test_mode
        if is_training or not isinstance(packed, dict) or "data_samples" not in packed:
            return packed
        views = packed["data_samples"]
        sample = views[0] if isinstance(views, list) else views  # TTA models read the first view's mask
        if "gt_sem_seg" not in sample and sample.get("seg_map_path"):
            mask = read_mask(sample.seg_map_path, self.mask_foreground)
            sample.gt_sem_seg = PixelData(data=torch.from_numpy(mask.astype("uint8"))[None])
            sample.set_metainfo({"has_original_mask": True})  # so that CODMetric does not decode the file again
            for view in views if isinstance(views, list) else [views]:
                view.set_metainfo({"ori_shape": mask.shape})  # the size at which stock segmentors predict
        return packed

    @share_scans()
    def load_data_list(self) -> list[dict[str, Any]]:
        if self.data_prefix and "seg_map_path" not in self.data_prefix:
            return self._list_unlabeled_samples()
        samples = []
        for name, pairs in self._select_sets().items():
            message = f"{name}: {len(pairs)} pairs under {self.data_root}."
            if self.verify and (mismatch_count := verify_pairs(pairs, self.mask_foreground)):
                message += f" {mismatch_count} masks differ in size from their images, which are resized to match."
            if description := describe_labels([pair.mask for pair in pairs]):
                message += f" {escape_unprintable(description)}"
            print_log(message, logger="current")
            for pair in pairs:
                mask = str(pair.mask) if isinstance(pair.mask, Path) else pair.mask
                samples.append(self._build_sample(name, pair.name, pair.image) | {"seg_map_path": mask})
        if not samples:
            raise CODError(f"{self.data_root} has no images for the {self.split} split. Add images and masks.")
        return samples
