"""What a benchmark runs."""

from dataclasses import dataclass
from typing import Any

from tilecast.errors import OptionError
from tilecast.hub.loading import load, load_model
from tilecast.hub.question_answering import Question

_HEADS = "ForQuestionAnswering", "ForImageClassification", "ForSequenceClassification"
_IMAGE_SIDE = 224  # unless the config says


@dataclass(frozen=True)
class Workload:
    """One forward pass, on a question padded to `length` or on seeded random tokens or pixels.

    A model keeps its head if that is one of `_HEADS`, and otherwise ends at its hidden states.
    """

    model: str
    batch: int
    length: int
    question: str | None = None
    context: str | None = None
    trimmed: bool = False  # cut the padding off, as a user could by hand

    def __post_init__(self) -> None:
        if (self.question is None) != (self.context is None):
            raise OptionError("--question and --context go together")

    def load(self) -> tuple[Any, dict[str, Any]]:
        """The module and its inputs."""
        saved_as = "".join(load("AutoConfig", self.model).architectures or ())
        head = next((head for head in _HEADS if saved_as.endswith(head)), "")
        module = load_model(f"AutoModel{head}", self.model, trained=bool(head))
        for part in module.modules():  # an encoder and a decoder have configs of their own
            if hasattr(part, "config"):
                part.config.use_cache = False
        if self.question is None or self.context is None:
            return module, self._random_inputs(module)
        tokenizer = load("AutoTokenizer", self.model)
        encoded = Question.encode(
            tokenizer, self.question, self.context, self.length, not self.trimmed
        )
        return module, {name: it[:1].repeat(self.batch, 1) for name, it in encoded.inputs.items()}

    def _random_inputs(self, module: Any) -> dict[str, Any]:
        import torch

        config, random = module.config, torch.Generator().manual_seed(0)
        if module.main_input_name == "pixel_values":
            side = getattr(config, "image_size", _IMAGE_SIDE)
            return {
                "pixel_values": torch.randn(
                    self.batch, config.num_channels, side, side, generator=random
                )
            }
        if module.main_input_name != "input_ids":
            raise OptionError(
                f"{self.model!r} takes {module.main_input_name}",
                fix="use a model of text or images",
            )
        inputs: dict[str, Any] = {}
        for side in ("", "decoder_") if config.is_encoder_decoder else ("",):
            ids = torch.randint(config.vocab_size, (self.batch, self.length), generator=random)
            inputs |= {f"{side}input_ids": ids, f"{side}attention_mask": torch.ones_like(ids)}
        return inputs
