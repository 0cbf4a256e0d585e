"""Reduce a checkpoint to what prediction needs, in half precision, without paths from the training machine."""

import argparse

from mmseg_cod.cli.errors import exit_on_user_error
from mmseg_cod.cli.user_modules import add_import_argument, import_user_modules
from mmseg_cod.io.errors import require_stack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a checkpoint of this package's or MMSegmentation's tools/train.py")
    parser.add_argument("target", help="the .safetensors file to write")
    add_import_argument(parser)
    args = parser.parse_args()
    with exit_on_user_error():
        require_stack()
        import_user_modules(args.imports)
        from mmseg_cod.checkpoints.conversion import publish_checkpoint

        publish_checkpoint(args.source, args.target)
    print(f"Wrote {args.target}")


if __name__ == "__main__":
    main()
