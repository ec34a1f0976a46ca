"""Pipelines that read whole texts: tokens in batches, and each text's own part of the result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tilecast.compiler import program_for
from tilecast.errors import InputError, UnsupportedError
from tilecast.ir.dtypes import I64, Array
from tilecast.pipelines.pipeline import ENCODE, Pipeline
from tilecast.pipelines.tokenizer import Encoding, Tokenizer, TokenizerSettings
from tilecast.runtime.module import FORWARD, Module

T = TypeVar("T")
Outputs: TypeAlias = dict[str, Array]  # the model's fields for one text, padding included

TOKENS_IN_A_BATCH = 4096  # padding included


class TextPipeline(Pipeline):
    """A text's answer never depends on the others.

    Where the compiler proves that padding has no effect, texts of all lengths share a batch and the
    padding is skipped. In any other model, each text runs alone.
    """

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.tokenizer = Tokenizer(TokenizerSettings(**module.pipeline["tokenizer"]))
        self.context_length: int | None = module.pipeline["context_length"]
        name = ENCODE if ENCODE in module.functions else FORWARD
        try:
            program, self._may_pad = program_for(_skipping(module, True), name), True
        except UnsupportedError:
            program, self._may_pad = program_for(_skipping(module, False), name), False
        self._program = self._kept(program)

    def tokenize(self, text: str | Sequence[str], truncate: bool = False) -> Encoding:
        """Of a text, or of a pair of them."""
        parts = text if isinstance(text, tuple | list) and len(text) == 2 else (text,)
        encoding = self.tokenizer.encode(*parts, cut_to=self.context_length if truncate else None)
        if not encoding.ids:
            raise InputError("the text is empty")
        if self.context_length and len(encoding) > self.context_length:
            problem = (
                f"the text has {len(encoding)} tokens, and the model takes {self.context_length}"
            )
            raise InputError(problem, fix="shorten it")
        return encoding

    def _answers(
        self, encodings: Sequence[Encoding], answer: Callable[[Encoding, Outputs], T]
    ) -> list[T]:
        def all_answers() -> list[T]:
            found: dict[int, T] = {}
            for batch in self._batches([*map(len, encodings)]):
                result = self._program(**self._inputs([encodings[at] for at in batch]))
                fields = {
                    name: np.asarray(it) for name, it in result.items() if hasattr(it, "shape")
                }
                for row, at in enumerate(batch):
                    found[at] = answer(
                        encodings[at], {name: it[row] for name, it in fields.items()}
                    )
            return [found[at] for at in range(len(encodings))]

        return self._steady.while_reading(all_answers)

    def _batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Longest first, so that the first of a batch gives its width."""
        batch: list[int] = []
        for at in sorted(range(len(lengths)), key=lambda it: -lengths[it]):
            is_full = batch and (len(batch) + 1) * lengths[batch[0]] > TOKENS_IN_A_BATCH
            if is_full or (batch and not self._may_pad):
                yield batch
                batch = []
            batch.append(at)
        if batch:
            yield batch

    def _inputs(self, encodings: Sequence[Encoding]) -> dict[str, Any]:
        ids, mask, types = np.zeros((3, len(encodings), len(encodings[0])), I64)
        ids[:] = self.tokenizer.settings.pad_id
        for row, encoding in enumerate(encodings):
            real = row, slice(len(encoding))
            ids[real], mask[real], types[real] = encoding.ids, 1, encoding.type_ids
        known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        return {name: known[name] for name in self._program._signature.tensors}


def _skipping(module: Module, skip_padding: bool) -> Module:
    return replace(module, options=replace(module.options, skip_padding=skip_padding))
