"""/v1/audio/transcriptions."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.responses import PlainTextResponse, Response

from tilecast.errors import first_line
from tilecast.serving.http.bodies import Body
from tilecast.serving.http.failures import Refusal
from tilecast.serving.http.models import Models


class _TranscriptionBody(Body):
    model_config = ConfigDict(strict=False)  # a form has only strings

    language: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    response_format: Literal["json", "text", "verbose_json"] = "json"
    prompt: Literal[""] = ""
    stream: Literal["false"] = "false"


async def transcribe(models: Models, data: bytes, headers: Headers) -> dict[str, Any] | Response:
    fields = await _fields(data, headers)
    if not isinstance(sound := fields.pop("file", None), bytes):  # a string would name a path
        raise Refusal(400, "the form has no file", param="file")
    body = _TranscriptionBody.model_validate(fields)
    engine = models.chosen(body.model, "transcription").engine
    made = await engine.transcribe(sound, language=body.language, temperature=body.temperature)
    text = made.text.strip()
    if body.response_format == "text":
        return PlainTextResponse(text + "\n")
    answer = {"text": text, "usage": {"type": "duration", "seconds": made.seconds}}
    verbose = {"language": made.language, "duration": made.seconds}
    return answer | verbose if body.response_format == "verbose_json" else answer


async def _fields(data: bytes, headers: Headers) -> dict[str, str | bytes]:
    async def chunks() -> AsyncGenerator[bytes]:
        yield data

    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(400, "the body must be multipart/form-data")
    try:
        form = await MultiPartParser(headers, chunks(), max_files=1, max_fields=32).parse()
    except (MultiPartException, ValueError) as error:
        raise Refusal(400, f"the form is not valid: {first_line(error)}") from None
    try:
        return {
            name: await value.read() if isinstance(value, UploadFile) else value
            for name, value in form.items()
        }
    finally:
        await form.close()
