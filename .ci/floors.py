"""Print each declared dependency pinned to its lowest version, as constraints for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    print(requirement.split(",")[0].replace(">=", "=="))
