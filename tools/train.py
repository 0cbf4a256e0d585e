"""Train a model. This is `mmseg-cod train` as a script, for torchrun, Slurm and MIM."""

import argparse

from mmseg_cod.cli import train
from mmseg_cod.cli.errors import exit_on_user_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    train.add_arguments(parser)
    with exit_on_user_error():
        train.run(parser.parse_args())


if __name__ == "__main__":
    main()
