"""``mmseg-cod configs``: list the packaged configs, or print one."""

import argparse
from pathlib import Path

import yaml

from mmseg_cod.cli.config_names import CONFIG_DIRECTORY
from mmseg_cod.cli.launch import load_config
from mmseg_cod.io.text import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="print this config, merged with its bases")
    parser.set_defaults(cfg_options=[])


def run(args: argparse.Namespace) -> int:
    if args.config is not None:
        print(load_config(args).pretty_text)
        return 0
    rows = [
        [f"{metafile.parent.name}/{Path(model['Config']).stem}", model["Experiment"]]
        for metafile in sorted(CONFIG_DIRECTORY.glob("*/metafile.yaml"))
        for model in yaml.safe_load(metafile.read_bytes())["Models"]
    ]
    print(format_table(rows, label_count=2))
    return 0
