import re

import pytest
from score_files import read_documents, read_table_rows, run_report, write_run_scores

from mmseg_cod.evaluation.report.published import read_bundled_rows
from mmseg_cod.evaluation.report.published_csv import read_published_csv
from mmseg_cod.io.errors import CODError

CLEAN = "method,dataset,S,MAE\nMüller-Net,CAMO,0.889,0.036\nMüller-Net,NC4K,0.9,0.02\n"


def test_bundled_rows_match_their_sources(shared):
    orders = {"FSANet": ("S", "wF", "meanF", "meanE", "MAE"), "FGSA-Net": ("S", "meanE", "wF", "MAE")}
    texts = {paper: (shared / f"papers/{paper.lower().replace('-', '')}.txt").read_text("utf-8") for paper in orders}
    leaders = {line.split()[1]: line.split("|") for line in (shared / "published.md").open() if line.startswith("| ")}
    for row in read_bundled_rows(include_baselines=True):
        if row.source in orders:
            name = "Ours" if row.method == row.source else row.method
            values = "\t".join(f"0?{str(row.values[key])[1:]}0*" for key in orders[row.source])
            assert re.search(f"^{re.escape(name)}.*\t{values}", texts[row.source], re.MULTILINE), row
        else:
            cell = leaders[row.method][leaders["Method"].index(f" {row.dataset} ")]
            expected = [None if text == "-" else float(text) for text in cell.split("/")]
            assert [row.values.get(key) for key in ("S", "wF", "meanE", "MAE")] == expected


def test_bundled_rows_have_no_duplicates():
    aliases = {"SINetV2": "SINet_V2", "JCSOD": "UJSC", "LSR": "SLSR", "R-MGL": "MGL-R"}
    keys = [(aliases.get(row.method, row.method), row.dataset) for row in read_bundled_rows(include_baselines=True)]
    assert len(keys) == len(set(keys)) > 300


def test_partial_run_is_not_ranked_with_published_rows(tmp_path):
    run_report(write_run_scores(tmp_path / "a.json", range(3), noise=0.1), "-o", tmp_path, "--published")
    rows = read_table_rows(tmp_path)
    assert float(rows["run"]["S"]) > float(rows["HFGF-DINOv3"]["S"]) and "ZoomNet" not in rows
    ranks = {"run": "", "FOCUS-G": "1", "BiRefNet": "2", "HFGF-DINOv3": "1", "FGSA-Net": "2", "SAM3-Adapter": ""}
    assert {method: rows[method]["S_rank"] for method in ranks} == ranks
    assert (rows["FSANet"]["source"], rows["FSANet"]["S"]) == ("published in FSANet", "0.821")
    for text in read_documents(tmp_path):
        assert "FGSA-Net (published)" in text and "3 of 250 images" in text
        assert "No published row has the same images and protocol." in text


def test_user_rows_replace_bundled_rows_and_rank_with_a_complete_run(tmp_path, capsys):
    path = tmp_path / "mine.csv"
    path.write_text("Method,Year,Dataset,S,E\nfocus-g,2025,cvc_300,.999,.9\nFOCUS-G,2025,camo,.5,.9\nX,2025,NC4K,.5,\n")
    complete = write_run_scores(tmp_path / "a.json", range(60), dataset="CVC-300")
    run_report(
        complete, write_run_scores(tmp_path / "b.json", [0]), "-o", tmp_path, "--published", "--published-csv", path
    )
    rows = read_table_rows(tmp_path, "CVC-300")
    assert [(row["S_rank"], row["meanE_rank"]) for row in rows.values()] == [("1", ""), ("2", "")]
    assert read_table_rows(tmp_path)["FOCUS-G"]["S"] == "0.5"
    messages = capsys.readouterr().err
    assert all(part in messages for part in ("A published method scores better", "column(s) Year", "has NC4K"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        *(CLEAN.replace("\n", "\r\n").encode(encoding) for encoding in ("utf-8-sig", "cp1252")),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        ("sep=;\n" + CLEAN.replace(",", ";").replace("0.", "0,")).encode(),
        ("Table 1,,,\n,,,\n" + CLEAN.replace("0.889", '"0,889"').replace("\n", ",,\n") + ",,,\n").encode(),
        "Model,Test set,S\u03b1 ↑,M ↓\nMüller-Net,CAMO,88.9%,3.6E-02\nMüller-Net,NC4K,.9 ± .01,.020\n".encode(),
        "Method,CAMO (250),,NC4K,\n,$S_\\alpha$,MAE,Sm,MAE (%)\nMüller-Net,.889,.036,.9,2\nOther,-,,N/A,\n".encode(),
        "method,CAMO S,CAMO_MAE,NC4K/S,NC4K MAE ↓\nMüller-Net,.889,.036,.9,.02\n".encode(),
    ],
    ids=["clean", "BOM", "Windows", "UTF-16", "CR", "semicolons", "title", "symbols", "merged header", "wide"],
)
def test_spreadsheet_variants_give_the_same_rows(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    rows, warnings = read_published_csv(tmp_path / "a.csv")
    assert not warnings and [(row.method, row.dataset, row.values) for row in rows] == [
        ("Müller-Net", "CAMO", {"S": 0.889, "MAE": 0.036}),
        ("Müller-Net", "NC4K", {"S": 0.9, "MAE": 0.02}),
    ]


@pytest.mark.parametrize("header", ["Method,Params (M),CAMO S,CAMO M", "Method,Params,CAMO,\n,(M),S,M"])
def test_column_of_millions_is_not_read_as_mae(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"{header}\nA,24.5,.8,.05\n")
    (row,), (warning,) = read_published_csv(tmp_path / "a.csv")
    assert (row.dataset, row.values) == ("CAMO", {"S": 0.8, "MAE": 0.05}) and "(M)" in warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.889", "88.9"), "row 2: S is 88.9.*add % to the column title"),
        (CLEAN.replace("0.889", "0,889"), "row 2: it has more cells than the header"),
        (CLEAN.replace("0.02", "best"), "row 3: MAE is 'best'"),
        (CLEAN.replace("NC4K", "camo"), "row 3: row 2 has other scores"),
        (CLEAN.replace("NC4K", ""), "row 3: the dataset is empty"),
        (CLEAN.replace("MAE", "Sm"), "two columns for S"),
        ("method,S\nA,0.5\n", "no header with the columns method, dataset"),
        ("method,dataset,S\n", "no scores"),
        ("PK\x03\x04\x14\0\0\0\x08\0", "CSV UTF-8"),
    ],
)
def test_invalid_table_error_names_the_row_and_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    with pytest.raises(CODError, match=rf"a\.csv.*{message}"):
        read_published_csv(tmp_path / "a.csv")
