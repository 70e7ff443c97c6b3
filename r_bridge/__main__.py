"""``python -m r_bridge [--vignette] [R CMD INSTALL's options]`` installs the R package.

It is tied to this Python.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from r_bridge.embedded import R_PACKAGE


def main() -> int:
    if not shutil.which("R"):
        sys.exit("R is not on the PATH. Install R, with its packages survival and reticulate.")
    with TemporaryDirectory() as folder:
        package = Path(shutil.copytree(R_PACKAGE, Path(folder, "svcr")))
        (package / "inst").mkdir()
        (package / "inst" / "python").write_text(sys.executable + "\n", encoding="utf-8")
        options = [option for option in sys.argv[1:] if option != "--vignette"]
        if "--vignette" in sys.argv:
            if failure := subprocess.call(["R", "CMD", "build", str(package)], cwd=folder):
                return failure
            package = next(Path(folder).glob("*.tar.gz"))
        return subprocess.call(["R", "CMD", "INSTALL", *options, str(package)])


if __name__ == "__main__":
    sys.exit(main())
