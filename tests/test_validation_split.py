import numpy as np
import pytest
from synthetic_data import generate_image, generate_mask, save_image, save_pairs

from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.io.errors import CODError


def write_bursts(root, frame_counts, prefix=""):
    """Each burst is one scene, with a shift of one pixel per frame and independent sensor noise."""
    rng = np.random.default_rng(0)
    for burst, frame_count in enumerate(frame_counts):
        scene = generate_image(burst, (120, 160 + frame_count))
        for frame in range(frame_count):
            image = (scene[:, frame : frame + 160] + rng.normal(0, 3, (120, 160, 3))).clip(0, 255).astype(np.uint8)
            save_image(root / f"images/{prefix}{burst}_{frame}.jpg", image)
            save_image(root / f"masks/{prefix}{burst}_{frame}.png", generate_mask(burst, (120, 160)))
    return root


def list_names(root, split, **options):
    dataset = CODDataset(root, split, val_fraction=0.2, verify=False, **options)
    return [dataset.get_data_info(index)["sample_name"] for index in range(len(dataset))]


@pytest.mark.parametrize(("frame_counts", "expected_counts"), [([3] * 7, {6}), ([16, 2, 2], {4}), ([7, 6], {6})])
def test_bursts_do_not_straddle_the_split(tmp_path, frame_counts, expected_counts):
    write_bursts(tmp_path, frame_counts)
    train, val = list_names(tmp_path, "train"), list_names(tmp_path, "val")
    assert {name.split("_")[0] for name in train}.isdisjoint(name.split("_")[0] for name in val)
    assert len(val) in expected_counts and len(train) + len(val) == sum(frame_counts)


def test_single_scene_is_rejected(tmp_path):
    with pytest.raises(CODError, match=r"All 5 training images.*same scene.*val/images"):
        list_names(write_bursts(tmp_path, [5]), "train")


def test_distinct_images_and_bundled_recipes_split_by_name(tmp_path):
    write_bursts(tmp_path / "bursts", [5, 5])
    names = [f"{burst}_{frame}" for burst in range(2) for frame in range(5)]
    save_pairs(tmp_path / "distinct/images", tmp_path / "distinct/masks", names)
    expected = ["0_1", "1_2"]  # the two lowest SHA-256 digests
    assert list_names(tmp_path / "distinct", "val") == expected
    assert len(list_names(tmp_path / "bursts", "val", exclude_test_repeats=True)) == 5
    benchmark = write_bursts(tmp_path / "benchmark", [5, 5], "camourflage_")
    assert len(list_names(benchmark, "val", exclude_test_repeats=True)) == 2
    assert len(list_names(benchmark, "val", exclude_test_repeats=True, group_duplicates=True)) == 5
