"""Small plugins for tests that only move them about, made with no compiler."""

import json
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

SECTION = b"sconce-manifest"


def sized(data: bytes) -> bytes:
    """With its length before it, in LEB128."""
    length, prefix = len(data), b""
    while length >= 128:
        length, prefix = length >> 7, prefix + bytes([length & 127 | 128])
    return prefix + bytes([length]) + data


def custom_section(name: bytes, data: bytes) -> bytes:
    return b"\0" + sized(sized(name) + data)


def manifest_section(name: str, version: str) -> bytes:
    manifest: dict[str, Any] = {"name": name, "version": version, "kind": "api"}
    manifest["routes"] = [f"POST /{name}"]
    return custom_section(SECTION, json.dumps(manifest).encode())


def built_in_code(name: str) -> bytes:
    """With no manifest. The build leaves it beside the binary."""
    built = Path(os.environ["SCONCE_BIN"]).parent.glob(f"build/sconce-*/out/sconce_{name}.wasm")
    code = max(built, key=os.path.getmtime).read_bytes()
    before, _, after = code.rpartition(sized(SECTION))
    return before + sized(SECTION.upper()) + after


def write_plugin(path: Path, version: str = "1.0", name: str = "demo") -> Path:
    """The code of the built-in `rerank`, at /NAME."""
    path.write_bytes(built_in_code("rerank") + manifest_section(name, version))
    return path


def is_served(url: str, name: str = "demo") -> bool:
    """Whether that code answers, which it does to a body that is no JSON with a 400."""
    try:
        urllib.request.urlopen(f"{url}/{name}", b"?", timeout=120).close()
    except urllib.error.HTTPError as refusal:
        assert refusal.code in (400, 404), refusal.read()
        return refusal.code == 400
    raise AssertionError("it took a body that is no JSON")
