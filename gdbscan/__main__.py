"""`python -m gdbscan`."""

import sys

from gdbscan.cli import main

sys.exit(main())
