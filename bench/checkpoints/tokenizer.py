"""Tokenizers with the published style and counts of tokens and merges.

The tokens start as SmolLM2's, so that English takes a realistic number of them, and grow by their own substrings.
"""

import json
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from bench.checkpoints.weights import write_json
from bench.hub import SMOL_135M

Merge = tuple[str, str]
Settings = dict[str, object]

BYTE_LEVEL_SPACE = "Ġ"
SENTENCEPIECE_SPACE = "▁"
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
LATIN_TO_CYRILLIC = str.maketrans(string.ascii_letters, "".join(map(chr, range(ord("А"), ord("А") + 52))))
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message.role | capitalize }}: {{ message.content }}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


@dataclass(frozen=True)
class Vocabulary:
    style: Callable[["Vocabulary"], tuple[Tokenizer, Settings]]
    size: int
    merges: int
    specials: tuple[str, ...]
    first_special_id: int
    bos: str
    eos: str

    @property
    def special_ids(self) -> range:
        return range(self.first_special_id, self.first_special_id + len(self.specials))


def english_merges() -> list[Merge]:
    merges = json.loads(Path(hf_hub_download(SMOL_135M, "tokenizer.json")).read_bytes())["model"]["merges"]
    return [(left, right) for left, right in map(str.split, merges)]


def is_english(token: str) -> bool:
    return token.replace(BYTE_LEVEL_SPACE, "").isascii()


def substrings(tokens: list[str]) -> Iterator[str]:
    """Each substring is one character longer than an earlier one, so a merge can make it."""
    for start in range(max(map(len, tokens))):
        for token in tokens:
            yield from (token[start:end] for end in range(start + 2, len(token) + 1))


def grow(alphabet: list[str], seeds: list[Merge], size: int, merge_count: int) -> tuple[list[str], list[Merge]]:
    """Published files list several merges for a token, because they were converted from ranked tokens."""
    # A part of the room is left to substrings, which give the other tokens more ways to split.
    learnt = {left + right: (left, right) for left, right in seeds[: size * 3 // 4]}
    tokens = dict.fromkeys([*alphabet, *learnt])
    for token in substrings([token for token in learnt if is_english(token)]):
        if len(tokens) == size:
            break
        tokens[token] = None

    def splits(token: str) -> list[Merge]:
        halves = ((token[:cut], token[cut:]) for cut in range(1, len(token)))
        found = [half for half in halves if half[0] in tokens and half[1] in tokens]
        return sorted(found, key=lambda half: half != learnt.get(token))

    # Every token gets its first merge before any gets a second.
    ways = [splits(token) for token in tokens]
    turns = ((rank, turn) for turn in range(max(map(len, ways))) for rank, way in enumerate(ways) if turn < len(way))
    merges = [ways[rank][turn] for rank, turn in sorted(islice(turns, merge_count))]
    if (len(tokens), len(merges)) != (size, merge_count):
        raise ValueError(f"made {len(tokens)} of {size} tokens and {len(merges)} of {merge_count} merges")
    return list(tokens), merges


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(tokens)}


def for_chat(tokenizer: Tokenizer, vocabulary: Vocabulary) -> tuple[Tokenizer, Settings]:
    tokenizer.add_special_tokens(list(vocabulary.specials))
    bos = vocabulary.bos
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", pair=f"{bos} $A {bos}:1 $B:1", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )
    return tokenizer, {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE}


def byte_level(vocabulary: Vocabulary) -> tuple[Tokenizer, Settings]:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens, merges = grow(alphabet, english_merges(), vocabulary.first_special_id, vocabulary.merges)
    tokenizer = Tokenizer(models.BPE(numbered(tokens), merges, ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(LLAMA_3_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return for_chat(tokenizer, vocabulary)


def sentencepiece_pieces(size: int, merge_count: int, scripts: list[dict[int, int]]) -> tuple[list[str], list[Merge]]:
    """Makes pieces from English, transliterated into each further script."""
    alphabet = [BYTE_LEVEL_SPACE, *map(chr, range(ord("!"), ord("~") + 1))]
    english = [merge for merge in english_merges() if is_english("".join(merge))]
    seeds = english + [(left.translate(to), right.translate(to)) for to in scripts for left, right in english]
    alphabet += [chr(letter) for script in scripts for letter in script.values()]
    tokens, merges = grow(alphabet, list(dict.fromkeys(seeds)), size, merge_count)

    def respell(token: str) -> str:
        return token.replace(BYTE_LEVEL_SPACE, SENTENCEPIECE_SPACE)

    return list(map(respell, tokens)), [(respell(left), respell(right)) for left, right in merges]


def sentencepiece(vocabulary: Vocabulary) -> tuple[Tokenizer, Settings]:
    reserved = [*vocabulary.specials, *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens, merges = sentencepiece_pieces(vocabulary.size - len(reserved), vocabulary.merges, [])
    ids = numbered([*reserved, *tokens])
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=reserved[0], fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(SENTENCEPIECE_SPACE), normalizers.Replace(" ", SENTENCEPIECE_SPACE)]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(SENTENCEPIECE_SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    return for_chat(tokenizer, vocabulary)


def language_tagged(vocabulary: Vocabulary) -> tuple[Tokenizer, Settings]:
    # Imported late, because it takes seconds.
    from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

    first, last = vocabulary.specials, [*FAIRSEQ_LANGUAGE_CODES, "<mask>"]
    size = vocabulary.size - len(first) - len(last)
    tokens, merges = sentencepiece_pieces(size, vocabulary.merges, [LATIN_TO_CYRILLIC])
    tokenizer = Tokenizer(models.BPE(numbered([*first, *tokens, *last]), merges, unk_token="<unk>", fuse_unk=True))
    tokenizer.add_special_tokens([*first, *last])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer, {"tokenizer_class": "NllbTokenizer", "additional_special_tokens": FAIRSEQ_LANGUAGE_CODES}


# Its count of merges is an estimate: a little over two for each token, as in the others.
NLLB = Vocabulary(language_tagged, 256_204, 560_000, ("<s>", "<pad>", "</s>", "<unk>"), 0, bos="<s>", eos="</s>")
LLAMA_2 = Vocabulary(sentencepiece, 32_000, 61_249, ("<unk>", "<s>", "</s>"), 0, bos="<s>", eos="</s>")
LLAMA_3 = Vocabulary(
    byte_level,
    128_256,
    280_147,
    ("<|begin_of_text|>", "<|end_of_text|>", *(f"<|reserved_special_token_{number}|>" for number in range(254))),
    128_000,
    bos="<|begin_of_text|>",
    eos="<|end_of_text|>",
)


def write_tokenizer(vocabulary: Vocabulary, folder: Path) -> None:
    tokenizer, settings = vocabulary.style(vocabulary)
    tokenizer.save(str(folder / "tokenizer.json"))
    common = {"bos_token": vocabulary.bos, "eos_token": vocabulary.eos, "clean_up_tokenization_spaces": False}
    write_json(folder / "tokenizer_config.json", settings | common)
