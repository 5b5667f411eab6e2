"""Random text encoders, with the tokenizers of published ones."""

import torch
import transformers
from transformers import AutoTokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SIZES = dict(hidden_size=64, num_hidden_layers=2, num_attention_heads=4, intermediate_size=96)
DISTIL_SIZES = dict(dim=64, n_layers=2, n_heads=4, hidden_dim=96)


def save_encoder(folder, model_class="BertModel", tokenizer=MINILM, **settings):
    """The weights are large enough that a wrong position or mask moves the result."""
    text = AutoTokenizer.from_pretrained(tokenizer)
    model_class = getattr(transformers, model_class)
    sizes = DISTIL_SIZES if "Distil" in model_class.__name__ else SIZES
    settings = dict(vocab_size=len(text), max_position_embeddings=98, pad_token_id=text.pad_token_id) | sizes | settings
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(1 if "norm.weight" in name.lower() else 0, 0.15)
    model.save_pretrained(folder)
    text.model_max_length = 96
    text.save_pretrained(folder)
    return folder
