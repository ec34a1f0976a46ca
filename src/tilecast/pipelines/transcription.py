"""Speech to text with Whisper's prompts. A long sound is read window by window, by timestamps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from tilecast.errors import OptionError
from tilecast.ir.dtypes import Array
from tilecast.pipelines.generation.generator import Generator
from tilecast.pipelines.generation.job import Constraint
from tilecast.pipelines.generation.settings import GenerationSettings
from tilecast.pipelines.pipeline import one_or_many
from tilecast.pipelines.sound import SoundSettings, is_sound, read_sound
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


@dataclass(frozen=True)
class Transcript:
    text: str
    tokens: list[int]  # with timestamps, if the sound was long
    language: str
    seconds: float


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
        before_window: Callable[[], None] = lambda: None,
        **settings: Any,
    ) -> Transcript:
        """`sound` is a path, a file's bytes, or samples at `sampling_rate`.

        `language` is a code or an English name. `task="translate"` gives English text.
        `before_window` may raise, to end the work.
        """
        chosen = self.defaults.changed(**{"num_beams": 1} | settings)
        if chosen.num_beams > 1:
            raise OptionError("transcription has one beam", fix="leave out num_beams")
        samples = read_sound(sound, self._sound.sampling_rate, sampling_rate)
        features, code = self._sound.spectrogram(samples), self._code_of(language)
        after_language = self._task_tokens(task)
        tokens, code = self._steady.while_reading(
            self._read, features, code, after_language, chosen, before_window
        )
        spoken = [token for token in tokens if token < self._whisper.no_timestamps]
        seconds = len(samples) / self._sound.sampling_rate
        return Transcript(self.tokenizer.decode(spoken), tokens, code, seconds)

    def _read(
        self,
        features: Array,
        code: str | None,
        task: list[int],
        settings: GenerationSettings,
        before_window: Callable[[], None],
    ) -> tuple[list[int], str]:
        whisper, width = self._whisper, self._sound.frames
        is_long = features.shape[1] > width
        tokens: list[int] = []
        at = 0
        while at < features.shape[1]:
            before_window()
            window = features[None, :, at : at + width]
            window = np.pad(window, [(0, 0), (0, 0), (0, width - window.shape[2])])
            encoded = self._encoded(input_features=window)
            code = code or self._detected(encoded)
            prompt = [
                whisper.start,
                *([whisper.languages[code]] if whisper.languages else []),
                *task,
            ]
            if not is_long:
                return self._decoded([*prompt, whisper.no_timestamps], settings, encoded), code
            timed = self._decoded(prompt, settings, encoded, self._keep_timestamps_in_order)
            whole, ticks = self._whole_segments(timed)
            tokens += whole
            at += ticks * _FRAMES_IN_A_TICK or width
        return tokens, code or "en"

    def _decoded(
        self,
        prompt: list[int],
        settings: GenerationSettings,
        encoded: Array,
        constraint: Constraint | None = None,
    ) -> list[int]:
        if self.context_length:  # the last token too must fit
            room = self.context_length - len(prompt)
            settings = replace(settings, max_new_tokens=min(settings.max_new_tokens, room))
        (completion,) = self._run([self._job(prompt, settings, lambda: encoded, constraint)])
        return [token for token in completion.tokens if token not in settings.eos_token_id]

    def _detected(self, encoded: Array) -> str:
        codes = {token: code for code, token in self._whisper.languages.items()}

        def only_languages(scores: Array, _: Sequence[int]) -> None:
            scores[np.setdiff1d(np.arange(len(scores)), [*codes])] = -np.inf

        one = GenerationSettings(max_new_tokens=1)
        return codes[self._decoded([self._whisper.start], one, encoded, only_languages)[0]]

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

    def _keep_timestamps_in_order(self, scores: Array, generated: Sequence[int]) -> None:
        """Each segment lies between two timestamps, and time never goes back."""
        first = self._whisper.no_timestamps + 1
        scores[first - 1] = -np.inf
        is_timestamp = [token >= first for token in generated[-2:]]
        has_just_closed = is_timestamp == [False, True]
        if has_just_closed:
            scores[: min(self.defaults.eos_token_id)] = -np.inf
        elif is_timestamp and is_timestamp[-1]:
            scores[first:] = -np.inf
        if times := [token for token in generated if token >= first]:
            scores[first : times[-1] + (not has_just_closed)] = -np.inf
        if not generated:
            scores[:first] = -np.inf
            if (latest := self._whisper.latest_first_tick) is not None:
                scores[first + latest + 1 :] = -np.inf
        if np.logaddexp.reduce(scores[first:]) > scores[:first].max():
            scores[:first] = -np.inf

    def _whole_segments(self, tokens: list[int]) -> tuple[list[int], int]:
        """Less a segment that the window cut off, and the tick at which it began, if any did."""
        first = self._whisper.no_timestamps + 1
        is_timestamp = [token >= first for token in tokens]
        joins = [at for at, pair in enumerate(pairwise(is_timestamp)) if all(pair)]
        if not joins or is_timestamp[-2:] == [False, True]:
            return tokens, 0
        return tokens[: joins[-1] + 2], tokens[joins[-1]] - first
