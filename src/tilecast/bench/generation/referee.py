"""Makes a language model's tokens and the logits to expect, in a process of its own."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tilecast.bench import store
from tilecast.bench.documents import read_json
from tilecast.bench.generation_workload import CAUSAL, GenerationWorkload, Passages
from tilecast.bench.workload import with_random_weights
from tilecast.errors import OptionError
from tilecast.hub.loading import context_length, load_config, load_model, silence_transformers
from tilecast.ir.dtypes import Array

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_PASSAGES, _PASSAGE_TOKENS = 2, 512


@dataclass(frozen=True)
class GenerationReferee:
    workload: GenerationWorkload
    folder: Path
    kept: Path  # an earlier run may have left a checkpoint here
    threads: int

    def passages(self) -> Passages:
        silence_transformers()
        import torch

        torch.set_num_threads(self.threads)
        work, checkpoint = self.workload, self._checkpoint()
        longest = context_length(load_config(checkpoint)) or np.inf
        if work.prompt + work.new > longest:
            fix = "lower --length or --generate"
            raise OptionError(f"the model takes {longest} tokens in all", fix=fix)
        model = load_model(CAUSAL, checkpoint)
        (prompt,) = self._tokens(model, 1, work.prompt).tolist()
        tokens = self._tokens(model, _PASSAGES, int(min(_PASSAGE_TOKENS, longest)))
        digest = store.digest_of_model(model)
        passages = Passages(checkpoint, digest, prompt, tokens, self.folder / "logits.npy")
        with torch.inference_mode():
            rows = [model(torch.from_numpy(row[None])).logits[0, passages.scored] for row in tokens]
        np.save(passages.logits, np.stack(rows))
        return passages

    def _tokens(self, model: PreTrainedModel, count: int, length: int) -> Array:
        if samples := self.workload.samples:
            return samples.tokens(self.workload.model, [length] * count, length, calibrates=False)
        words = model.config.get_text_config().vocab_size
        return np.random.default_rng(0).integers(words, size=(count, length))

    def _checkpoint(self) -> str:
        """A config becomes one, in bfloat16 as most are, with a tokenizer that names each id."""
        if not self.workload.model.endswith(".json"):
            return self.workload.model
        import tokenizers
        import transformers

        settings = read_json(Path(self.workload.model))

        def write(folder: Path) -> None:
            model = with_random_weights(settings, lambda _: CAUSAL)
            model.bfloat16().save_pretrained(folder)
            words = {str(at): at for at in range(model.config.get_text_config().vocab_size)}
            tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "0"))
            wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)
            wrapped.save_pretrained(folder)

        key = store.digest({}, settings, transformers.__version__)
        return str(store.kept_folder(self.kept / key, write))
