"""The same as `igsm train`."""

import sys

from igsm.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
