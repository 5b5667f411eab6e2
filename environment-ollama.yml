# Ollama, which runs our Modelfiles in `make test-full`. The tests install it into .env/ollama.
name: pintpot-ollama
channels:
  - conda-forge
dependencies:
  - ollama >=0.24 cpu*
