#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Each option is declared here and nowhere else. `declare` shows every field to a front end, as
// `option(name, field, help)`, which makes a flag, a key or a keyword of it. What is left unset takes its default.
// Further names for an option follow its first, after commas.
namespace pintpot {

struct ModelOptions {
  /// A folder, a weights file, a Hub id or a URL on the Hub.
  std::string model;
  std::optional<std::string> revision;
  std::vector<std::string> adapter;
  std::optional<std::string> base;
  std::optional<std::string> quantize;
  std::optional<std::string> subfolder;

  void declare(auto&& option) {
    option("revision", revision, "The Hub branch, tag or commit");
    option("subfolder", subfolder, "The folder inside MODEL that holds the model or adapter, such as checkpoint-500");
    option("adapter", adapter, "A peft adapter to apply; may be repeated");
    option("base", base, "For a MODEL that is an adapter: its base, in place of the one that it names");
    option("quantize", quantize,
           "nf4, int8 or none: round the base's linear layers as bitsandbytes does (default: as an adapter was tuned)");
  }
};

/// What a job may use. Only the precision changes a result.
struct ResourceOptions {
  std::optional<std::string> memory;
  std::optional<std::string> gpu_memory;
  std::optional<std::string> device;
  std::optional<int64_t> threads;
  std::optional<std::string> scratch;
  std::optional<std::string> precision;
  std::optional<int64_t> num_processes;

  void declare(auto&& option) {
    option("memory", memory, "RAM for the whole process, such as 512MiB or 4G (default: what is free)");
    option("gpu_memory", gpu_memory,
           "Memory on the GPU, CUDA's own included, with --device cuda (default: what is free)");
    option("device", device, "auto (the CPU), cpu, or cuda[:N] for an NVIDIA GPU");
    option("threads", threads, "Threads that compute (default: one for each core)");
    option("scratch", scratch, "A folder on a disk for what does not fit in memory");
    option("precision", precision, "The inputs of a model's matrix products: auto, f32, bf16, f16 (on a GPU) or int8");
    option("num_processes", num_processes,
           "For train, run and score: share the rows among this many processes (default: those of mpirun or srun)");
  }
};

/// Which of a data set's records are read, and how they become rows.
struct RowFormat {
  std::optional<std::string> prompt;
  std::optional<std::string> completion;
  std::optional<std::string> chosen;
  std::optional<std::string> rejected;
  std::optional<std::string> dataset_text_field;
  std::optional<std::string> split;
  std::optional<std::string> dataset_config;

  void declare(auto&& option) {
    option("prompt", prompt, "Makes each row's prompt from its columns, such as 'Summarize:\\n{dialogue}'");
    option("completion", completion, "Makes each row's completion from its columns");
    option("chosen", chosen, "Makes the better answer of a pair from its columns");
    option("rejected", rejected, "Makes the worse answer of a pair from its columns");
    option("dataset_text_field", dataset_text_field, "The column that holds each row's whole text");
    option("split", split, "The part of a folder or Hub data set to read (default: train)");
    option("dataset_config", dataset_config, "The subset of a data set that has several");
  }

  /// For the rows that training evaluates on. A subset belongs to its data set.
  RowFormat for_evaluation(const std::optional<std::string>& eval_split, bool is_same_data_set) const {
    RowFormat format = *this;
    format.split = eval_split;
    if (!is_same_data_set) format.dataset_config.reset();
    return format;
  }
};

/// How rows become tokens and pass through the model.
struct InferenceOptions {
  std::optional<int64_t> max_context;
  bool raw = false;
  std::optional<std::string> system;
  bool no_tuned_prompt = false;
  std::optional<std::string> chat_template;
  std::optional<std::string> chat_template_kwargs;
  std::optional<std::string> src_lang;
  std::optional<std::string> tgt_lang;

  void declare(auto&& option) {
    option("max_context", max_context, "The most tokens in a prompt and its answer (default: the model's)");
    option("raw", raw, "Use prompts as they are, with no chat template and no cutting into sentences");
    option("system", system, "A system message for rows that have none (default: the one that it was tuned with)");
    option("no_tuned_prompt", no_tuned_prompt, "Leave out the system message and templates that it was tuned with");
    option("chat_template", chat_template, "Jinja text, a file of it, or the name of one of the model's templates");
    option("chat_template_kwargs", chat_template_kwargs, "A JSON object of variables for the chat template");
    option("src_lang", src_lang, "A translation model's tag for the language of the text, such as eng_Latn");
    option("tgt_lang", tgt_lang, "Its tag for the language to translate into");
  }
};

/// Defaults come from the model's generation_config.json.
struct GenerationOptions {
  std::optional<int64_t> max_new_tokens;
  std::optional<int64_t> min_new_tokens;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int64_t> top_k;
  std::optional<double> min_p;
  std::optional<double> typical_p;
  std::optional<double> repetition_penalty;
  std::optional<int64_t> no_repeat_ngram_size;
  std::optional<int64_t> num_beams;
  std::optional<double> length_penalty;
  std::optional<int64_t> num_return_sequences;
  std::vector<std::string> stop;
  std::optional<int64_t> seed;
  std::optional<std::string> speculate;
  std::optional<std::string> draft_model;
  std::optional<int64_t> num_assistant_tokens;
  std::optional<int64_t> max_concurrency;

  void declare(auto&& option) {
    option("max_new_tokens", max_new_tokens, "Stop after this many tokens (default: at the end of the context)");
    option("min_new_tokens", min_new_tokens, "Allow no end of text before this many tokens");
    option("temperature", temperature, "0 takes the likeliest token; above 0 samples");
    option("top_p", top_p, "Sample from the likeliest tokens that hold this share of the probability");
    option("top_k", top_k, "Sample from this many of the likeliest tokens; 0 for all");
    option("min_p", min_p, "Sample from tokens with at least this share of the likeliest one's probability");
    option("typical_p", typical_p, "Sample from the most typical tokens that hold this share of the probability");
    option("repetition_penalty", repetition_penalty, "Above 1 discourages tokens that have appeared");
    option("no_repeat_ngram_size", no_repeat_ngram_size, "Let no run of this many tokens appear twice");
    option("num_beams", num_beams, "Search with this many beams");
    option("length_penalty", length_penalty, "With beams, above 0 favours longer answers");
    option("num_return_sequences", num_return_sequences, "Answers for each row");
    option("stop", stop, "End an answer before this text; may be repeated");
    option("seed", seed, "Makes sampling repeatable");
    option("speculate", speculate,
           "auto or off: guess tokens ahead and check them in one pass. The answer is the same");
    option("draft_model", draft_model, "A small model with the same tokens that makes the guesses");
    option("num_assistant_tokens", num_assistant_tokens,
           "Guess this many tokens for every pass (default: as many as pay)");
    option("max_concurrency", max_concurrency, "The most rows that run at once (default: as many as pay)");
  }
};

struct DetectionOptions {
  std::optional<double> threshold;
  std::optional<std::string> draw;
  bool overwrite = false;

  void declare(auto&& option) {
    option("threshold", threshold, "Keep the objects whose score is above this (default: 0.5)");
    option("draw", draw, "A folder for a copy of each image, with labelled boxes");
    option("overwrite", overwrite, "Replace drawings that are already in that folder");
  }
};

/// What to tune, how, and where to. With `init_adapter`, the adapter's settings default to that one's.
struct TrainingOptions {
  std::optional<std::string> task;
  std::optional<double> beta;

  std::optional<int64_t> lora_r;
  std::optional<double> lora_alpha;
  std::optional<double> lora_dropout;
  std::vector<std::string> target_modules;
  std::vector<std::string> modules_to_save;
  bool use_rslora = false;
  std::optional<std::string> init_adapter;
  std::vector<std::string> trainable_token_indices;

  std::optional<double> learning_rate;
  std::optional<std::string> lr_scheduler_type;
  std::optional<double> warmup_steps;
  std::optional<double> warmup_ratio;
  std::optional<double> weight_decay;
  std::optional<double> max_grad_norm;
  std::optional<double> adam_beta1;
  std::optional<double> adam_beta2;
  std::optional<double> adam_epsilon;

  std::optional<int64_t> batch_size;
  std::optional<int64_t> gradient_accumulation_steps;
  std::optional<double> epochs;
  std::optional<int64_t> max_steps;
  std::optional<std::string> sharding;

  std::optional<int64_t> max_length;
  std::optional<int64_t> max_target_length;
  std::optional<int64_t> max_samples;
  std::optional<double> val_size;
  bool assistant_only_loss = false;
  bool no_shuffle = false;
  std::optional<int64_t> seed;
  std::optional<int64_t> preview;

  std::string output_dir;
  /// Files that the front end has read, such as one of these options, which `overwrite` must spare.
  std::vector<std::string> other_inputs;
  bool overwrite = false;
  bool resume = false;
  std::optional<int64_t> logging_steps;
  std::optional<int64_t> eval_steps;
  std::optional<int64_t> save_steps;
  std::optional<int64_t> save_total_limit;

  void declare(auto&& option) {
    option("task", task, "sft, reward or dpo (default: sft)");
    option("beta", beta, "For dpo: how closely to keep to the model as it was (default: 0.1)");
    option("lora_r", lora_r, "The adapter's rank (default: 16)");
    option("lora_alpha", lora_alpha, "Its update is scaled by alpha / rank (default: twice the rank)");
    option("lora_dropout", lora_dropout, "The share of the adapter's inputs to drop (default: 0)");
    option("target_modules", target_modules, "Such as q_proj,v_proj (default: all-linear)");
    option("modules_to_save", modules_to_save, "Modules to train whole, such as lm_head");
    option("trainable_token_indices", trainable_token_indices,
           "Token ids whose embedding and head rows are trained, or none (default: special tokens new to the model)");
    option("use_rslora", use_rslora, "Scale by alpha / sqrt(rank)");
    option("init_adapter", init_adapter, "Train on from this adapter's weights and settings");
    option("learning_rate", learning_rate, "The highest rate (default: 2e-4; 1e-4 for reward, 1e-5 for dpo)");
    option("lr_scheduler_type", lr_scheduler_type, "linear, cosine or constant (default: linear)");
    option("warmup_steps", warmup_steps,
           "Steps over which the rate rises from 0; below 1, a share of all (default: 0)");
    option("warmup_ratio", warmup_ratio, "The same, as a share of all steps");
    option("weight_decay", weight_decay, "AdamW's decay (default: 0)");
    option("max_grad_norm", max_grad_norm, "Clip the gradient to this norm; 0 for no clipping (default: 1)");
    option("adam_beta1", adam_beta1, "AdamW's first beta (default: 0.9)");
    option("adam_beta2", adam_beta2, "AdamW's second beta (default: 0.999)");
    option("adam_epsilon", adam_epsilon, "AdamW's epsilon (default: 1e-8)");
    option("batch_size,per_device_train_batch_size", batch_size, "Rows in a batch of each process (default: 8)");
    option("gradient_accumulation_steps", gradient_accumulation_steps, "Batches in a step (default: 1)");
    option("epochs,num_train_epochs", epochs, "Passes over the rows; may be fractional (default: 3)");
    option("max_steps", max_steps, "Make this many steps, whatever the epochs");
    option("sharding", sharding, "auto or off: processes hold weights for each other, rather than read the disk");
    option("max_length", max_length, "The most tokens of a row or its source (default: 1024, within the context)");
    option("max_target_length", max_target_length, "The most tokens of a completion (default: --max-length)");
    option("max_samples", max_samples, "Read only this many rows");
    option("val_size", val_size, "Rows to hold out: a share below 1, or a count (default: 0)");
    option("assistant_only_loss", assistant_only_loss, "Of a conversation, learn only the assistant's turns");
    option("no_shuffle", no_shuffle, "Keep the rows in their order");
    option("seed", seed, "For the shuffle, the initial weights and dropout (default: 42)");
    option("preview", preview, "Show this many rows, with the tokens that carry loss marked, and train nothing");
    option("overwrite", overwrite, "Start afresh in a folder that holds something");
    option("resume", resume, "Go on from the folder's latest checkpoint");
    option("logging_steps", logging_steps, "Report every so many steps (default: 1)");
    option("eval_steps", eval_steps, "Evaluate every so many steps (default: after each epoch), and at the end");
    option("save_steps", save_steps, "Save a checkpoint every so many steps (default: every ten minutes)");
    option("save_total_limit", save_total_limit, "Keep this many of the latest checkpoints (default: 2)");
  }
};

/// How GPTQ rounds weights.
struct GptqOptions {
  std::optional<std::string> calibration;
  std::optional<int64_t> bits;
  std::optional<int64_t> group_size;
  std::optional<double> damp_percent;
  std::optional<int64_t> max_length;

  void declare(auto&& option) {
    option("calibration", calibration, "For gptq: a file of rows, with text like that which the model will see");
    option("bits", bits, "For gptq: 2, 3, 4 or 8 (default: 4)");
    option("group_size", group_size, "For gptq: the inputs that share a scale, or -1 for all (default: 128)");
    option("damp_percent", damp_percent, "For gptq: the share of the Hessian's mean diagonal to add (default: 0.05)");
    option("max_length", max_length, "For gptq: split longer rows into pieces of this many tokens (default: 2048)");
  }
};

/// How merge, convert and quantize write a model.
struct RewriteOptions {
  std::string output_dir;
  bool overwrite = false;
  std::optional<std::string> dtype;
  std::optional<std::string> to;
  std::optional<std::string> format;
  std::optional<std::string> max_shard_size;
  std::optional<int64_t> pad_to_multiple_of;
  GptqOptions gptq;

  void declare(auto&& option) {
    option("overwrite", overwrite, "Replace the folder, once the new model is whole");
    option("dtype", dtype, "bfloat16, float16 or float32 (default: each tensor's own)");
    option("to", to,
           "The encoding of the weights: bf16, f16, f32, nf4, int8 or gptq; for GGUF also q8_0, q4_k_m and others");
    option("format", format, "safetensors or gguf");
    option("max_shard_size", max_shard_size, "The most bytes of tensors in a file (default: 5GB)");
    option("pad_to_multiple_of", pad_to_multiple_of, "Add mean rows until the vocabulary is a multiple of this");
    gptq.declare(option);
  }
};

/// Whether a job's output folder goes to the Hub, and where.
struct UploadOptions {
  /// "true" or empty, "false", or a repository's id.
  std::optional<std::string> push_to_hub;
  std::optional<std::string> hub_model_id;
  bool hub_private_repo = true;

  void declare(auto&& option) {
    option("push_to_hub", push_to_hub, "Push the output to the Hub; it may name the repository. Needs huggingface_hub");
    option("hub_model_id", hub_model_id, "The repository to push to (default: the folder's name, under your own)");
    option("hub_private_repo", hub_private_repo, "Set to false to push to a public repository (default: true)");
  }
};

}  // namespace pintpot
