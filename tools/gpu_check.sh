#!/usr/bin/env bash
# Checks the CUDA backend on this machine's GPU. `make gpu-check` puts it, as `run`, in a folder with all that it needs
# but Python's torch, transformers, peft and pytest, and CUDA's libraries.
#   run [kernels] [sanitizer] [jobs] [families] [bench]     with none, all of them
set -uo pipefail
cd "$(dirname "$0")"
bin=$PWD/build/release/bin
# NVIDIA's wheels, which torch brings, provide cuBLASLt if the system lacks it.
wheels=$(python3 -c 'import glob, site; print(*(p for s in site.getsitepackages() for p in glob.glob(s + "/nvidia/*/lib")), sep=":")')
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$bin/../lib/pintpot:$wheels
export REAL_GPU=1

kernels() { "$bin/gpu_tests" --gtest_brief=1; }
sanitizer() {
  for tool in memcheck racecheck synccheck; do
    compute-sanitizer --tool "$tool" --error-exitcode 1 "$bin/gpu_tests" --gtest_brief=1 || return
  done
  compute-sanitizer --target-processes all --error-exitcode 1 \
    python3 -m pytest -q tests/jobs/test_gpu.py -m "not full" -k "family or detector"
}
jobs() { python3 -m pytest -q tests/jobs/test_gpu.py -m "not full"; }
families() { python3 -m pytest -q tests/jobs/test_gpu.py -m full; }
bench() { python3 -m bench --rounds 1 "gpu: "; }

(($# > 0)) || set -- kernels sanitizer jobs families bench
failed=()
for part in "$@"; do
  echo "== $part"
  "$part" || failed+=("$part")
done
((${#failed[@]} == 0)) || { echo "failed: ${failed[*]}"; exit 1; }
