import sys

from mmseg_cod.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
