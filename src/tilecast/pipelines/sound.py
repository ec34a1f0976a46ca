"""Reads sound with soundfile, and turns it into Whisper's log-mel spectrogram."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilecast.errors import FileError, InputError, first_line
from tilecast.extras import require_extra
from tilecast.ir.dtypes import F32, Array
from tilecast.runtime.memory import require_memory

LONGEST_SOUND = 4 * 3600  # seconds
_HIGHEST_RATE = 1_000_000  # resampling costs by the rate, however few the samples
_FRAMES_AT_ONCE = 3000
_DYNAMIC_RANGE = 8  # powers of ten below the loudest


@dataclass(frozen=True)
class SoundSettings:
    sampling_rate: int
    window: int  # samples in one Fourier transform
    hop: int  # samples between two
    frames: int  # that the encoder takes
    mel_filters: Sequence[Sequence[float]]  # by frequency, then by band

    def spectrogram(self, samples: Array) -> Array:
        """Bands by frames. A short sound is filled with silence to the encoder's length."""
        samples = np.pad(samples, (0, max(self.frames * self.hop - len(samples), 0)))
        centred = np.pad(samples, self.window // 2, "reflect")
        frames = sliding_window_view(centred, self.window)[:: self.hop][:-1]
        hann, filters = np.hanning(self.window + 1)[:-1], np.array(self.mel_filters)
        powers = [
            (np.abs(np.fft.rfft(frames[at : at + _FRAMES_AT_ONCE] * hann)) ** 2 @ filters).astype(
                F32
            )
            for at in range(0, len(frames), _FRAMES_AT_ONCE)
        ]
        levels = np.log10(np.maximum(np.concatenate(powers).T, 1e-10))
        return (np.maximum(levels, levels.max() - _DYNAMIC_RANGE) + 4) / 4


def is_sound(given: object) -> bool:
    return isinstance(given, str | os.PathLike | bytes | np.ndarray)


def read_sound(given: Any, wanted_rate: int, rate: int | None = None) -> Array:
    """One channel of floats, from a path, a file's bytes, or samples at `rate`."""
    if not is_sound(given) or (isinstance(given, np.ndarray) and not _is_waveform(given)):
        fix = "give a path, a file's bytes, or floats by sample and perhaps by channel"
        raise InputError(f"the sound is {getattr(given, 'dtype', type(given).__name__)}", fix=fix)
    samples, rate = (
        (given, rate or wanted_rate) if isinstance(given, np.ndarray) else _decoded(given)
    )
    if not samples.size or not np.isfinite(samples).all():
        raise InputError("the sound is empty" if not samples.size else "the sound is not finite")
    _require_short(len(samples), rate)
    mono = samples.reshape(len(samples), -1).mean(1, F32)
    if rate == wanted_rate:
        return mono
    require_extra("audio", "soxr")
    import soxr

    return soxr.resample(mono, rate, wanted_rate)


def _decoded(given: Any) -> tuple[Array, int]:
    require_extra("audio", "soundfile")
    import soundfile

    is_path = not isinstance(given, bytes)
    try:
        with (
            Path(given).expanduser().open("rb") if is_path else io.BytesIO(given) as file,
            soundfile.SoundFile(file) as sound,
        ):
            _require_short(sound.frames, sound.samplerate)
            require_memory(sound.frames * sound.channels * F32.itemsize)
            return sound.read(dtype="float32"), sound.samplerate
    except (OSError, ValueError, soundfile.SoundFileError) as error:
        reason = getattr(error, "strerror", None) or getattr(error, "error_string", None)
        problem = f"cannot read the sound: {reason or first_line(error)}"
        raise FileError(problem, at=given if is_path else "") from None


def _is_waveform(array: Array) -> bool:
    by_sample = array.ndim == 1 or (array.ndim == 2 and array.shape[1] <= len(array))
    return by_sample and array.dtype.kind == "f"


def _require_short(samples: int, rate: int) -> None:
    problem = f"the sound has {samples:,} samples at {rate} a second"
    if not 0 < rate <= _HIGHEST_RATE:
        raise InputError(problem, fix=f"give a rate from 1 to {_HIGHEST_RATE:,}")
    if samples / rate > LONGEST_SOUND:
        raise InputError(problem, fix=f"give at most {LONGEST_SOUND // 3600} hours")
