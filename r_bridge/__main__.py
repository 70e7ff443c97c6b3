"""``python -m r_bridge [R CMD INSTALL's options]`` installs the R package, tied to this Python."""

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
        return subprocess.call(["R", "CMD", "INSTALL", *sys.argv[1:], str(package)])


if __name__ == "__main__":
    sys.exit(main())
