"""What the host knows of this plugin and this request."""

from typing import Literal

from ._host import interface
from ._json import load
from .errors import Error
from .fields import Fields


class _Settings(Fields):
    def error(self, key: str, complaint: str) -> Error:
        return Error.internal(f"bad plugin setting: {super().error(key, complaint).message}")


def config() -> Fields:
    """The plugin's settings. A bad one is the operator's to fix, so it is a 500."""
    return _Settings(load(interface("context").config()))


def tenant() -> str:
    """The tenant that this request runs for."""
    return interface("context").tenant()


def request_id() -> str:
    """The id that the host's logs and the `x-request-id` header give this request."""
    return interface("context").request_id()


def log(level: Literal["debug", "info", "warn", "error"], message: str) -> None:
    """Writes to the plugin's log at a level. `print` writes there too."""
    host = interface("context")
    host.log(host.Level[level.upper()], str(message).encode(errors="replace").decode())
