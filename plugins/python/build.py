"""Builds a project into a component. `sconce plugin build` runs it, beside componentize-py.

Usage: build.py PROJECT OUTPUT WORLD...
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

HELPERS = Path(__file__).resolve().parent

# The one inside componentize-py.
PYTHON_VERSION = "3.14"

# As in sconce/_loading.py.
FENCE = "\n==sconce==\n"


def install_packages(project: Path, packages: Path) -> None:
    """Brings the folder up to date with requirements.txt."""
    listed, installed = project / "requirements.txt", packages / ".requirements"
    wanted = listed.read_bytes() if listed.exists() else b""
    if installed.exists() and installed.read_bytes() == wanted:
        return
    shutil.rmtree(packages, ignore_errors=True)
    packages.mkdir()
    if wanted.strip():
        print(f"Installing the packages of requirements.txt in {packages}", file=sys.stderr)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        pure = ["--only-binary=:all:", "--platform=any", f"--python-version={PYTHON_VERSION}"]
        where = ["--no-compile", f"--target={packages}", f"--requirement={listed}"]
        if subprocess.run(pip + pure + where, cwd=project, check=False).returncode:
            sys.exit("A plugin can use only packages that have a pure-Python wheel.")
    installed.write_bytes(wanted)


def write_world(worlds: list[str]) -> Path:
    """A copy of the WIT with one world that includes these. Given two, componentize-py panics."""
    wit = shutil.copytree(HELPERS.parent / "wit", HELPERS.parent / "python-wit", dirs_exist_ok=True)
    includes = " ".join(f"include {world};" for world in worlds)
    (wit / "plugin.wit").write_text(f"world plugin {{ {includes} }}\n")
    return wit


def digest(project: Path) -> str:
    """Of every file that the build may read."""
    hasher = hashlib.sha256()
    for folder, folders, names in os.walk(project, followlinks=True):
        is_source = "pyvenv.cfg" not in names and Path(folder) != project / "tests"
        folders[:] = sorted(name for name in folders if is_source and not is_skipped(name))
        for path in sorted(Path(folder, name) for name in names if not is_skipped(name)):
            if is_source and path.is_file():
                hasher.update(os.fsencode(path) + hashlib.sha256(path.read_bytes()).digest())
    return hasher.hexdigest()


def is_skipped(name: str) -> bool:
    return name.startswith(".") or name.endswith(".wasm") or name == "__pycache__"


def main(project: Path, output: Path, worlds: list[str]) -> None:
    # No two builds give the same bytes, so a needless one would also be compiled anew.
    stamp, sources = output.with_suffix(".sources"), digest(project)
    if output.exists() and stamp.exists() and stamp.read_text() == sources:
        return
    stamp.unlink(missing_ok=True)
    packages = HELPERS.parent / "packages"
    install_packages(project, packages)
    command = [str(Path(sys.executable).with_name("componentize-py")), "--quiet"]
    command += [f"--wit-path={write_world(worlds)}", "--world=plugin"]
    command += ["componentize", "sconce._exports", f"--output={output}"]
    command += [f"--python-path={folder}" for folder in (project, HELPERS, packages)]
    # With the author's own environment, a build would depend on what happens to be in it.
    environment = {**os.environ, "VIRTUAL_ENV": sys.prefix, "RUST_BACKTRACE": "0"}
    done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        sys.exit(said.split(FENCE)[1] if FENCE in said else said)
    stamp.write_text(sources)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
