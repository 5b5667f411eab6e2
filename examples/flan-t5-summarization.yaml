# Teaches flan-t5-base to summarize dialogues. Any dataset with the columns `dialogue` and `summary` will do.
#
#   pintpot train --config examples/flan-t5-summarization.yaml --memory 512MiB
#   pintpot run flan-t5-summaries --input talks.jsonl
model: google/flan-t5-base
data: knkarthick/samsum
output_dir: flan-t5-summaries

prompt: 'Summarize this dialogue:\n{dialogue}\nSummary:'
completion: '{summary}'
max_length: 512
max_target_length: 128

lora_r: 32
lora_alpha: 32
lora_dropout: 0.05
target_modules: [q, v]

batch_size: 8
gradient_accumulation_steps: 4
learning_rate: 1e-3
epochs: 1
