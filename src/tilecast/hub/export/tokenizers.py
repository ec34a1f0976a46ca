"""A transformers tokenizer as settings for the `tokenizers` library alone."""

from dataclasses import replace
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.pipelines.tokenizer import Tokenizer, TokenizerSettings

USE_TRANSFORMERS = "use `tilecast.from_pretrained`"
_PROBES = " Señor O'Neil doesn't pay $1,024.50 ,\n\tnot YET . ", "東京 и Αθήνα 🙂 <s> [SEP]"


def needs_transformers(preprocessor: object) -> UnsupportedError:
    problem = f"{type(preprocessor).__name__} does not run without transformers"
    return UnsupportedError(problem, fix=USE_TRANSFORMERS)


def tokenizer_settings(tokenizer: Any) -> TokenizerSettings:
    """Refuses one that does in Python what its definition does not say."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise needs_transformers(tokenizer)
    templates = tokenizer.chat_template or {}
    special = tokenizer.special_tokens_map.items()
    plain = TokenizerSettings(
        tokenizer.backend_tokenizer.to_str(),
        tokenizer.pad_token_id or 0,
        {role: token for role, token in special if isinstance(token, str)},
        {"default": templates} if isinstance(templates, str) else dict(templates),
        splits_special_tokens=bool(tokenizer.split_special_tokens),
        truncation_side=tokenizer.truncation_side,
    )
    # transformers ignores its own setting for some kinds of tokenizer, so both ways are tried.
    asked = bool(tokenizer.clean_up_tokenization_spaces)
    for cleans_up in dict.fromkeys([asked, False]):
        settings = replace(plain, cleans_up_spaces=cleans_up)
        if _agrees(Tokenizer(settings), tokenizer):
            return settings
    raise needs_transformers(tokenizer)


def _agrees(own: Tokenizer, theirs: Any) -> bool:
    for texts in (_PROBES[:1], _PROBES[1:], _PROBES):
        encoding, expected = own.encode(*texts), theirs(*texts)
        types = expected.get("token_type_ids", encoding.type_ids)
        if (encoding.ids, encoding.type_ids) != (expected["input_ids"], types):
            return False
        if own.decode(encoding.ids) != theirs.decode(encoding.ids, skip_special_tokens=True):
            return False
    return True
