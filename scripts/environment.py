"""Virtual environments that the scripts set up for themselves."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# In the folders' order, the backends' long tests start first and do not end up running alone.
IN_PARALLEL = ("--numprocesses=auto", "--dist=loadfile", "--no-loadscope-reorder")


def prepare(name: str | Path, *requirements: str, base: str = sys.executable) -> Path:
    """The interpreter of an environment, named from the checkout, with these pip arguments."""
    folder = ROOT / name
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if Path(sys.prefix).resolve() == folder:
        return python  # it is activated, so whoever did that looks after it
    stamp = folder / "installed"
    wanted = repr(requirements) + (ROOT / "pyproject.toml").read_text()
    if not python.exists():
        run(base, "-m", "venv", folder)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing into {name}: {' '.join(requirements)}", flush=True)
        run(python, "-m", "pip", "install", "-q", "--disable-pip-version-check", *requirements)
        stamp.write_text(wanted)
    return python


def run(*command: str | Path, cwd: Path = ROOT) -> None:
    """Run a command; if it fails, end the script with its status."""
    if status := subprocess.call(command, cwd=cwd):
        sys.exit(status)
