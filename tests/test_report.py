import base64
import html
import io
import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from score_files import read_csv_rows, read_documents, read_table_rows, run_report, write_run_scores
from synthetic_data import generate_mask, generate_soft_map, save_image, save_pairs

from mmseg_cod.cli.main import main
from mmseg_cod.datasets.known_sets import CHAMELEON_WARNING
from mmseg_cod.evaluation.measures import score_image
from mmseg_cod.evaluation.report.significance import _compute_intervals
from mmseg_cod.evaluation.score_file import read_results, write_score_file

SPECIAL_NAME = r'_a|b $\frac$ <script>x()</script> **50%** & \input{x} #~^" é迷α'
METHODS = {"best": 0.2, "=1+1": 0.8, SPECIAL_NAME: 1.4, "[last]": 2.5}  # name -> noise level of its maps
IMAGES = ["<img src=x onerror=x()>", *(f"image{index}" for index in range(11))]
PROFILE = {
    "name": "net",
    "input_size": [352, 352],
    "device": "GPU <1> 50%",
    "parameter_count": 24_560_000,
    "trainable_parameter_count": 1_230_000,
    "gmacs": 45.67,
    "images_per_second": 8.9,
    "peak_memory_mb": 1234.4,
}


@pytest.fixture(scope="module")
def scored_root(tmp_path_factory):
    """Four methods on two sets, scored, with the report in ``out``."""
    root = tmp_path_factory.mktemp("report")
    cod10k = [f"COD10K-CAM-1-{group}-1-Thing-{n}" for group in ("Aquatic", "Flying") for n in range(2)]
    for dataset, names in (("CAMO", IMAGES), ("COD10K", cod10k)):
        save_pairs(root / "gt" / dataset / "Imgs", root / "gt" / dataset / "GT", names)
        for index, noise in enumerate(METHODS.values()):
            for seed, name in enumerate(names):
                pred = generate_soft_map(generate_mask(seed), seed, noise)
                save_image(root / f"preds/{index}/{dataset}/{name}.png", pred[::-1] if seed == 0 else pred)
    save_image(root / "gt/CAMO/GT/image10.png", np.zeros((60, 80), bool))
    arguments = ["--pred", f"{root}/preds", "--gt", f"{root}/gt"]
    main(["score", *arguments, "--json", f"{root}/s.json", "--name", *METHODS])
    (root / "cost.json").write_text(json.dumps(PROFILE))
    options = ["--worst", 2, "--grid-rows", 3, "--profile", f"=1+1={root}/cost.json"]
    run_report(root / "s.json", "-o", root / "out", *options, curves=True)
    return root


def test_csv_contains_scores_and_ranks(scored_root):
    rows = [row for row in read_csv_rows(scored_root / "out/tables.csv") if row["dataset"] == "CAMO"]
    results = [result for result in read_results(scored_root / "s.json") if result["dataset"] == "CAMO"]
    assert [row["method"] for row in rows] == ["best", "'=1+1", SPECIAL_NAME, "[last]"]
    assert [float(row["wF"]) for row in rows] == [result["wF"] for result in results]
    assert [row["S_rank"] for row in rows] == [row["MAE_rank"] for row in rows] == ["1", "2", "3", ""]


def test_markdown_renders_names_as_text_and_marks_the_top_three(scored_root):
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable("table")
    body = ElementTree.fromstring(f"<body>{parser.render((scored_root / 'out/tables.md').read_text('utf-8'))}</body>")
    rows = body.find("table").findall("tbody/tr")
    assert [row[0].text for row in rows] == list(METHODS)
    assert [[mark.tag for mark in row[1]] for row in rows] == [["strong"], ["ins"], ["em"], []]
    titles = [title.text for title in body.findall("h2")]
    assert titles[:5] == ["Scores", "best minus each other method", "Cost", "Boundary IoU", "By object size"]
    assert titles[5:] == ["By super-class", "Images with empty masks", "Examples", "Measures"]
    assert [[cell.text for cell in row[-2:]] for row in rows[:2]] == [["-", "-"], ["24.6", "45.7"]]
    cost_row = next(row for row in body.iterfind("table/tbody/tr") if row[1].text == "24.6")
    assert [cell.text for cell in cost_row] == ["=1+1", "24.6", "1.23", "45.7", "8.90", "1,234"]
    assert "352 x 352 input; GPU <1> 50%" in [paragraph.text for paragraph in body.findall("p")]


def test_latex_compiles_and_shows_names_as_text(scored_root, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    options = [
        "--grid-rows",
        1,
        "--worst",
        1,
        "--published-all",
        "--main",
        SPECIAL_NAME,
        "--profile",
        f"best={scored_root}/cost.json",
    ]
    run_report(scored_root / "s.json", "-o", tmp_path, *options)
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "tables.pdf", "-"], cwd=tmp_path).decode()
    for part in ("[last]", r"$\frac$ <script>x()</script> **50%** & \input{x} #", "ZoomNet (published)"):
        assert part in text
    assert "GPU <1> 50%" in text and "Ground truth" in text  # the second is a title of the embedded grid
    assert not re.search("Overfull|too large", (tmp_path / "tables.log").read_text("latin-1"))


def test_page_is_self_contained_in_a_browser(scored_root, tmp_path, browser_page):
    copy_path = tmp_path / "page.html"
    shutil.copy(scored_root / "out/report.html", copy_path)
    page = browser_page
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(copy_path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [copy_path.as_uri()]
    assert page.locator("script").count() == 0
    assert page.locator("table").first.locator("th[scope=row]").all_inner_texts() == list(METHODS)
    assert page.locator(".gallery h3").first.inner_text() == IMAGES[0]  # its maps are upside down
    loaded = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
    assert loaded == [True] * (2 * 3 + (3 + 2 * 2) * (2 + len(METHODS)))  # the curves, the grid and the galleries
    tops = page.locator(".thumbnails").first.locator("img").evaluate_all("all => all.map(image => image.y)")
    assert len(set(tops)) == 1
    assert [text.strip() for text in page.locator(".legend").first.locator("li").all_inner_texts()] == list(METHODS)
    assert page.locator("dt").all_inner_texts() == ["S↑", "wF↑", "meanF↑", "meanE↑", "MAE↓"]

    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        overflows = page.locator(".scroller").evaluate_all("all => all.map(e => e.scrollWidth > e.clientWidth)")
        assert [hint.is_visible() for hint in page.locator(".scroll-hint").all()] == overflows
        assert not overflows[0] and any(overflows) == (width == 390)
        assert len({title.bounding_box()["height"] for title in page.locator(".panel h3").all()}) == 1  # none wraps
        assert page.locator(".plots img").first.bounding_box()["width"] > 330  # the size at which it was drawn


def test_intervals_match_paired_bootstrap(scored_root):
    best, _, _, last = (
        [row["wF"] for row in result["per_image"].values() if "wF" in row]
        for result in read_results(scored_root / "s.json")[:4]
    )
    rows = read_csv_rows(scored_root / "out/differences.csv")
    (row,) = (r for r in rows if (r["dataset"], r["other"], r["measure"]) == ("CAMO", "[last]", "wF"))
    resamples = np.random.default_rng(1).choice(np.subtract(best, last), (20_000, len(best)))
    low, high = np.percentile(resamples.mean(axis=1), (0.97, 99.03))  # the expanded 95% interval of 11 images
    assert (row["method"], row["images"]) == ("best", "11")
    assert float(row["difference"]) == pytest.approx(np.mean(best) - np.mean(last))
    assert (float(row["low"]), float(row["high"])) == pytest.approx((low, high), abs=(high - low) / 30)


def test_intervals_on_few_images_exclude_the_true_mean_in_about_five_percent():
    low, high = _compute_intervals(np.random.default_rng(1).normal(size=(400, 6)))
    assert 0.025 < np.mean((low > 0) | (high < 0)) < 0.09


def test_released_score_file_is_reported_beside_files_with_unstretched_measures(tmp_path):
    released = Path(__file__).with_name("data") / "scores_format_1.json"  # written before rawDice and miss_rate
    faint = tmp_path / "faint.json"
    write_score_file(
        faint,
        {"CAMO": {f"{s}": score_image(generate_mask(s) * np.uint8(14), generate_mask(s)) for s in range(3)}},
        "faint",
    )
    run_report(
        write_run_scores(tmp_path / "a.json", range(3)),
        released,
        faint,
        "-o",
        tmp_path,
        "--measures",
        "miss_rate",
        "S",
        "--ignore-protocol",
    )
    rows = list(read_table_rows(tmp_path).values())
    assert [(row["miss_rate"], row["miss_rate_rank"]) for row in rows] == [("0.0", "1"), ("", ""), ("1.0", "2")]
    assert float(rows[1]["S"]) == json.loads(released.read_text())["results"][0]["S"]
    differences = {
        (row["other"], row["measure"]): row["difference"] for row in read_csv_rows(tmp_path / "differences.csv")
    }
    assert differences.keys() == {("released", "S"), ("faint", "S"), ("faint", "miss_rate")}
    assert differences["faint", "miss_rate"] == "-1.0"
    text = (tmp_path / "tables.md").read_text("utf-8")
    assert "miss_rate ↓" in text and "released have no miss_rate" in text
    assert re.search(r"^\| released \| [^|]+\) \| - \|$", text, re.MULTILINE)


def test_binary_maps_are_visible_on_the_page(tmp_path):
    save_image(tmp_path / "net/a.png", generate_mask().astype(np.uint8))
    save_image(tmp_path / "gt/a.png", generate_mask())
    main(["score", "--pred", f"{tmp_path}/net", "--gt", f"{tmp_path}/gt", "--json", f"{tmp_path}/s.json"])
    run_report(tmp_path / "s.json", "-o", tmp_path / "out")
    encoded = re.findall('jpeg;base64,([^"]+)', (tmp_path / "out/report.html").read_text("utf-8"))[-1]
    assert np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded)))).max() == 255


def test_differences_use_the_common_images(tmp_path):
    files = write_run_scores(tmp_path / "a.json", range(5)), write_run_scores(tmp_path / "b.json", range(2, 6))
    with pytest.raises(SystemExit, match="both score run on CAMO"):
        run_report(*files, "-o", tmp_path)
    run_report(*files, "-o", tmp_path, "--name", "A", "B")
    assert {(r["images"], r["low"], r["high"]) for r in read_csv_rows(tmp_path / "differences.csv")} == {
        ("3", "0.0", "0.0")
    }
    assert [row["S_rank"] for row in read_table_rows(tmp_path).values()] == ["", ""]
    assert all("5 of 250 images" in text and "4 of 250 images" in text for text in read_documents(tmp_path))


@pytest.mark.parametrize("mask", [generate_mask(), np.zeros((60, 80), bool)], ids=["object", "only empty masks"])
def test_report_succeeds_after_images_are_deleted(tmp_path, mask):
    directories = (
        save_image(tmp_path / "net/a.png", generate_mask()).parent,
        save_image(tmp_path / "gt/a.png", mask).parent,
    )
    main(["score", "--pred", str(directories[0]), "--gt", str(directories[1]), "--json", f"{tmp_path}/s.json"])
    for directory in directories:
        shutil.rmtree(directory)
    run_report(tmp_path / "s.json", "-o", tmp_path / "out")
    assert ("file not available" if mask.any() else "false_alarm") in (tmp_path / "out/report.html").read_text("utf-8")
    assert not (tmp_path / "out/qualitative.png").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:100], "is not JSON"),
        (lambda text: json.dumps({"S": 0.8}), "is not a score file"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "format version 2"),
        (lambda text: text.replace('"wF": ', '"wF": NaN, "was": ', 1), r"`\$\.wF`"),
        (lambda text: text.replace('"rawDice": ', '"rawDice": "", "was": ', 1), r"got `str` - at `\$\.rawDice`"),
        (lambda text: text.replace('"recall": [', '"recall": [0, '), r"length <= 256 - at `\$\.curves"),
        (lambda text: text.replace('"MAE": ', '"was": '), "missing required field `MAE`"),
        (lambda text: text.replace('{"0": {"S"', '{"0": {"was"'), r"missing required field `S` - at `\$\.per_image"),
    ],
)
def test_invalid_score_file_error_names_file_and_cause(tmp_path, edit, message):
    path = write_run_scores(tmp_path / "a.json", [0])
    path.write_text(edit(path.read_text()))
    with pytest.raises(SystemExit, match=rf"a\.json.*{message}"):
        run_report(path, "-o", tmp_path)


def test_output_path_inside_inputs_is_rejected(scored_root, tmp_path):
    for scores, out in (
        (write_run_scores(tmp_path / "tables.csv", [0]), tmp_path),
        (scored_root / "s.json", scored_root / "gt/CAMO/GT"),
    ):
        with pytest.raises(SystemExit, match="Choose another -o"):
            run_report(scores, "-o", out)


@pytest.mark.parametrize("commit", ["b10514b", "ae43ac7"])
def test_format_1_score_file_is_reported_whole(tmp_path, commit):
    path = Path(__file__).with_name("data") / f"scores_format_1_{commit}.json"
    stored = json.loads(path.read_text())
    assert read_results(path) == [stored]
    run_report(path, "-o", tmp_path, curves=True)
    parts = {"COD10K": stored, **{f"COD10K-{name}": row for name, row in stored["super_classes"].items()}}
    rows = read_csv_rows(tmp_path / "tables.csv")
    assert [row["dataset"] for row in rows] == list(parts)
    for row, part in zip(rows, parts.values(), strict=True):
        expected = {key: value for key, value in part.items() if type(value) in (int, float) and key != "version"}
        assert {key: float(row[key]) for key in expected} == expected
    assert all("net have no object sizes" in text for text in read_documents(tmp_path))
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_object_size_rows_average_the_images_in_each_range(tmp_path):
    scores = {}
    for width in (1, 2, 9, 10, 50):  # percent of the image
        mask = np.tile(np.arange(100) < width, (20, 1))
        scores[str(width)] = score_image(generate_soft_map(mask, width), mask)
    write_score_file(tmp_path / "s.json", {"mine": scores}, "net")
    run_report(tmp_path / "s.json", "-o", tmp_path)
    expected = {"under 2%": ["1"], "2% to 10%": ["2", "9"], "10% or more": ["10", "50"]}
    assert [
        (row["dataset"], int(row["count"]), float(row["S"])) for row in read_csv_rows(tmp_path / "tables.csv")[1:]
    ] == [
        (f"mine, objects {size}", len(names), pytest.approx(np.mean([scores[name].S for name in names])))
        for size, names in expected.items()
    ]


def test_seeds_are_one_row_with_mean_and_standard_deviation(tmp_path):
    noise_levels = {"ours_seed0": 0.5, "ours_seed1": 0.52, "ours_seed2": 0.54, "a": 1.5, "b": 1.6}
    paths = [
        write_run_scores(tmp_path / f"{name}.json", range(8), name, noise, seed)
        for seed, (name, noise) in enumerate(noise_levels.items())
    ]
    values = [read_results(path)[0]["S"] for path in paths]
    run_report(*paths, "-o", tmp_path)
    rows = read_table_rows(tmp_path)
    assert {method: row["runs"] for method, row in rows.items()} == {"ours": "3", "a": "1", "b": "1"}
    mean, deviation = np.mean(values[:3]), np.std(values[:3], ddof=1)
    assert (float(rows["ours"]["S"]), float(rows["ours"]["S_std"])) == pytest.approx((mean, deviation))
    p_value = float(read_csv_rows(tmp_path / "differences.csv")[0]["runs_p"])
    assert p_value == pytest.approx(2 * stats.t.sf((mean - values[3]) / (deviation * np.sqrt(1 / 3 + 1)), df=2))

    run_report(*paths, "-o", tmp_path, "--name", "A", "A", "A", "B", "B")
    p_value = float(read_csv_rows(tmp_path / "differences.csv")[0]["runs_p"])
    assert p_value == pytest.approx(stats.ttest_ind(values[:3], values[3:], equal_var=False).pvalue)
    for text in read_documents(tmp_path):
        assert (
            "A is ahead in S on CAMO (8 of 250 images), and the lead is significant." in text and "B (2 runs)" in text
        )
        assert re.search(rf"{mean:.3f}[^|&\n]*(±|\\pm\$){deviation:.3f}", text)


@pytest.mark.parametrize("set_directory", ["CAMO", ""])
@pytest.mark.parametrize("baseline_seed", ["seed0", "seed2"])
def test_runs_named_after_seed_directories_are_grouped_by_parent_directory(tmp_path, baseline_seed, set_directory):
    paths = []
    for index, directory in enumerate(
        tmp_path / name for name in ("ours/seed0", "ours/seed1", f"base/{baseline_seed}")
    ):
        scores = {"CAMO": {"a": score_image(generate_soft_map(generate_mask(0), index), generate_mask(0))}}
        paths.append(tmp_path / f"{index}.json")
        write_score_file(paths[-1], scores, directory.name, pred={"CAMO": directory / set_directory})
    run_report(*paths, "-o", tmp_path, "--main", "seed1")
    run_counts = {method: row["runs"] for method, row in read_table_rows(tmp_path).items()}
    assert run_counts == {"ours": "2", f"base/{baseline_seed}": "1"}


def test_lead_within_the_variation_between_runs_is_not_significant(tmp_path):
    runs = {"a_seed0": 0.2, "a_seed1": 1.6, "b_seed0": 1.1, "b_seed1": 1.7}
    run_report(*(write_run_scores(tmp_path / f"{n}.json", range(8), n, runs[n]) for n in runs), "-o", tmp_path)
    assert float(read_csv_rows(tmp_path / "differences.csv")[0]["low"]) > 0
    expected = "a is ahead in S on CAMO (8 of 250 images), and the lead is not significant."
    assert all(expected in text for text in read_documents(tmp_path))


def test_lead_is_significant_only_if_it_is_over_every_method(tmp_path, capsys):
    runs = {"a": 0.2, "b": 0.5, "c_seed0": 0.1, "c_seed1": 2.5}
    run_report(*(write_run_scores(tmp_path / f"{n}.json", range(8), n, runs[n]) for n in runs), "-o", tmp_path)
    headline, details = capsys.readouterr().err.splitlines()[:2]
    assert headline.startswith("a is ahead") and headline.endswith("the lead is not significant.")
    assert re.search("b is next .* is significant .* The lead over c is not significant", details)


def test_profile_name_of_runs_of_several_methods_is_rejected(tmp_path):
    paths = [write_run_scores(tmp_path / f"{name}.json", [0], "net") for name in "ab"]
    (tmp_path / "cost.json").write_text(json.dumps(PROFILE))
    with pytest.raises(SystemExit, match="METHOD=FILE with one of: A, B"):
        run_report(*paths, "-o", tmp_path, "--name", "A", "B", "--profile", tmp_path / "cost.json")


def test_lead_on_too_few_images_is_not_significant(scored_root):
    expected = r"best is ahead in S on CAMO.* COD10K \(4 of 2,026 images\), and the lead is not significant"
    text = (scored_root / "out/tables.md").read_text("utf-8")
    assert re.match(expected, text) and "needs at least 6 images" in text


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [(range(3), {}, "images or masks"), (range(2), {"hard": True}, "protocol")],
)
def test_seeds_with_different_images_or_protocol_are_rejected(tmp_path, images, options, message):
    first = write_run_scores(tmp_path / "a.json", range(2), "net/seed0")
    with pytest.raises(SystemExit, match=f"runs of net, but differ in their {message}"):
        run_report(first, write_run_scores(tmp_path / "b.json", images, "net/seed1", **options), "-o", tmp_path)


def test_only_rows_with_the_same_masks_and_protocol_are_ranked_together(tmp_path):
    runs = {"a": {"noise": 1}, "b": {"noise": 2}, "hard": {"noise": 0.1, "hard": True}, "relabeled": {"mask_shift": 5}}
    paths = [write_run_scores(tmp_path / f"{name}.json", range(3), name, **runs[name]) for name in runs]
    run_report(*paths, "-o", tmp_path)
    assert [row["S_rank"] for row in read_table_rows(tmp_path).values()] == ["1", "2", "", ""]
    assert all("the protocol differ: hard, relabeled." in text for text in read_documents(tmp_path))
    assert {row["other"] for row in read_csv_rows(tmp_path / "differences.csv")} == {"b", "hard"}
    run_report(*paths, "-o", tmp_path, "--ignore-protocol")
    assert [row["S_rank"] for row in read_table_rows(tmp_path).values()] == ["2", "3", "1", ""]


def read_grid_tiles(path, row_count, column_count):
    """Return the tiles of a grid of 60 x 80 images as arrays of that size."""
    grid = Image.open(path).convert("L")
    lefts = [394 * column for column in range(column_count)]
    tops = [grid.height - 288 - 298 * row for row in reversed(range(row_count))]
    assert grid.width == lefts[-1] + 384 and 0 < tops[0] < 288
    tiles = [[np.asarray(grid.crop((x, y, x + 384, y + 288)).resize((80, 60))) for x in lefts] for y in tops]
    return np.array(tiles, float)


def test_grid_shows_the_named_images_with_the_main_method_last(scored_root, tmp_path):
    run_report(scored_root / "s.json", "-o", tmp_path, "--worst", 1, "--images", "image4.jpg", "CAMO/image2")
    for tiles, name in zip(read_grid_tiles(tmp_path / "qualitative.png", 2, 6), ("image4", "image2"), strict=True):
        directories = ["gt/CAMO/Imgs", "gt/CAMO/GT", *(f"preds/{index}/CAMO" for index in (1, 2, 3, 0))]
        expected = [Image.open(next((scored_root / d).glob(f"{name}.*"))).convert("L") for d in directories]
        errors = np.abs(tiles[:, None] - np.stack([np.asarray(image) for image in expected])).mean(axis=(2, 3))
        assert errors.argmin(axis=1).tolist() == list(range(6)) and errors.diagonal().max() < 10
    assert (tmp_path / "qualitative.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("layout", ["suffixes", "COCO", "YOLO"])
def test_grid_shows_the_files_that_were_scored(tmp_path, layout):
    root, mask = tmp_path / "set", np.zeros((60, 80), bool)
    mask[15:45, 20:60] = True
    polygon = np.array([[20, 15], [60, 15], [60, 45], [20, 45]])
    image = np.tile(np.arange(80, dtype=np.uint8) * 3, (60, 1))
    save_image(root / f"images/a{'_rgb' * (layout == 'suffixes')}.png", image)
    save_image(tmp_path / "net/images/a.png", mask * np.uint8(200))  # where `predict set` writes it
    if layout == "suffixes":
        save_image(root / "masks/a_edge.png", np.eye(60, 80, dtype=bool))
        save_image(root / "masks/a_mask.png", mask)
        options = ["--img-suffix", "_rgb.png", "--seg-map-suffix", "_mask.png"]
    elif layout == "COCO":
        shapes = [polygon.ravel().tolist(), [0, 0, 80, 0, 0, 60]]
        content = {
            "images": [{"id": 0, "file_name": "a.png", "height": 60, "width": 80}],
            "annotations": [{"image_id": 0, "category_id": i, "segmentation": [s]} for i, s in enumerate(shapes)],
            "categories": [{"id": 0, "name": "moth"}, {"id": 1, "name": "leaf"}],
        }
        (root / "coco.json").write_text(json.dumps(content))
        options = ["--categories", "moth"]
    else:
        (root / "labels").mkdir()
        (root / "labels/a.txt").write_text(f"0 {' '.join(map(str, (polygon / (80, 60)).ravel()))}\n1 0 0 1 0 0 1\n")
        options = ["--categories", "0"]
    main(["score", "--pred", f"{tmp_path}/net", "--gt", str(root), "--json", f"{tmp_path}/s.json", *options])
    run_report(tmp_path / "s.json", "-o", tmp_path / "out")
    (tiles,) = read_grid_tiles(tmp_path / "out/qualitative.png", 1, 3)
    assert np.abs(tiles - [image, mask * 255, mask * 200]).mean(axis=(1, 2)).max() < 6


def test_automatic_grid_rows_are_quantiles_of_the_mean_score(scored_root):
    results = [result["per_image"] for result in read_results(scored_root / "s.json")[:4]]
    names = sorted(set(IMAGES) - {"image10"}, key=lambda name: -sum(images[name]["S"] for images in results))
    assert f"From top to bottom: CAMO/{names[2]}, CAMO/{names[8]}, COD10K/" in read_documents(scored_root / "out")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--images", "absent"], "absent is not a scored image"),
        (["--grid-rows", "41"], "at most 40 rows"),
        (["--size-bounds", "100"], "percentages"),
        (["--profile", "cost.json"], "profiles 'net', which is not a method.*METHOD=FILE"),
        (["--profile", "absent=cost.json"], "neither a file nor a method"),
        (["--profile", "best=s.json"], "s.json is not a profile"),
    ],
)
def test_invalid_option_is_rejected(scored_root, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(scored_root)
    with pytest.raises(SystemExit, match=message):
        run_report("s.json", "-o", tmp_path, *options)
    assert not any(tmp_path.iterdir())


def test_chameleon_scores_have_the_overlap_warning(scored_root, tmp_path, capsys):
    save_image(tmp_path / "net/a.png", generate_soft_map(generate_mask()))
    save_image(tmp_path / "CHAMELEON/GT/a.png", generate_mask())
    main(["score", "--pred", f"{tmp_path}/net", "--gt", f"{tmp_path}/CHAMELEON", "--json", f"{tmp_path}/s.json"])
    assert CHAMELEON_WARNING in capsys.readouterr().out
    run_report(tmp_path / "s.json", "-o", tmp_path / "out")
    assert CHAMELEON_WARNING in capsys.readouterr().err
    assert all(CHAMELEON_WARNING in html.unescape(text) for text in read_documents(tmp_path / "out"))
    assert not any("CHAMELEON" in text for text in read_documents(scored_root / "out"))
