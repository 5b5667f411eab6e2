"""Hashes what every tiny family computes, to check that a change of structure changes no bit.

python tests/support/fingerprints.py FOLDER [PATTERN] records in FOLDER what it has not seen, and compares the rest.
With --budgets it also lists the smallest budgets that have moved. Hashes hold for one kind of CPU.
"""

import argparse
import hashlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support import BIN, MIB, write_rows

SAMPLING = "--max-new-tokens 20 --min-new-tokens 19 --temperature 1 --seed 1"
STEPS = "--max-steps 2 --batch-size 2 --learning-rate 1e-2 --lora-dropout 0.1 --seed 1"
EVERY_FAMILY = {
    "score f32": "score --input rows.jsonl --precision f32",
    "score bf16": "score --input rows.jsonl --precision bf16",
    "run": f"run --input prompts.jsonl {SAMPLING} --num-assistant-tokens 3",
    "train": f"train --data rows.jsonl {STEPS}",
}
SOME_FAMILIES = {
    "score adapter": "score --input rows.jsonl --adapter adapter",
    "score nf4 int8": "score --input rows.jsonl --quantize nf4 --precision int8",
    "beams": "run --input prompts.jsonl --max-new-tokens 8 --num-beams 3",
    "train bf16": f"train --data rows.jsonl {STEPS} --precision bf16",
    "train qlora": f"train --data rows.jsonl {STEPS} --quantize nf4",
    "train over adapter": f"train --data rows.jsonl {STEPS} --adapter adapter",
    "gpu run": f"run --input prompts.jsonl {SAMPLING} --device cuda",
    "gpu score": "score --input rows.jsonl --device cuda",
    "gpu train": f"train --data rows.jsonl {STEPS} --device cuda",
}
SOME = ("llama", "gemma2", "gpt_oss", "qwen3_next", "t5")
LLAMA = {
    "dpo": f"train --data pairs.jsonl {STEPS} --task dpo",
    "train tokens": f"train --data rows.jsonl {STEPS} --trainable-token-indices 5",
    "reward": f"train --data pairs.jsonl {STEPS} --task reward",
    "train whole": f"train --data rows.jsonl {STEPS} --modules-to-save lm_head,embed_tokens,norm",
    "train head": f"train --data rows.jsonl {STEPS} --target-modules lm_head,embed_tokens,q_proj",
}


def save_models(root):
    from families import FAMILIES
    from peft_adapters import save_adapter

    numbers = random.Random(0)
    ids = [[numbers.randrange(3, 100) for _ in range(count)] for count in (5, 17, 70, 9)]
    for name, family in FAMILIES.items():
        folder = root / name.replace(" ", "_")
        (folder / "model").mkdir(parents=True)
        family.save(folder / "model")
        is_pair = json.loads((folder / "model/config.json").read_text()).get("is_encoder_decoder")
        write_rows(folder / "prompts.jsonl", [{"input_ids": row} for row in ids])
        write_rows(folder / "rows.jsonl", [{"input_ids": row, "labels": row[::-1] if is_pair else row} for row in ids])
        write_rows(folder / "pairs.jsonl", [{"chosen": ids[0] + row, "rejected": ids[0] + row[::-1]} for row in ids])
        if name in SOME:
            save_adapter(folder / "adapter", folder / "model", loader=family.load, target_modules=family.targets)


def run(folder, case, *more):
    """The job's output, less its timings, and what it trained."""
    command, *options = case.split()
    env = os.environ | {"PINTPOT_CUDA_MODULE": str(BIN.parent / "libtest_gpu.so")}
    with tempfile.TemporaryDirectory() as scratch:
        output = ["-o", f"{scratch}/out"] if command == "train" else []
        words = [BIN / "pintpot", command, "model", "--json", "--quiet", "--threads", "1", *options, *output, *more]
        done = subprocess.run(words, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
        if done.returncode != 0:
            sys.exit(f"{folder.name}: {case}: status {done.returncode}: {done.stderr.decode()}")
        return Path(scratch, "out/adapter_model.safetensors").read_bytes() if output and not more else done.stdout


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--budgets", action="store_true")
    args = parser.parse_args()
    models, path = args.folder / "models", args.folder / "record.json"
    if not models.exists():
        save_models(models)
    stored = json.loads(path.read_text()) if path.exists() else {}
    seen = {}
    for folder in sorted(models.iterdir()):
        cases = (
            EVERY_FAMILY | (SOME_FAMILIES if folder.name in SOME else {}) | (LLAMA if folder.name == "llama" else {})
        )
        for label, case in cases.items():
            if not re.search(args.pattern, name := f"{folder.name}: {label}"):
                continue
            seen[name] = hashlib.sha256(run(folder, case)).hexdigest()
            if args.budgets:
                seen[f"{name}: MiB"] = json.loads(run(folder, case, "--plan"))["minimum_memory_bytes"] // MIB
    changed = [name for name, value in seen.items() if stored.get(name, value) != value]
    for name in changed:
        print(name, f"{stored[name]} -> {seen[name]}" if name.endswith("MiB") else "changed")
    print(f"{len(seen)} checked, {len(seen.keys() - stored.keys())} new, {len(changed)} changed")
    if seen.keys() - stored.keys():
        path.write_text(json.dumps(seen | stored, indent=1))
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
