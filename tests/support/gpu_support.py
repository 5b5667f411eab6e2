"""Jobs on a GPU: the stand-in in tests/support/gpu, or with REAL_GPU=1 the machine's own."""

import os
from collections import Counter

import pytest
from support import BIN, MIB

IS_REAL = os.environ.get("REAL_GPU") == "1"
STAND_IN = BIN.parent / "libtest_gpu.so"
CUDA = ("--device", "cuda")
AMPLE = 256 * MIB

needs_gpu = pytest.mark.skipif(not IS_REAL and not STAND_IN.exists(), reason="it was built with no CUDA toolkit")
needs_stand_in = pytest.mark.skipif(IS_REAL or not STAND_IN.exists(), reason="it sets the stand-in's properties")


class Gpu:
    def __init__(self, monkeypatch, folder):
        self.monkeypatch, self.log = monkeypatch, folder / "gpu-counts"
        if not IS_REAL:
            monkeypatch.setenv("PINTPOT_CUDA_MODULE", str(STAND_IN))
            self.set(counts=self.log)

    def set(self, **properties):
        for name, value in properties.items():
            self.monkeypatch.setenv(f"TEST_GPU_{name.upper()}", str(value))

    def counts(self):
        """What the stand-in has done since the last call."""
        totals = Counter()
        for line in self.log.read_text().splitlines():
            totals[line.split()[0]] += int(line.split()[1])
        self.log.unlink()
        return totals

    def same_in_every_tier(self, job, middle):
        """`job(*options)` gives a plan with --plan, and else a result. `middle` is enough for a part of the weights.
        Returns the one result, and for each budget its plan's bytes by home and name."""
        floor = job("--plan")
        results, plans = [], []
        for number, (on_gpu, in_memory) in enumerate([(0, 0), (0, middle), (middle, 0), (middle, AMPLE), (AMPLE, 0)]):
            budget = floor["minimum_gpu_memory_bytes"] + on_gpu
            options = ["--gpu-memory", budget, "--memory", floor["minimum_memory_bytes"] + in_memory]
            plans.append({(item["home"], item["name"]): item["bytes"] for item in job("--plan", *options)["items"]})
            # The stand-in has no more than the budget leaves.
            self.set(bytes=budget - plans[-1]["gpu", "CUDA context"], eager=number % 2)
            results.append(job(*options))
            self.set(bytes=4096 * MIB)
        assert all(result == results[0] for result in results)
        return results[0], plans


def amount(plan, home, start):
    return sum(size for (own, name), size in plan.items() if own == home and name.startswith(start))
