# QLoRA: the base is quantized to NF4 at the start, and the adapter is trained on top. The model is gated, so set
# HF_TOKEN. The data is a JSON file of objects with a `text` field.
#
#   pintpot train --config examples/llama-2-13b-qlora.yaml --data texts.json --memory 1GiB
#   pintpot run llama-2-13b-lora "Hello"
model: meta-llama/Llama-2-13b-hf
quantize: nf4
data: texts.json
output_dir: llama-2-13b-lora

dataset_text_field: text
max_length: 512

lora_r: 64
lora_alpha: 16
lora_dropout: 0.1
target_modules: all-linear

batch_size: 1
gradient_accumulation_steps: 16
learning_rate: 2e-4
epochs: 0.016
