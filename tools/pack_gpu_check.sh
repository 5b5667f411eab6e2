#!/usr/bin/env bash
# Makes build/gpu-check: the programs, tests and benchmarks that tools/gpu_check.sh runs, laid out as in a checkout.
set -euo pipefail
from=build/release to=build/gpu-check
[[ -f $from/lib/pintpot/pp_cuda.so ]] || { echo "this build has no CUDA module: see docs/gpu.md" >&2; exit 1; }
rm -rf $to
mkdir -p $to/$from/{bin,lib/pintpot} $to/tests
for program in pintpot gpu_tests peak_memory; do strip -o $to/$from/bin/$program $from/bin/$program; done
strip -o $to/$from/lib/pintpot/pp_cuda.so $from/lib/pintpot/pp_cuda.so
# Only what the programs link: the checks need none of the libraries that are loaded later.
ldd $from/bin/{pintpot,gpu_tests} | awk '$3 ~ /\/(pp_|libgtest|libstdc|libgcc)/ { print $3 }' | sort -u |
  while read -r library; do strip -o "$to/$from/lib/pintpot/${library##*/}" "$library"; done
cp -r tests/conftest.py tests/support tests/models tests/files tests/jobs $to/tests
cp -r bench pyproject.toml $to
cp tools/gpu_check.sh $to/run
find $to -name __pycache__ -prune -exec rm -r {} +
du -sh $to
