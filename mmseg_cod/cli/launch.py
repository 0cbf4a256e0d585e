"""The common flags of the tools, and building a config and a runner from them.

torch and MMSegmentation are imported only after the flags are parsed, so ``--help`` is fast.
"""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmseg_cod.cli.cfg_options import parse_option_value
from mmseg_cod.cli.config_names import CONFIG_SUFFIXES, resolve_config
from mmseg_cod.cli.options import add_categories_option
from mmseg_cod.cli.process import set_up_process, suspend_garbage_collection
from mmseg_cod.io.errors import CODError, require_stack

if TYPE_CHECKING:
    from mmengine.config import Config
    from mmengine.runner import Runner


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="override config entries"
    )


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or a name from `mmseg-cod configs`")
    add_config_options(parser)


def build_config_parser(description: str | None) -> argparse.ArgumentParser:
    add_config_arguments(parser := argparse.ArgumentParser(description=description))
    return parser


def build_runner_parser(description: str | None) -> argparse.ArgumentParser:
    add_runner_arguments(parser := argparse.ArgumentParser(description=description))
    return parser


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--data-root", metavar="DIR", help="directory of the datasets (default: the config's)")
    add_categories_option(parser)
    parser.add_argument("--encoder", metavar="FILE", help="the pretrained encoder, if it cannot be downloaded")


def add_runner_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="for logs and checkpoints (default: work_dirs/CONFIG)")
    parser.add_argument("--compile", action="store_true", help="run the network through torch.compile")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help=argparse.SUPPRESS)


def replace_entries(node: Any, key: str, value: Any) -> None:
    """Replace the value of every existing ``key`` in a config, at any depth."""
    if isinstance(node, dict):
        if key in node:
            node[key] = value
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            replace_entries(child, key, value)


def _set_categories(node: Any, categories: list[str]) -> int:
    """Set ``categories`` in every ``CODDataset``, also inside dataset wrappers, and return their number."""
    if isinstance(node, dict) and str(node.get("type")).endswith("CODDataset"):
        node["categories"] = categories
        return 1
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list | tuple) else ()
    return sum(_set_categories(child, categories) for child in children)


def _set_encoder(model: dict[str, Any], path: str) -> None:
    from mmseg_cod.checkpoints.sources import SCHEME

    if not Path(path).is_file():
        raise CODError(f"--encoder {path} is not a file. Pass the pretrained encoder's weights.")
    encoder = model["backbone"].get("encoder", model["backbone"])
    init_cfg = encoder.get("init_cfg")
    if not encoder.get("weights") and isinstance(init_cfg, dict) and init_cfg.get("type") == "Pretrained":
        init_cfg["checkpoint"] = SCHEME + path
    elif "weights" in encoder:
        encoder["weights"] = path
    else:  # a stock backbone, which rejects `pretrained` beside `init_cfg`
        encoder["init_cfg"] = {"type": "Pretrained", "checkpoint": SCHEME + path}
        encoder.pop("pretrained", None)
        model.pop("pretrained", None)


def load_config(args: argparse.Namespace) -> "Config":
    """Read the config and apply ``--cfg-options``."""
    require_stack()
    if (path := resolve_config(args.config)).suffix not in CONFIG_SUFFIXES:
        raise CODError(f"{args.config} is not a config: its name must end in .py. The config is the first argument.")
    if malformed := [option for option in args.cfg_options if "=" not in option]:
        raise CODError(f"--cfg-options takes KEY=VALUE, not {malformed[0]!r}. Put it after the other arguments.")
    set_up_process()
    with suspend_garbage_collection():
        import mmseg_cod.register  # noqa: F401
        from mmseg_cod.cli.config_files import read_config

    cfg = read_config(path)
    if "model" not in cfg:
        raise CODError(f"{args.config} defines no model. Inherit one, with `_base_ = 'mmseg_cod::NAME'`.")
    for option in args.cfg_options:
        key, _, value = option.partition("=")
        cfg.merge_from_dict({key: parse_option_value(value)})
    return cfg


def load_data_config(args: argparse.Namespace) -> "Config":
    """``load_config``, and then the flags of ``add_data_arguments``."""
    cfg = load_config(args)
    if args.encoder is not None:
        _set_encoder(cfg.model, args.encoder)
    dataloaders = [cfg.get(f"{part}_dataloader") for part in ("train", "val", "test")]
    if args.data_root is not None:
        replace_entries(dataloaders, "data_root", args.data_root)
    if args.categories and not _set_categories(dataloaders, args.categories):
        raise CODError(f"--categories applies to CODDataset, which {args.config} does not use. Remove the option.")
    return cfg


def load_runner_config(args: argparse.Namespace) -> "Config":
    """``load_data_config``, and then the other flags of ``add_runner_arguments``."""
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    cfg = load_data_config(args)
    cfg.launcher = args.launcher
    if args.compile:
        cfg.compile = cfg.get("compile") or True
    cfg.work_dir = args.work_dir or cfg.get("work_dir") or str(Path("work_dirs", Path(args.config).stem))
    return cfg


def add_validation(cfg: "Config") -> None:
    """If the data root has a validation set and ``cfg`` has no validation, validate the way that ``cfg`` tests."""
    from mmseg_cod.datasets.layouts import find_splits

    datasets = [
        cfg.get(f"{part}_dataloader") and cfg[f"{part}_dataloader"].get("dataset") for part in ("train", "test")
    ]
    if "val_dataloader" in cfg or not all(dataset and dataset.get("type") == "CODDataset" for dataset in datasets):
        return
    if any(dataset.get("data_prefix") for dataset in datasets):  # the config names each split's directories
        return
    data_root = datasets[0]["data_root"]
    if any(split.role == "val" for split in find_splits(data_root)):
        dataset = {**datasets[1], "split": "val", "data_root": data_root}
        for key in ("mask_foreground", "categories", "img_suffix", "seg_map_suffix"):
            dataset[key] = datasets[0].get(key)
        cfg.val_dataloader = {**cfg.test_dataloader, "dataset": dataset}
        cfg.val_evaluator, cfg.val_cfg = {"type": "CODMetric"}, {"type": "FoldedValLoop"}


def build_runner(cfg: "Config") -> "Runner":
    from mmseg.registry import RUNNERS

    cfg.setdefault("runner_type", "CODRunner")
    return RUNNERS.build(cfg)
