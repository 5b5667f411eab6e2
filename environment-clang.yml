# What `make dev` and `make fuzz` add to environment.yml. They install this into .env/clang.
name: pintpot-clang
channels:
  - conda-forge
dependencies:
  - clangxx >=21,<22
  - compiler-rt >=21,<22
  - lld >=21,<22
  - llvm-tools >=21,<22
