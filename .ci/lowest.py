"""Print pip constraints that hold what a user installs at its lower bound."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["llm"], *extras["plot"]):
    if ">=" not in requirement:
        raise SystemExit(f"{requirement} needs a lower bound.")
    print(requirement.replace(">=", "=="))
