"""Print the table of targets. Give parts of rows' names to run only those rows."""

import importlib
import sys
from pathlib import Path

from harness import print_table

if __name__ == "__main__":
    rows = {}
    for path in sorted(Path(__file__).parent.glob("rows_*.py")):
        rows |= importlib.import_module(path.stem).ROWS
    wanted = {
        name: row for name, row in rows.items() if any(p in name for p in sys.argv[1:] or [""])
    }
    sys.exit(not print_table(wanted))
