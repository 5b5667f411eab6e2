"""Tokenizers in the styles of the published ones, trained in a moment. Each builder fills a folder and returns it."""

import base64
import functools
import io
import itertools
import json
import random
import shutil
from pathlib import Path

import sentencepiece
from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3_WORDS = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
QWEN2_WORDS = LLAMA3_WORDS.replace("{1,3}", "")
QWEN35_WORDS = QWEN2_WORDS.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
TEKKEN_WORDS = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
GPT_OSS_WORDS = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
)

WORDS = """the quick brown Fox jumps over a lazy dog , and it's 2024 . We'LL see ; don't stop ! Hi nice to meet you ?
naïve café Straße über 12345 3.14 x=y+1 (a) [b] {c} http://example.org/a CamelCase привет мир Ελλάδα 你好 世界 。
こんにちは 안녕하세요 만나서 مرحبا بالعالم नमस्ते दुनिया สวัสดี 😀 👍🏽 --- ... "quoted" """.split()  # noqa: SIM905


@functools.cache
def corpus():
    rng = random.Random(0)
    gaps = [" "] * 20 + ["", "  ", "    ", "\t", "\n", "\n\n"]
    return ["".join(rng.choice(WORDS) + rng.choice(gaps) for _ in range(12)) for _ in range(400)]


def write_json(path, value):
    path.write_text(json.dumps(value, ensure_ascii=False))


def write_settings(folder, model_type, tokenizer_class=None, **settings):
    """Leaves a model's config.json alone."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "config.json").exists():
        write_json(folder / "config.json", {"model_type": model_type})
    named = {"tokenizer_class": tokenizer_class} if tokenizer_class else {}
    write_json(folder / "tokenizer_config.json", named | settings)
    return folder


def save(tokenizer, folder, model_type="llama", tokenizer_class="PreTrainedTokenizerFast", **settings):
    write_settings(folder, model_type, tokenizer_class, **settings)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def published(folder, repository, without=()):
    """A real checkpoint's tokenizer files, less those named."""
    patterns = ["config.json", "tokenizer*.json", "*_tokens*.json", "vocab.*", "merges.txt", "*.model"]
    source = Path(snapshot_download(repository, allow_patterns=patterns, ignore_patterns=["*/*"]))
    folder.mkdir(parents=True, exist_ok=True)
    for path in itertools.chain.from_iterable(map(source.glob, patterns)):
        if path.name not in without:
            shutil.copyfile(path, folder / path.name)
    return folder


def starting_with(tokenizer, bos):
    return processors.TemplateProcessing(single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))])


def byte_level(words=LLAMA3_WORDS, lines=None, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(words), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(lines or corpus(), trainer)
    return tokenizer


def llama3(folder, words=LLAMA3_WORDS, model_type="llama", tokenizer_class="PreTrainedTokenizerFast"):
    tokenizer = byte_level(words, ignore_merges=True)
    # Some tokens can then be reached only as whole words.
    state = json.loads(tokenizer.to_str())
    del state["model"]["merges"][-60:]
    tokenizer = Tokenizer.from_str(json.dumps(state))
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|eot_id|>"])
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), starting_with(tokenizer, "<|begin_of_text|>")]
    )
    return save(tokenizer, folder, model_type, tokenizer_class, bos_token="<|begin_of_text|>", eos_token="<|eot_id|>")


def qwen(folder, model_type="qwen2", words=QWEN2_WORDS):
    """As in Qwen's own files, some added tokens are only in the settings."""
    tokenizer = byte_level(words)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    first = tokenizer.token_to_id("<|endoftext|>")
    contents = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool_call>"]
    listed = {first + i: {"content": text, "special": "|" in text} for i, text in enumerate(contents)}
    return save(tokenizer, folder, model_type, "Qwen2Tokenizer", added_tokens_decoder=listed, eos_token="<|im_end|>")


def sentencepiece_style(specials):
    """BPE over the whole text as one word, with byte fallback."""
    trainee = Tokenizer(models.BPE())
    reserved = specials + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=800, special_tokens=reserved, limit_alphabet=90, show_progress=False)
    trainee.train_from_iterator([line.replace(" ", "▁") for line in corpus()], trainer)
    model = json.loads(trainee.to_str())["model"]
    merges = [tuple(merge) for merge in model["merges"]]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def llama2(folder, model_type="llama", tokenizer_class="LlamaTokenizer", **settings):
    tokenizer = sentencepiece_style(["<unk>", "<s>", "</s>"])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.add_special_tokens([AddedToken("<|user|>", rstrip=True, normalized=False)])
    tokenizer.post_processor = starting_with(tokenizer, "<s>")
    return save(tokenizer, folder, model_type, tokenizer_class, **settings)


def gemma(folder):
    tokenizer = sentencepiece_style(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"])
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["\n\n", "\n\n\n", "▁▁", "<b>"]])
    tokenizer.post_processor = starting_with(tokenizer, "<bos>")
    named = {"boi_token": "<start_of_image>"}
    return save(tokenizer, folder, "gemma3_text", "GemmaTokenizer", extra_special_tokens=named)


def word_piece(prefix="##", max_input_chars_per_word=100, cleanup=True, **normalizing):
    """BERT's stages. The vocabulary is the starts of WORDS, and their later characters alone and in pairs."""
    normalizer, pre_tokenizer = normalizers.BertNormalizer(**normalizing), pre_tokenizers.BertPreTokenizer()
    words = [word for word, _ in pre_tokenizer.pre_tokenize_str(normalizer.normalize_str(" ".join(WORDS)))]
    pieces = [word[:size] for word in words for size in (1, 3, 6)]
    pieces += [
        prefix + word[start : start + size] for word in words for start in range(1, len(word)) for size in (1, 2)
    ]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocab = {token: i for i, token in enumerate(dict.fromkeys([*special, *pieces, "do not", "n't"]))}
    limits = {"continuing_subword_prefix": prefix, "max_input_chars_per_word": max_input_chars_per_word}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]", **limits))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoders.WordPiece(prefix, cleanup)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(special)
    return tokenizer


@functools.cache
def sentencepiece_model(model_type, vocab_size, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=model,
        model_type=model_type,
        vocab_size=vocab_size,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def llama_model_only(folder, model_type="llama", tokenizer_class="LlamaTokenizer", **settings):
    write_settings(folder, model_type, tokenizer_class, add_bos_token=True, **settings)
    model = sentencepiece_model(
        "bpe",
        600,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        control_symbols="[INST]",
        user_defined_symbols="[REF]",
    )
    (folder / "tokenizer.model").write_bytes(model)
    return folder


def nllb_model_only(folder, **settings):
    """The SentencePiece model, with the settings of the published checkpoints."""
    from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

    mask = {"content": "<mask>", "lstrip": True, "normalized": True, "rstrip": False, "single_word": False}
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
    unset = {"additional_special_tokens": None, "src_lang": None, "tgt_lang": None}
    typed_mask = mask | {"__type": "AddedToken"}
    write_settings(folder, "m2m_100", "NllbTokenizer", **roles | unset | settings, mask_token=typed_mask)
    special = roles | {"mask_token": mask, "additional_special_tokens": FAIRSEQ_LANGUAGE_CODES}
    write_json(folder / "special_tokens_map.json", special)
    (folder / "sentencepiece.bpe.model").write_bytes(sentencepiece_model("bpe", 400))
    return folder


def nllb_published(folder, **settings):
    """Ids are four special tokens, SentencePiece's others, the languages, then <mask>."""
    from transformers.convert_slow_tokenizer import SentencePieceExtractor

    nllb_model_only(folder, **settings)
    extracted = SentencePieceExtractor(str(folder / "sentencepiece.bpe.model")).extract(models.BPE)
    special = json.loads((folder / "special_tokens_map.json").read_text())
    first, languages = ["<s>", "<pad>", "</s>", "<unk>"], special["additional_special_tokens"]
    vocab = {token: i for i, token in enumerate(first + list(extracted["vocab"])[3:] + languages + ["<mask>"])}
    tokenizer = Tokenizer(models.BPE(vocab, extracted["merges"], unk_token="<unk>", fuse_unk=True))
    tokenizer.add_special_tokens([*first, *languages, AddedToken(**special["mask_token"])])
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Precompiled(extracted["_spm_precompiled_charsmap"]), normalizers.Replace(Regex(" {2,}"), " ")]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s> <unk>", special_tokens=[("</s>", 2), ("<unk>", 3)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def resave(folder):
    """Replaces the tokenizer's files with those that transformers writes today."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    for pattern in ["tokenizer*.json", "special_tokens_map.json", "*.model"]:
        for path in folder.glob(pattern):
            path.unlink()
    tokenizer.save_pretrained(folder)
    return folder


def nllb_resaved(folder, **settings):
    return resave(nllb_published(folder, **settings))


def m2m100(folder):
    """The ids come from vocab.json, which has its own order and not quite SentencePiece's tokens."""
    from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

    tags = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    write_settings(folder, "m2m_100", "M2M100Tokenizer", additional_special_tokens=tags)
    model = sentencepiece_model("bpe", 400)
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = sorted(processor.id_to_piece(i) for i in range(3, len(processor)) if i % 50)
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *pieces, "_", "٣"]
    write_json(folder / "vocab.json", {token: i for i, token in enumerate(tokens)})
    return folder


@functools.cache
def ranks(words):
    """A byte-level vocabulary as tiktoken holds it: the bytes of each token, in the order of their ranks."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    vocab = byte_level(words).get_vocab()
    tokens = [bytes(byte_of[character] for character in token) for token in sorted(vocab, key=vocab.get)]
    # No merges lead to the last, so only a whole word finds it.
    return (*(bytes([byte]) for byte in range(256)), *tokens[256:], b" zqxj")


MISTRAL_TOKENS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT]
[TOOL_CONTENT] [ARGS] [CALL_ID]""".split()  # noqa: SIM905
TEKKEN_SPECIALS = 40


def tekken(folder, version="v13"):
    """A tekken.json alone. Like the published ones, it lists more tokens than the model has."""
    folder.mkdir(parents=True, exist_ok=True)
    used = ranks(TEKKEN_WORDS)
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
        for rank, token in enumerate([*used, b" unused"])
    ]
    sizes = {"default_vocab_size": TEKKEN_SPECIALS + len(used), "default_num_special_tokens": TEKKEN_SPECIALS}
    contents = {"vocab": vocab, "config": {"pattern": TEKKEN_WORDS, "version": version} | sizes}
    if version not in ("v3", "v7"):
        listed = enumerate(MISTRAL_TOKENS)
        contents["special_tokens"] = [{"rank": i, "token_str": text, "is_control": True} for i, text in listed]
    write_json(folder / "tekken.json", contents)
    return folder


def rank_file(folder, model_type, tokenizer_class, specials, **settings):
    """tiktoken's ranks as tokenizer.model, with the special tokens in the settings."""
    tokens = ranks(LLAMA3_WORDS)
    listed = {len(tokens) + i: {"content": text, "special": True} for i, text in enumerate(specials)}
    write_settings(folder, model_type, tokenizer_class, added_tokens_decoder=listed, **settings)
    lines = (base64.b64encode(token) + b" %d\n" % rank for rank, token in enumerate(tokens))
    (folder / "tokenizer.model").write_bytes(b"".join(lines))
    return folder


def llama3_sized(folder):
    """128,000 tokens, 280,000 merges and 256 special tokens. Only its size is like Llama 3's."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens, merges = dict.fromkeys(alphabet), []
    rng = random.Random(0)
    while len(tokens) < 128_000:
        word = "".join(rng.choices("Ġetaoinshr", k=rng.randint(4, 16)))
        tokens.update(dict.fromkeys(word[:end] for end in range(2, len(word) + 1)))
    vocab = {token: i for i, token in enumerate(tokens)}
    for token in vocab:
        merges += [(token[:i], token[i:]) for i in range(1, len(token)) if token[:i] in vocab and token[i:] in vocab]
    tokenizer = byte_level()
    tokenizer.model = models.BPE(vocab, merges[:280_000], ignore_merges=True)
    tokenizer.add_special_tokens([f"<|reserved_special_token_{i}|>" for i in range(256)])
    return save(tokenizer, folder)
