"""Speech to text with Whisper's prompts. A long sound is read window by window, by timestamps."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from tilecast.errors import InputError, OptionError
from tilecast.ir.dtypes import Array
from tilecast.pipelines.generation.generator import Generator
from tilecast.pipelines.generation.job import Completion, Constraint
from tilecast.pipelines.generation.settings import GenerationSettings
from tilecast.pipelines.pipeline import one_or_many
from tilecast.pipelines.sound import SoundSettings, is_sound, read_sound
from tilecast.pipelines.timestamps import keep_in_order, spans, whole_segments
from tilecast.pipelines.tokenizer import require_text
from tilecast.runtime.module import Module

_FRAMES_IN_A_TICK = 2  # one timestamp token to the next


@dataclass(frozen=True)
class WhisperTokens:
    start: int
    no_timestamps: int  # the timestamps follow it
    languages: dict[str, int] = field(default_factory=dict)  # by code; none if only English
    language_names: dict[str, str] = field(default_factory=dict)  # the code of each
    tasks: dict[str, int] = field(default_factory=dict)
    language: str | None = None  # unless one is given; None is to detect it
    task: str = "transcribe"
    latest_first_tick: int | None = None

    @property
    def no_speech(self) -> int:
        return self.no_timestamps - 1

    @property
    def earlier_text(self) -> int:
        return self.no_timestamps - 2


@dataclass(frozen=True)
class Segment:
    """A phrase, and when it is said, in seconds. The last three are of its whole window."""

    start: float
    end: float
    text: str
    tokens: list[int]
    window_frame: int  # of the spectrogram
    mean_logprob: float
    chance_of_no_speech: float


@dataclass(frozen=True)
class Transcript:
    text: str
    tokens: list[int]  # with timestamps, if the sound was long or they were asked for
    language: str
    seconds: float
    segments: list[Segment] | None = None


@dataclass(frozen=True)
class _Asked:
    language: str | None  # its code
    task: list[int]
    earlier: list[int]  # the text that the sound is said to follow
    timestamps: bool
    settings: GenerationSettings


class Transcription(Generator):
    task = "transcription"

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._sound = SoundSettings(**module.pipeline["sound"])
        self._whisper = WhisperTokens(**module.pipeline["settings"])

    def __call__(self, sounds: Any, **settings: Any) -> Any:
        """The text of a sound, or of each in a list. Keywords are those of `transcribe`."""

        def texts(listed: list[Any]) -> list[str]:
            return [self.transcribe(sound, **settings).text for sound in listed]

        return one_or_many(sounds, is_sound(sounds), texts)

    def transcribe(
        self,
        sound: Any,
        *,
        sampling_rate: int | None = None,
        language: str | None = None,
        task: str | None = None,
        prompt: str = "",
        timestamps: bool = False,
        _before_window: Callable[[], None] = lambda: None,  # the engine's; it raises to cancel
        **settings: Any,
    ) -> Transcript:
        """`sound` is a path, a file's bytes, or samples at `sampling_rate`.

        `language` is a code or an English name. `task="translate"` gives English text. Each window
        follows `prompt` in its spelling and style. `timestamps` gives the transcript `segments`.
        """
        chosen = self.defaults.changed(**{"num_beams": 1} | settings)
        if chosen.num_beams > 1:
            raise OptionError("transcription has one beam", fix="leave out num_beams")
        chosen = replace(chosen, logprobs=0 if timestamps else None)
        prefix = self._code_of(language), self._task_tokens(task), self._earlier_tokens(prompt)
        samples = read_sound(sound, self._sound.sampling_rate, sampling_rate)
        features, seconds = (
            self._sound.spectrogram(samples),
            len(samples) / self._sound.sampling_rate,
        )
        asked = _Asked(*prefix, timestamps, chosen)
        return self._steady.while_reading(self._read, features, seconds, asked, _before_window)

    def _read(
        self, features: Array, seconds: float, asked: _Asked, before_window: Callable[[], None]
    ) -> Transcript:
        whisper, width, code = self._whisper, self._sound.frames, asked.language
        first, is_timed = whisper.no_timestamps + 1, asked.timestamps or features.shape[1] > width
        rules = first, min(self.defaults.eos_token_id, default=0), whisper.latest_first_tick
        at, tokens, segments = 0, list[int](), list[Segment]()
        while at < features.shape[1] and self._seconds_in(at) < seconds:
            before_window()
            window = features[None, :, at : at + width]
            window = np.pad(window, [(0, 0), (0, 0), (0, width - window.shape[2])])
            encoded = self._encoded(input_features=window)
            code = code or self._detected(encoded)
            language = [whisper.languages[code]] if whisper.languages else []
            prompt = [*asked.earlier, whisper.start, *language, *asked.task]
            if is_timed:
                made = self._decoded(
                    prompt, asked.settings, encoded, partial(keep_in_order, *rules)
                )
            else:
                made = self._decoded([*prompt, whisper.no_timestamps], asked.settings, encoded)
            heard = [token for token in made.tokens if token not in asked.settings.eos_token_id]
            heard, ticks = whole_segments(first, heard) if is_timed else (heard, 0)
            if made.logprobs:
                mean = fmean(entry.logprob for entry in made.logprobs)
                quality = mean, self._chance_of_no_speech(asked.earlier, encoded)
                segments += (Segment(*it, at, *quality) for it in self._phrases(heard, at, seconds))
            tokens += heard
            at += ticks * _FRAMES_IN_A_TICK or width
        text = self.tokenizer.decode([token for token in tokens if token < whisper.no_timestamps])
        return Transcript(
            text, tokens, code or "en", seconds, segments if asked.timestamps else None
        )

    def _phrases(
        self, tokens: list[int], frame: int, seconds: float
    ) -> Iterator[tuple[float, float, str, list[int]]]:
        """Of the window that starts at that frame, in a sound of so many seconds."""
        first, last_tick = self._whisper.no_timestamps + 1, self._sound.frames // _FRAMES_IN_A_TICK
        for *ticks, words in spans(first, tokens, last_tick):
            start, end = (self._seconds_in(frame + tick * _FRAMES_IN_A_TICK) for tick in ticks)
            yield min(start, seconds), min(end, seconds), self.tokenizer.decode(words), words

    def _seconds_in(self, frames: int) -> float:
        return frames * self._sound.hop / self._sound.sampling_rate

    def _decoded(
        self,
        prompt: list[int],
        settings: GenerationSettings,
        encoded: Array,
        constraint: Constraint | None = None,
    ) -> Completion:
        if self.context_length:  # the last token too must fit
            room = self.context_length - len(prompt)
            settings = replace(settings, max_new_tokens=min(settings.max_new_tokens, room))
        job = self._job(prompt, settings, lambda: encoded)
        job.constraint = constraint
        return self._run([job])[0]

    def _chance_of_no_speech(self, earlier: list[int], encoded: Array) -> float:
        forced = GenerationSettings(1, logprobs=0, forced_eos_token_id=[self._whisper.no_speech])
        made = self._decoded([*earlier, self._whisper.start], forced, encoded)
        assert made.logprobs is not None
        return math.exp(made.logprobs[0].logprob)

    def _earlier_tokens(self, prompt: str) -> list[int]:
        """Whisper was trained with up to half of its context for them, so the last are kept."""
        require_text(prompt, "prompt")
        if not prompt.strip():
            return []
        tokens = self.tokenizer.encode(f" {prompt.strip()}", with_special_tokens=False).ids
        if max(tokens, default=0) >= min(self.defaults.eos_token_id, default=math.inf):
            raise InputError("the prompt holds one of the model's special tokens")
        most = self.context_length // 2 - 1 if self.context_length else len(tokens)
        return [self._whisper.earlier_text, *tokens[-most:]]

    def _detected(self, encoded: Array) -> str:
        codes = {token: code for code, token in self._whisper.languages.items()}

        def only_languages(scores: Array, _: Sequence[int]) -> None:
            scores[np.setdiff1d(np.arange(len(scores)), [*codes])] = -np.inf

        one = GenerationSettings(max_new_tokens=1)
        return codes[self._decoded([self._whisper.start], one, encoded, only_languages).tokens[0]]

    def _code_of(self, language: str | None) -> str | None:
        known, given = self._whisper.languages or {"en": 0}, language or self._whisper.language
        if given is None:
            return None if self._whisper.languages else "en"
        name = str(given).lower().strip("<|>")
        if (code := self._whisper.language_names.get(name, name)) not in known:
            raise OptionError(f"language is {given!r}", fix=f"use one of {', '.join(known)}")
        return code

    def _task_tokens(self, task: str | None) -> list[int]:
        tasks, name = self._whisper.tasks, task or self._whisper.task
        if name not in (known := [*tasks] or ["transcribe"]):
            raise OptionError(f"task is {name!r}", fix=f"use {' or '.join(map(repr, known))}")
        return [tasks[name]] if tasks else []
