"""Rewrite the results table of each method's README from its metafile."""

import argparse
import re
from pathlib import Path
from typing import Any

import yaml

MEASURES = ("S", "wF", "meanF", "meanE", "MAE")
TABLE_PATTERN = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end -->)", re.DOTALL)


def format_cell(results: list[dict[str, Any]], default: str) -> str:
    """Format the scores on the first test set, or return ``default`` if there are none."""
    if not results:
        return default
    dataset, metrics = results[0]["Dataset"], results[0]["Metrics"]
    scores = ", ".join(f"{key} {metrics[key]:.3f}".replace(" 0.", " .") for key in MEASURES if key in metrics)
    return scores if dataset == "CAMO" else f"{dataset}: {scores}"


def render_table(metafile: Path) -> str:
    rows = ["| Config | Experiment | The paper, on CAMO | Ours, on CAMO |", "|---|---|---|---|"]
    for model in yaml.safe_load(metafile.read_bytes())["Models"]:
        config, published = Path(model["Config"]).name, model.get("Published", [])
        measured = format_cell(model.get("Results", []), "not reproduced" if published else "not measured")
        rows.append(
            f"| [{model['Name']}]({config}) | {model['Experiment']} | {format_cell(published, '')} | {measured} |"
        )
    return "\n".join(rows) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="?", type=Path, default=Path(__file__).resolve().parents[1] / "configs")
    for metafile in parser.parse_args().configs.glob("*/metafile.yaml"):
        readme = metafile.with_name("README.md")
        readme.write_text(TABLE_PATTERN.sub(render_table(metafile), readme.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
