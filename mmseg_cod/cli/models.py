"""``mmseg-cod models``"""

import argparse

from mmseg_cod.checkpoints.bundled import list_bundled_models
from mmseg_cod.io.text import format_table

_NOTE = """Times are for one view on 2 CPU cores. False alarms are on crops without an object.
`large` was scored in bfloat16 and without extra views; see docs/model-card.md.
The encoder is downloaded on first use. The models are for non-commercial use only."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def run(args: argparse.Namespace) -> int:
    models, metrics = list_bundled_models(), ("S", "wF", "meanE", "MAE")
    overview = [["name", "frozen encoder", "seconds per image", "missed objects", "false alarms"]]
    scores = [["name", "test set", "images", *metrics]]
    for name, model in models.items():
        rates = [
            "{} of {}".format(*model[key]) if key in model else "not measured" for key in ("misses", "false_alarms")
        ]
        overview.append([name, model["encoder"], f"{model['seconds']:.1f}", *rates])
        for dataset, row in model["scores"].items():
            scores.append([name, dataset, str(row["count"]), *(f"{row[key]:.3f}" for key in metrics)])
    print(format_table(overview, label_count=2), format_table(scores, label_count=2), _NOTE, sep="\n\n")
    return 0
