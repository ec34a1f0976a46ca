"""Tiny checkpoints of models that take images in their prompts, with their processors."""

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image

_SMALL = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 1}
_SMALL |= {"num_attention_heads": 2, "initializer_range": 0.2}
_VISION = _SMALL | {"image_size": 16, "patch_size": 4}
_TEXT = _SMALL | {"vocab_size": 100, "num_key_value_heads": 2, "head_dim": 16}
_TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_SPECIAL = ["<unk>", "<s>", "</s>", "<image>", "<boi>", "<eoi>", "<fake_token_around_image>"]
_SPECIAL += ["<end_of_utterance>", "<global-img>"]
_SPECIAL += [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
_PLACE = _SPECIAL.index("<image>")
_TEMPLATE = (
    "{% for message in messages %}w20 {% for part in message.content %}"
    "{{ 'MARK' if part.type == 'image' else part.text }} {% endfor %}{% endfor %}w21"
)


def picture(height, width, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def saved_with_images(folder, kind):
    """The model and its processor, which are both in the folder."""
    torch.manual_seed(0)
    config, processor = {"llava": _llava, "gemma3": _gemma3, "idefics3": _idefics3}[kind]()
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    for weight in model.parameters():
        if not weight.any():  # Gemma's projection starts as zeros, and would hide the image
            torch.nn.init.normal_(weight, std=0.2)
    processor.chat_template = _TEMPLATE.replace("MARK", processor.image_token)
    for part in model, processor:
        part.save_pretrained(folder)
    return model, processor


def _tokenizer(**more):
    words = [*_SPECIAL, *(f"w{it}" for it in range(100 - len(_SPECIAL)))]
    vocabulary = {word: at for at, word in enumerate(words)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    backend.add_special_tokens(_SPECIAL)
    roles = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles, **more)


def _llava():
    """One tile, from the middle of the image."""
    config = transformers.LlavaConfig(
        vision_config=_VISION, text_config=_TEXT, image_token_index=_PLACE, vision_feature_layer=-1
    )
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    settings = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    return config, transformers.LlavaProcessor(images, _tokenizer(), patch_size=4, **settings)


def _gemma3():
    """An image's tokens all see each other, and one layer has a sliding window."""
    text = _TEXT | {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    config = transformers.Gemma3Config(
        vision_config=_VISION,
        text_config=text | {"sliding_window": 24},
        mm_tokens_per_image=16,
        image_token_index=_PLACE,
    )
    marks = {"image_token": "<image>", "boi_token": "<boi>", "eoi_token": "<eoi>"}
    images = transformers.Gemma3ImageProcessorPil(size={"height": 16, "width": 16})
    tokenizer = _tokenizer(extra_special_tokens=marks)
    return config, transformers.Gemma3Processor(images, tokenizer, image_seq_length=16)


def _idefics3():
    """A grid of tiles, and then the whole image."""
    config = transformers.Idefics3Config(
        vision_config=_VISION, text_config=_TEXT, image_token_id=_PLACE, pad_token_id=0
    )
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    images = transformers.Idefics3ImageProcessorPil(**sizes)
    return config, transformers.Idefics3Processor(images, _tokenizer(), image_seq_len=4)
