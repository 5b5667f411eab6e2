"""Adapters that peft writes, and the logits that peft gives with them."""

import logging
import warnings
from contextlib import contextmanager

import peft
import torch
import transformers
from safetensors.torch import load_file
from tiny_models import random_ids, randomize

[IDS] = random_ids([24])
LINEARS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def model_class(folder):
    return getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])


def save_base(folder, family, auto=transformers.AutoModelForCausalLM, **settings):
    randomize(auto.from_config(transformers.AutoConfig.for_model(family, **settings))).save_pretrained(folder)
    return folder


def save_adapter(folder, base, vocabulary=None, seed=1, loader=None, save=None, **settings):
    """Moves all that peft would train, and returns peft's model."""
    torch.manual_seed(seed)
    model = (loader or model_class(base).from_pretrained)(base, dtype=torch.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if vocabulary:
            model.resize_token_embeddings(vocabulary, mean_resizing=False)
        config = peft.LoraConfig(**{"r": 4, "lora_alpha": 12, "target_modules": LINEARS, **settings})
        model = peft.get_peft_model(model, config).eval()
        with torch.no_grad():
            for tensor in model.parameters():
                if tensor.requires_grad:
                    tensor.add_(0.06 * torch.randn(tensor.shape))
        model.save_pretrained(folder, **(save or {}))
    return model


@torch.no_grad()
def logits_of(model, ids=IDS):
    inputs = torch.tensor([ids])
    return model(input_ids=inputs, **({"decoder_input_ids": inputs} if model.config.is_encoder_decoder else {})).logits


@contextmanager
def no_warning():
    heard = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = heard.append
    transformers.logging.add_handler(handler)
    try:
        yield
    finally:
        transformers.logging.remove_handler(handler)
    assert [record.getMessage() for record in heard] == []


def load_quietly(folder):
    with no_warning():
        return model_class(folder).from_pretrained(folder, dtype=torch.float32)


def assert_same_logits(folder, reference, ids=IDS):
    torch.testing.assert_close(logits_of(load_quietly(folder), ids), logits_of(reference, ids), atol=3e-4, rtol=1e-4)


def tensors_in(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def contents_of(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
