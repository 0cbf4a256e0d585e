"""Fit a checkpoint's presence head and calibration on a config's training and validation images, and publish it."""

import argparse

from mmseg_cod.cli.errors import exit_on_user_error
from mmseg_cod.cli.launch import add_data_arguments, load_data_config
from mmseg_cod.cli.train import add_split_arguments, apply_split_arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_arguments(parser)
    add_split_arguments(parser)
    parser.add_argument("checkpoint", help="a checkpoint or a bundled model")
    parser.add_argument("target", help="the .safetensors file to write")
    args = parser.parse_args()
    with exit_on_user_error():
        cfg = load_data_config(args)
        apply_split_arguments(cfg, args)
        from mmseg_cod.calibration.checkpoint import calibrate_checkpoint

        result = calibrate_checkpoint(cfg, args.checkpoint, args.target, args.encoder)
    print(
        f"Wrote {args.target}. On the validation scenes, it misses {result.miss_count} of {result.object_count} "
        f"objects, and marks {result.false_alarm_count} of {result.empty_count} empty scenes."
    )


if __name__ == "__main__":
    main()
