"""The contract's error."""

from typing import Any


class Error(Exception):
    """Why a request fails. Raise it in any plugin, and the API plugin words it in its protocol.

    Calls to the host raise it too. `extra` may have `param` and `retry_after`.
    """

    def __init__(self, status: int, code: str, message: str, **extra: Any) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.extra = status, code, message, extra

    @staticmethod
    def invalid(message: str, **extra: Any) -> "Error":
        """A 400: the client's mistake."""
        return Error(400, "invalid_request", message, **extra)

    @staticmethod
    def internal(message: str) -> "Error":
        """A 500: nothing that the client can fix."""
        return Error(500, "plugin_failed", message)

    def to_json(self) -> dict[str, Any]:
        """A plain body, for a protocol with no error shape of its own."""
        return {"error": {"code": self.code, "message": self.message}}
