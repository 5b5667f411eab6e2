# A reward model over a frozen SFT adapter. The data is in Alpaca's format, with two outputs, the better one first:
#
#   {"instruction": "Name a colour.", "input": "", "output": ["Blue.", "Seven."]}
#
#   pintpot train HuggingFaceTB/SmolLM2-1.7B-Instruct --data chats.jsonl -o sft
#   pintpot train --config examples/reward-model.yaml --data comparisons.json
#   pintpot score reward-model --input comparisons.json
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
adapter: sft
task: reward
data: comparisons.json
output_dir: reward-model

val_size: 0.1

batch_size: 2
gradient_accumulation_steps: 8
learning_rate: 1e-5
lr_scheduler_type: cosine
warmup_steps: 20
epochs: 1
