"""Prints the first GPU's rates in bytes a second, as torch measures them: within its memory, and from pinned RAM."""

import json
import time

import torch

BYTES = 1 << 30


def copy_rate(source: torch.Tensor, target: torch.Tensor) -> float:
    def seconds() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        target.copy_(source, non_blocking=True)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    return BYTES / min(seconds() for _ in range(5))


if __name__ == "__main__":
    first, second = (torch.zeros(BYTES, dtype=torch.uint8, device="cuda") for _ in range(2))
    pinned = torch.zeros(BYTES, dtype=torch.uint8).pin_memory()
    # A copy reads and writes each byte.
    print(json.dumps({"memory": 2 * copy_rate(first, second), "link": copy_rate(pinned, second)}))
