"""Convert a checkpoint of FGSA-Net's authors' code into one for our configs and for `mmseg-cod predict`."""

from mmseg_cod.cli.errors import exit_on_user_error
from mmseg_cod.cli.launch import build_config_parser, load_config


def main() -> None:
    parser = build_config_parser(__doc__)
    parser.add_argument("source", help="a checkpoint with the authors' key names")
    parser.add_argument("target", help="the file to write")
    args = parser.parse_args()
    with exit_on_user_error():
        cfg = load_config(args)
        from mmseg_cod.checkpoints.conversion import convert_authors_checkpoint

        convert_authors_checkpoint(cfg, args.source, args.target)


if __name__ == "__main__":
    main()
