"""A model that goes by position alone, so that a prompt's length chooses what it recites, a byte at a time."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers


def byte_tokenizer(special):
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    return tokenizer


def save_reciter(folder, scripts, special, template):
    """`scripts` has the text for each number of tokens in a prompt. The first special token ends each, as the EOS."""
    tokenizer = byte_tokenizer(special)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    (folder / "chat_template.jinja").write_text(template)

    width, positions = 288, max(scripts) + 240
    recited = np.zeros((positions, width), np.float32)
    for length, script in scripts.items():
        for offset, token in enumerate(tokenizer.encode(script + special[0]).ids):
            recited[length - 1 + offset, token] = 10
    shapes = {"attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width), "mlp.c_fc": (width, 16)}
    tensors = {"wte.weight": np.eye(width, dtype=np.float32), "wpe.weight": recited}
    for name, shape in (shapes | {"mlp.c_proj": (16, width), "ln_1": (width,), "ln_2": (width,)}).items():
        tensors[f"h.0.{name}.weight"] = np.zeros(shape, np.float32)
        tensors[f"h.0.{name}.bias"] = np.zeros(shape[-1], np.float32)
    tensors |= {"ln_f.weight": np.ones(width, np.float32), "ln_f.bias": np.zeros(width, np.float32)}
    save_file(tensors, folder / "model.safetensors")
    sizes = dict(vocab_size=width, n_embd=width, n_inner=16, n_layer=1, n_head=9, n_positions=positions)
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", "eos_token_id": 256, **sizes}))
    return folder
