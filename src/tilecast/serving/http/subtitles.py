"""A transcript's segments as SubRip or WebVTT."""

import html
from collections.abc import Iterator, Sequence

from tilecast.pipelines.transcription import Segment


def _subrip(segments: Sequence[Segment]) -> str:
    cues = enumerate(_cues(segments, ","), 1)
    return "".join(f"{number}\n{times}\n{text}\n\n" for number, (times, text) in cues)


def _webvtt(segments: Sequence[Segment]) -> str:
    cues = (
        f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _cues(segments, ".")
    )
    return "WEBVTT\n\n" + "".join(cues)


def _cues(segments: Sequence[Segment], point: str) -> Iterator[tuple[str, str]]:
    """The times and the text of each. An empty line would end a cue, and an arrow begin one."""
    for segment in segments:
        if text := " ".join(segment.text.split()).replace("-->", "\N{RIGHTWARDS ARROW}"):
            yield f"{_clock(segment.start, point)} --> {_clock(segment.end, point)}", text


def _clock(seconds: float, point: str) -> str:
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{thousandths:03}"


SUBTITLES = {"srt": _subrip, "vtt": _webvtt}
