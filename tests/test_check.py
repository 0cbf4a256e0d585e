import numpy as np
import pytest
from PIL import Image, ImageOps
from synthetic_data import build_exif, generate_image, generate_mask, save_image, save_pairs, truncate_file

from mmseg_cod.cli.main import main
from mmseg_cod.datasets.neighbor_index import NeighborIndex
from mmseg_cod.io.png import write_png_output

SIZE = (150, 200)


@pytest.fixture
def root(tmp_path):
    save_pairs(tmp_path / "TrainDataset/Imgs", tmp_path / "TrainDataset/GT", "abcdefgh", size=SIZE)
    save_pairs(tmp_path / "TestDataset/mine/Imgs", tmp_path / "TestDataset/mine/GT", "abcd", seed=50, size=SIZE)
    return tmp_path


def run_check(capsys, root, *options):
    status = main(["check", str(root), *options])
    lines = capsys.readouterr().out.replace(f"{root}/", "").splitlines()
    errors, notes = ([line for line in lines if line.startswith(kind)] for kind in ("error: ", "note: "))
    assert status == bool(errors)
    return errors, notes


def test_valid_dataset_has_no_findings(root, capsys):
    save_image(root / "TrainDataset/Imgs/a.jpg", np.rot90(generate_image(0, SIZE)), exif=build_exif(6))
    (root / "TrainDataset/GT/._a.png").write_bytes(b"\0\5\26\7")
    assert run_check(capsys, root) == ([], [])


def test_every_error_names_its_file(root, capsys):
    train, mask = root / "TrainDataset", generate_mask(size=SIZE)
    (train / "GT/a.png").unlink()
    (train / "Imgs/b.jpg").unlink()
    truncate_file(train / "Imgs/c.jpg")
    save_image(train / "GT/d.png", mask.T)
    save_image(train / "GT/e.png", mask + np.uint8(1))
    save_image(train / "GT/f.png", ~mask)
    save_image(train / "Imgs/g.png", generate_image(6, SIZE))
    truncate_file(root / "TestDataset/mine/GT/a.png")
    errors, _ = run_check(capsys, root)
    expected = [
        "Imgs/g.png have the same stem",
        "Imgs/a.jpg has no mask",
        "GT/b.png has no image",
        "Imgs/c.jpg is truncated",
        "GT/d.png is 150x200",
        "GT/e.png has the values {1, 2}",
        "GT/f.png looks inverted",
        "mine/GT/a.png is truncated",
    ]
    assert all(part in error for part, error in zip(expected, errors, strict=True))


def test_non_fatal_findings_are_notes(root, capsys):
    (root / "TestDataset/mine").rename(root / "TestDataset/CHAMELEON")
    save_image(root / "TrainDataset/GT/a.png", generate_mask(size=(152, 200)))
    save_image(root / "TrainDataset/GT/b.png", np.zeros(SIZE, bool))
    save_image(root / "TrainDataset/GT/c.png", np.ones(SIZE, bool))
    errors, notes = run_check(capsys, root)
    expected = [
        "a.png is 200x152 but its image is 200x150",
        "b.png is empty",
        "4 pairs of CHAMELEON; the benchmark's test set has 76",
        "Over 30 of CHAMELEON's 76 images",
    ]
    assert not errors
    assert all(part in note for part, note in zip(expected, notes, strict=True))


COPY_TRANSFORMS = {
    "same": lambda image: image,
    "smaller": lambda image: image.resize((100, 75)),
    "squashed": lambda image: image.resize((300, 300)),
    "grey": ImageOps.grayscale,
    "mirrored": ImageOps.mirror,
    "cropped": lambda image: image.crop((8, 6, 192, 144)),
    "cropped unevenly": lambda image: image.crop((24, 0, 195, 139)),
    "framed": lambda image: ImageOps.expand(image, 10),
}


@pytest.mark.parametrize("kind", COPY_TRANSFORMS)
def test_training_image_in_test_set_is_detected(root, capsys, kind):
    copy = COPY_TRANSFORMS[kind](Image.open(root / "TrainDataset/Imgs/f.jpg"))
    save_image(root / "TestDataset/mine/Imgs/z.jpg", copy, quality=60)
    save_image(root / "TestDataset/mine/GT/z.png", generate_mask(size=copy.size[::-1]))
    (error,), _ = run_check(capsys, root)
    assert "TrainDataset/Imgs/f.jpg and TestDataset/mine/Imgs/z.jpg are the same image" in error


def test_camo_duplicates_are_detected_without_false_positives(shared, capsys):
    errors, _ = run_check(capsys, shared / "data/cod")
    repeats = [("00419", "00120"), ("01017", "01159"), ("01198", "01148")]  # confirmed by viewing each pair
    assert all(a in error and b in error for (a, b), error in zip(repeats, errors, strict=True))


def test_root_can_be_the_test_dataset_directory(root, capsys):
    (root / "TestDataset/mine/GT/a.png").unlink()
    assert len(run_check(capsys, root / "TestDataset")[0]) == 1


def test_mask_foreground_resolves_ambiguous_masks(root, capsys):
    save_image(root / "TrainDataset/GT/a.png", generate_mask(size=SIZE) + generate_mask(1, SIZE).astype(np.uint8))
    assert len(run_check(capsys, root)[0]) == 1
    assert run_check(capsys, root, "--mask-foreground", "nonzero") == ([], [])


def test_inverted_mask_error_names_the_option_that_resolves_it(root, capsys):
    for path in root.rglob("*.png"):
        save_image(path, ImageOps.invert(Image.open(path)))
    errors, _ = run_check(capsys, root)
    assert len(errors) == 12 and all("--mask-foreground 0" in error for error in errors)
    assert run_check(capsys, root, "--mask-foreground", "0") == ([], [])


@pytest.mark.parametrize("mask_directory", ["masks", "ground_truth_mask"])
def test_predictions_inside_the_data_root_are_not_masks(tmp_path, capsys, mask_directory):
    save_pairs(tmp_path / "images", tmp_path / mask_directory, "ab")
    save_image(tmp_path / "new/images/c.jpg", generate_image())
    for name in ("mask/a", "mask/b", "map/images/a", "map/masks/a", "new/mask/c"):
        write_png_output(tmp_path / f"{name}.png", np.zeros((60, 80), np.uint8))
    errors, notes = run_check(capsys, tmp_path)
    assert not errors and [note.split()[5] for note in notes] == ["map,", "mask,", "new,"]

    save_image(tmp_path / "new/mask/c.png", generate_mask())  # an edited prediction is a label
    (error,), _ = run_check(capsys, tmp_path)
    assert "new/images has images with masks" in error


def test_empty_root_is_an_error(tmp_path):
    with pytest.raises(SystemExit, match="contains no dataset"):
        main(["check", str(tmp_path)])


def test_skipped_files_are_counted_by_directory_and_suffix(root, capsys):
    for name in ("README", "TrainDataset/Imgs/x.CR2", "TrainDataset/Imgs/sub/y.cr2", "TrainDataset/Imgs/a.txt"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()
    save_image(root / "unlabelled/2024/a.jpg", generate_image())
    save_pairs(root / "CAMO/Images/Train", root / "CAMO/GT", "a")
    save_pairs(root / "#recycle/images", root / "#recycle/masks", "y")
    assert run_check(capsys, root) == (
        [],
        [
            "note: Skipped 1 file(s) in CAMO/GT, TrainDataset replaces this set: .png (1).",
            "note: Skipped 1 file(s) in CAMO/Images/Train, TrainDataset replaces this set: .jpg (1).",
            f"note: Skipped 1 file(s) in {root}, not part of any pair: no suffix (1).",
            "note: Skipped 3 file(s) in TrainDataset/Imgs, not part of any pair: .cr2 (2), .txt (1).",
            "note: Skipped 1 file(s) in unlabelled, not part of any pair: .jpg (1).",
        ],
    )


def test_broken_links_and_pairs_without_a_split_are_all_listed(root, capsys):
    links = ["my_train", "TestDataset/NC4K", "TrainDataset/Imgs/more"]
    for name in links:
        (root / name).symlink_to("unmounted")
    save_pairs(root / "batch2/images", root / "batch2/masks", "x")
    errors, notes = run_check(capsys, root)
    assert sorted(error.split()[1] for error in errors) == sorted([*links, "batch2/images"])
    assert not notes


@pytest.mark.parametrize("source", ["TrainDataset", "TestDataset/mine"])
def test_validation_set_is_compared_with_both_other_splits(root, capsys, source):
    save_image(root / "val/images/z.jpg", Image.open(root / source / "Imgs/a.jpg"))
    save_image(root / "val/masks/z.png", generate_mask(size=SIZE))
    (error,), _ = run_check(capsys, root)
    assert f"{source}/Imgs/a.jpg" in error and "val/images/z.jpg" in error


def test_neighbor_index_finds_perturbed_vectors_in_a_large_set():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((10_000, 24), np.float32)
    vectors[5_000:] = vectors[-1]  # a fixed camera or blank images: more equal vectors than one query compares
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    index = NeighborIndex(vectors)
    queries = vectors[:200, None] + 0.05 * rng.standard_normal((200, 3, 24), np.float32)
    assert sum(index.find_neighbors(query, 1)[0] == expected for expected, query in enumerate(queries)) >= 198
    assert (index.find_neighbors(vectors[-1:], 4) >= 5_000).all()
