"""`python -m igsm`, the same as `igsm`."""

import sys

from igsm.cli.main import main

sys.exit(main())
