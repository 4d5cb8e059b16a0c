"""Prints the licences of the crates in the binary and its plugins, which must go with it."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice|unlicense", re.IGNORECASE)


def crates(workspace: Path, platform: str) -> list[dict[str, Any]]:
    command = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", platform]
    metadata = json.loads(subprocess.check_output(command, cwd=workspace))
    return [package for package in metadata["packages"] if package["source"]]


def main() -> None:
    users: dict[str, set[str]] = defaultdict(set)
    for crate in crates(ROOT, "host-tuple") + crates(ROOT / "plugins", "wasm32-unknown-unknown"):
        folder = Path(crate["manifest_path"]).parent
        files = [file for file in folder.iterdir() if NOTICE.match(file.name) and file.is_file()]
        texts = [file.read_text("utf-8", "replace").strip() for file in sorted(files)]
        for text in texts or [f"{crate['license']}: see {crate['repository']}"]:
            users[text].add(f"https://crates.io/crates/{crate['name']}/{crate['version']}")
    for text, names in users.items():
        print("=" * 80, *sorted(names), "", text, "", sep="\n")


if __name__ == "__main__":
    main()
