"""``mmseg-cod test`` and ``tools/test.py``."""

import argparse

from mmseg_cod.cli.launch import add_runner_arguments, build_runner, load_runner_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runner_arguments(parser)
    parser.add_argument("checkpoint", help="checkpoint file, or the name of a bundled model")
    parser.add_argument("--out", metavar="DIR", help="save the maps, and scores.json for `mmseg-cod report`")
    parser.add_argument("--show-dir", metavar="DIR", help="save overlays")
    parser.add_argument("--show", action="store_true", help="show each overlay")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each overlay")
    parser.add_argument("--tta", action="store_true", help="average over the config's scales and flips")


def run(args: argparse.Namespace) -> int:
    cfg = load_runner_config(args)
    cfg.load_from, cfg.resume = args.checkpoint, False
    if any(option.startswith("model.test_cfg.calibration") for option in args.cfg_options):
        cfg.use_stored_calibration = False
    cfg.merge_from_dict({"default_hooks.output_check.type": "OutputCheckHook"})  # also for users' own configs
    if args.out:
        metrics = cfg.test_evaluator if isinstance(cfg.test_evaluator, list) else [cfg.test_evaluator]
        # One metric writes, since several would overwrite each other's files.
        next((metric for metric in metrics if metric.get("type") == "CODMetric"), metrics[0]).output_dir = args.out
    if args.show or args.show_dir:
        cfg.default_hooks.visualization.update(draw=True, show=args.show, wait_time=args.wait_time)
        if cfg.default_hooks.visualization.get("type") == "CODOverlayHook":
            # Not the visualizer's save_dir, in which MMEngine would overwrite vis_data/config.py.
            cfg.default_hooks.visualization.output_dir = args.show_dir
        else:
            cfg.visualizer.save_dir = args.show_dir
    if args.tta:
        cfg.test_dataloader.dataset.pipeline = cfg.tta_pipeline
        cfg.model = {**cfg.tta_model, "module": cfg.model}
    build_runner(cfg).test()
    return 0
