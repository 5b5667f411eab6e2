"""Tiny random checkpoints, and transformers' answers for them."""

import json
import random
import shutil
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from support import SMOL

# The models are small, and threads that spin make a busy machine far slower.
torch.set_num_threads(1)

VOCABULARY = 301
LLAMA = dict(
    vocab_size=VOCABULARY,
    hidden_size=64,
    intermediate_size=104,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=512,
)


def smol_folder():
    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"]))


def randomize(model, seed=0):
    """Weights large enough that a wrong rotation, mask or scale moves the logits."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            noise = torch.randn(tensor.shape, generator=generator)
            if tensor.ndim == 1:
                tensor.copy_(0.3 * noise + (0 if name.endswith("bias") else 1))
            else:
                tensor.copy_(1.5 * noise / tensor.shape[-1] ** 0.5)
    return model.eval()


def save_decoder(folder, family="llama", dtype=torch.float32, max_shard_size="1GB", **settings):
    config = transformers.AutoConfig.for_model(family, **{**LLAMA, **settings})
    model = randomize(transformers.AutoModelForCausalLM.from_config(config))
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    return folder


def add_smol_tokenizer(folder):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smol_folder() / name, folder)
    return folder


def edit_json(path, remove=(), **changes):
    values = json.loads(path.read_text())
    path.write_text(json.dumps({key: value for key, value in values.items() if key not in remove} | changes))


def load_decoder(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def random_ids(lengths, seed=0, vocabulary=VOCABULARY):
    chance = random.Random(seed)
    return [[chance.randrange(3, vocabulary) for _ in range(length)] for length in lengths]


@torch.no_grad()
def logprobs_of(model, ids):
    logits = model(torch.tensor([ids])).logits[0, :-1].float()
    return logits.log_softmax(-1).gather(1, torch.tensor(ids[1:])[:, None])[:, 0]


def generated_by(model, ids, **options):
    """Each returned sequence's new tokens, without padding."""
    inputs = torch.tensor([ids])
    output = model.generate(inputs, attention_mask=torch.ones_like(inputs), **options)
    eos = model.generation_config.eos_token_id
    eos = set(eos) if isinstance(eos, list) else {eos}
    answers = output[:, 1 if model.config.is_encoder_decoder else len(ids) :].tolist()
    return [row[: next((i + 1 for i, token in enumerate(row) if token in eos), None)] for row in answers]


T5 = dict(d_model=48, d_kv=16, d_ff=72, num_layers=3, num_decoder_layers=2, num_heads=4, decoder_start_token_id=0)
BART = dict(
    d_model=48,
    encoder_layers=3,
    decoder_layers=2,
    encoder_attention_heads=4,
    decoder_attention_heads=2,
    encoder_ffn_dim=56,
    decoder_ffn_dim=72,
    max_position_embeddings=256,
)


def make_seq2seq(family, untie=False, **settings):
    shape = T5 if family.endswith("t5") else BART
    config = transformers.AutoConfig.for_model(family, **{"vocab_size": VOCABULARY, **shape, **settings})
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if untie:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    randomize(model)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if "relative_attention_bias" in name or name == "final_logits_bias":
                tensor.copy_(torch.randn(tensor.shape, generator=torch.Generator().manual_seed(len(name))))
            elif name.endswith(".q.weight"):
                tensor /= 4  # T5 does not scale its scores.
    return model


def load_seq2seq(folder, dtype=torch.float32):
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype)


@torch.no_grad()
def target_logprobs_of(model, pair):
    labels = torch.tensor(pair["labels"])
    logits = model(torch.tensor([pair["input_ids"]]), labels=labels[None]).logits[0].float()
    return logits.log_softmax(-1)[labels >= 0].gather(1, labels[labels >= 0, None])[:, 0]
