"""Small things under the names that the docs use: models and data sets on the Hub, local files, and other programs."""

import json
import shutil
from pathlib import Path

import tokenizer_builders
import torch
from peft_adapters import contents_of, save_adapter
from PIL import Image
from support import SMOL, pintpot, write_rows
from test_detect import PHOTOS
from tiny_detr import save_detr, small_resnet
from tiny_encoders import MINILM, save_encoder
from tiny_models import add_smol_tokenizer, edit_json, make_seq2seq, save_decoder

ROOT = Path(__file__).resolve().parents[2]
CHATS = [
    {"messages": [{"role": "user", "content": f"Count to {n}."}, {"role": "assistant", "content": f"{n}."}]}
    for n in range(4)
]
TALKS = [{"dialogue": f"Ada: I need {n} eggs.", "summary": f"{n} eggs."} for n in range(4)]
PAIRS = [{"instruction": f"Count to {n}.", "input": "", "output": [f"{n}.", "No."]} for n in range(4)]
LINES = "The sky is blue.\nThe grass is green. It rained.\n"
TWO_LOCAL_RANKS = 'until [[ $1 =~ ^(pintpot|python)$ ]]; do shift || return; done; command mpiexec -n 2 "$@"'

# What a shell runs in place of each program, if not itself. make and the benchmarks only check their arguments.
# A command that starts with any other is a failure.
PROGRAMS = {
    "pintpot": None,
    "curl": None,
    "mpiexec": TWO_LOCAL_RANKS,
    "srun": TWO_LOCAL_RANKS,
    "source": 'test -n "$(cat "${1:--}")"',
    "make": f'command make --dry-run -C "{ROOT}" "$@"',
    "python": f'(cd "{ROOT}" && command python "$@" --help)',
    "ffmpeg": "cat frame.ppm frame.ppm",
    "ollama": 'test -f "$(dirname "$4")/$(sed -n "s/^FROM //p" "$4")"',
}

# Commands that build pintpot itself, by how they start, and the test that does the same.
RUN_ELSEWHERE = {
    "pip install ": "test_install.py::test_the_wheel_stands_alone",
    "cmake --install ": "test_install.py::test_an_install_by_cmake_stands_alone",
    "export PATH=$PWD/.env/build/bin": "test_install.py::test_the_example_builds_against_the_package",
    "cmake -S examples/cpp ": "test_install.py::test_the_example_builds_against_the_package",
    "build/ask/ask ": "test_install.py::test_the_example_builds_against_the_package",
}

# Words that stand for a choice, where the others are the names of files.
CHOICES = {"COMMAND": "run", "SHELL": "bash", "SHAPE": "llama-3-8b"}

# What the docs' Python takes as given.
PYTHON_PRELUDE = f"import PIL.Image\nrows = {CHATS}\nframe = PIL.Image.open('photo.jpg')\n"


def with_short_answers(folder):
    edit_json(folder / "generation_config.json", max_new_tokens=4)
    return folder


def save_chat_model(folder, family="llama", **settings):
    shape = dict(
        vocab_size=49152, hidden_size=128, intermediate_size=256, num_hidden_layers=1, tie_word_embeddings=True
    )
    return with_short_answers(add_smol_tokenizer(save_decoder(folder, family, torch.bfloat16, **shape, **settings)))


def save_seq2seq(folder, family, vocab_size):
    make_seq2seq(family, vocab_size=vocab_size).save_pretrained(folder)
    return with_short_answers(folder)


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def save_files(folder):
    """The working folder that each page starts with."""
    base = save_chat_model(folder / "MODEL")
    save_adapter(folder / "ADAPTER", base)
    for name, scheme in {"llama-nf4": ["nf4"], "model-gptq": ["gptq", "--calibration", "-"]}.items():
        pintpot("quantize", base, "-o", folder / name, "--to", *scheme, stdin=LINES)
    pintpot("convert", base, "-o", folder / "gguf", "--format", "gguf", "--to", "q4_k_m")
    (folder / "gguf/model.gguf").rename(folder / "model-Q4_K_M.gguf")
    shutil.rmtree(folder / "gguf")
    copies = {
        "MODEL": ["BASE", "model"],
        "ADAPTER": ["FIRST", "SECOND", "lora", "qlora", "sft"],
        "model-gptq": ["vicuna-33B-GPTQ"],
    }
    for original, names in copies.items():
        for name in names:
            shutil.copytree(folder / original, folder / name)

    for name, rows in {"chats.jsonl": CHATS, "rows.jsonl": CHATS, "FILE": CHATS, "talks.jsonl": TALKS}.items():
        write_rows(folder / name, rows)
    (folder / "comparisons.json").write_text(json.dumps(PAIRS))
    (folder / "texts.json").write_text(json.dumps([{"text": line} for line in LINES.splitlines()]))
    (folder / "faq.csv").write_text("question,answer\n" + "".join(f"Open at {n}?,Yes.\n" for n in range(4)))
    (folder / "reviews.csv").write_text("text,label\n" + "".join(f"Broke in {n} days,fault\n" for n in range(4)))
    for name in ("story.txt", "text.txt", "prompts.txt"):
        (folder / name).write_text(LINES)
    (folder / "tune.py").write_text("import pintpot\npintpot.load('MODEL').train('chats.jsonl', 'tuned')\n")
    (folder / "holiday").mkdir()
    for name in ("photo.jpg", "holiday/beach.png", "frame.ppm"):
        Image.open(PHOTOS / "coffee.png").resize((150, 100)).save(folder / name)
    shutil.copytree(ROOT / "examples", folder / "examples")
    return folder


def publish_models(hub, files, scratch):
    for name in ("t5", "nllb"):
        (scratch / name).mkdir()
    tokenizer_builders.published(scratch / "t5", "google/flan-t5-small")
    tokenizer_builders.nllb_published(scratch / "nllb")
    chat = contents_of(files / "MODEL")
    encoder = contents_of(save_encoder(scratch / "encoder"))
    experts = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32)
    repositories = {
        SMOL: chat,
        "HuggingFaceTB/SmolLM2-360M-Instruct": chat,
        "HuggingFaceTB/SmolLM2-1.7B-Instruct": chat,
        "meta-llama/Llama-2-13b-hf": chat,
        "Qwen/Qwen3-30B-A3B": contents_of(save_chat_model(scratch / "experts", "qwen3_moe", **experts)),
        "bartowski/SmolLM2-1.7B-Instruct-GGUF": {"model-Q4_K_M.gguf": (files / "model-Q4_K_M.gguf").read_bytes()},
        "google/flan-t5-base": contents_of(save_seq2seq(scratch / "t5", "t5", 32128)),
        "facebook/nllb-200-3.3B": contents_of(save_seq2seq(scratch / "nllb", "m2m_100", 4096)),
        "facebook/detr-resnet-50": contents_of(save_detr(scratch / "detr", **small_resnet())),
        MINILM: encoder,
        "intfloat/e5-small-v2": encoder,
        "datasets/knkarthick/samsum": {"train.jsonl": as_lines(TALKS)},
        "datasets/HuggingFaceH4/no_robots": {"train.jsonl": as_lines(CHATS), "test.jsonl": as_lines(CHATS)},
    }
    for name, contents in repositories.items():
        hub.publish(name, contents)
