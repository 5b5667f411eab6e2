"""sentence-transformers, as a process of its own. Prints the seconds that it took to embed a file's lines."""

import argparse
import time
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("threads", type=int)
    parser.add_argument("texts", type=Path)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    model = SentenceTransformer(options.model, device="cpu")
    texts = options.texts.read_text().splitlines()
    model.encode(texts[:8])
    start = time.perf_counter()
    model.encode(texts)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
