import os
import subprocess


def run(*command, cwd, **variables):
    """A command's output, in an environment free of any R session that this process embeds."""
    environment = {
        k: v for k, v in os.environ.items() if k not in ("R_SESSION_TMPDIR", "RETICULATE_PYTHON")
    }
    done = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
