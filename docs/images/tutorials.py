"""Run the tutorials and save the figures that they draw: python docs/images/tutorials.py"""

import doctest
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).resolve().parent
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

for page in sorted((HERE.parent / "tutorials").glob("*.md")):
    outcome = doctest.testfile(page, module_relative=False, optionflags=FLAGS, encoding="utf-8")
    if outcome.failed:
        raise SystemExit(f"{page.name} does not give the output that it shows.")
    for number in plt.get_fignums():
        path = HERE / f"tutorial-{page.stem}-{number}.png"
        plt.figure(number).savefig(path, dpi=90, bbox_inches="tight")
    plt.close("all")
