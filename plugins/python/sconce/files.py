"""Reading the operator's files. Needs the capability `files=FOLDER`."""

from ._host import PIECE_BYTES, call, interface, string, unsigned


def size(folder: str, path: str) -> int:
    """The length of a file, in bytes."""
    return call(interface("files").size, string(folder), string(path))


def read(folder: str, path: str, offset: int = 0, most: int | None = None) -> bytes:
    """A file from `offset` to its end, or up to `most` bytes of it."""
    read_at, found = interface("files").read, bytearray()
    while wanted := PIECE_BYTES if most is None else min(most - len(found), PIECE_BYTES):
        at = unsigned(offset + len(found), 64)
        if not (piece := call(read_at, string(folder), string(path), at, unsigned(wanted))):
            break
        found += piece
    return bytes(found)


def entries(folder: str, path: str = "") -> list[str]:
    """The names in a folder, sorted, with `/` after those of folders."""
    return call(interface("files").entries, string(folder), string(path))
