"""Finds the other programs that tests run Sconce with. tests/setup installs them."""

import os
import shutil
from pathlib import Path

import pytest


def program(name: str) -> str:
    """The program's path. Without it the test is skipped, and in CI it fails."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folders = [os.environ["PATH"], cache / "sconce/programs/bin", "/usr/sbin"]
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if path := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return path
    missing = pytest.fail if os.environ.get("SCONCE_TEST_EVERYTHING") else pytest.skip
    missing(f"{name} is not installed; tests/setup installs it")
