"""From an error to a status and a body."""

import logging
import traceback
from typing import Any

import pydantic

from tilecast.errors import Error, ResourceError
from tilecast.serving.admission import QueueFull

_log = logging.getLogger("tilecast.serving")
_LONGEST_MESSAGE = 1000  # characters; it may quote the request


class Refusal(Error):
    def __init__(
        self, status: int, problem: str, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(problem[:_LONGEST_MESSAGE].encode(errors="backslashreplace").decode())
        self.status, self.code, self.param = status, code, param

    def for_openai(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        return {
            "error": {"message": self.problem, "type": kind, "param": self.param, "code": self.code}
        }

    def for_tei(self) -> dict[str, Any]:
        kind = "Backend" if self.status >= 500 else "Validation"
        return {"error": self.problem, "error_type": "Overloaded" if self.status == 429 else kind}


def refusal_for(error: BaseException) -> Refusal:
    match error:
        case Refusal():
            return error
        case pydantic.ValidationError():
            return _invalid(error)
        case QueueFull():
            return Refusal(429, str(error), code="rate_limit_exceeded")
        case ResourceError():
            return Refusal(503, str(error))
        case Error():
            return Refusal(400, str(error))
    frames = "".join(traceback.format_tb(error.__traceback__))  # its message might quote a prompt
    _log.error("a request failed with %s\n%s", type(error).__name__, frames)
    return Refusal(500, f"the server failed with {type(error).__name__}; its log says where")


def _invalid(error: pydantic.ValidationError) -> Refusal:
    """Of the branches of a union, the one that got furthest is most likely the one meant."""
    entries = error.errors(include_input=False)
    found = max(entries, key=lambda entry: (len(entry["loc"]), "_type" not in entry["type"]))
    steps = [str(step) for step in found["loc"] if not _names_a_type(str(step))]
    problem = found["msg"].removeprefix("Value error, ")
    if found["type"] == "extra_forbidden":
        problem = "this server does not support that parameter"
    place = ".".join(steps)[:100]
    return Refusal(400, f"{place or 'the body'}: {problem}", param=place or None)


def _names_a_type(step: str) -> bool:
    return "[" in step or step in ("str", "int", "constrained-str") or step[:1].isupper()
