# llama.cpp, which runs our GGUF files in `make test-full`. The tests install it into .env/llama-cpp.
name: pintpot-llama-cpp
channels:
  - conda-forge
dependencies:
  - llama.cpp >=9222 cpu*
