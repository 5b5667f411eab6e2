"""Writes a checkpoint of random weights in a published shape, or a LoRA adapter for one."""

import argparse
from pathlib import Path

from bench.arguments import positive
from bench.checkpoints.folders import write_adapter, write_model
from bench.checkpoints.shapes import SHAPES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.checkpoints", description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--layers", type=positive, help="instead of the shape's own number")
    parser.add_argument("--lora-r", type=positive, help="write a peft adapter of this rank instead of the model")
    parser.add_argument("--base", help="the model that the adapter names as its base")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.folder.exists() and (not options.folder.is_dir() or any(options.folder.iterdir())):
        parser.error(f"{options.folder} exists and is not an empty folder")
    if options.base and not options.lora_r:
        parser.error("--base needs --lora-r")

    shape = SHAPES[options.shape]
    if options.layers:
        shape = shape.with_layers(options.layers)
    if options.lora_r:
        write_adapter(shape, options.folder, options.lora_r, options.base, options.seed)
    else:
        write_model(shape, options.folder, options.seed)


if __name__ == "__main__":
    main()
