"""Score a checkpoint on every test set. This is `mmseg-cod test` as a script, for torchrun, Slurm and MIM."""

import argparse

from mmseg_cod.cli import test
from mmseg_cod.cli.errors import exit_on_user_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    test.add_arguments(parser)
    with exit_on_user_error():
        test.run(parser.parse_args())


if __name__ == "__main__":
    main()
