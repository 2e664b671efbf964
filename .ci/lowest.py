"""Print pip constraints that hold each dependency to the lowest version that we declare."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [project["optional-dependencies"][name] for name in ("test", "dask", "plot", "sklearn")]
for requirement in set(project["dependencies"]).union(*extras):
    if floor := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\d.]+)(?:,.*)?", requirement):
        print(f"{floor[1]}=={floor[2]}")
