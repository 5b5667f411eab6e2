"""Scores folders with transformers 4, which runs in a process of its own on this environment's torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

UV = Path(__file__).resolve().parents[2] / ".env/bootstrap/bin/uv"
RELEASES = ["transformers==4.57.6", "huggingface_hub==0.36.2", "tokenizers==0.22.1"]


def logits_in_transformers_4(folders, ids, packages):
    """Installs it under `packages`, and leaves logits.pt in each folder."""
    install = [UV, "pip", "install", "--quiet", "--no-deps", "--python", sys.executable, "--target", packages]
    subprocess.run([*install, *RELEASES], check=True)
    command = [sys.executable, __file__, json.dumps(ids), *folders]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(packages)})


if __name__ == "__main__":
    import torch
    import transformers

    assert transformers.__version__.startswith("4.")
    inputs = torch.tensor([json.loads(sys.argv[1])])
    for folder in map(Path, sys.argv[2:]):
        [name] = json.loads((folder / "config.json").read_text())["architectures"]
        try:
            model = getattr(transformers, name).from_pretrained(folder, attn_implementation="eager")
            more = {"decoder_input_ids": inputs} if model.config.is_encoder_decoder else {}
            torch.save(model(input_ids=inputs, use_cache=False, **more).logits.detach(), folder / "logits.pt")
        except Exception as error:
            print(folder, repr(error), file=sys.stderr)
