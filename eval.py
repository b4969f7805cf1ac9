"""The same as `igsm eval`."""

import sys

from igsm.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
