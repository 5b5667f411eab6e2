#pragma once

#include "pintpot/option.h"

// Every option of the engine, each declared once (see option.h). A command takes whole groups, so an option's group
// decides which commands take it. After a change here, tools/option_tables.py updates the manual.
namespace pintpot {

constexpr Range kFraction{0, 1};
constexpr Range kCount{0, INT32_MAX};
constexpr Range kPositiveCount{1, INT32_MAX};
constexpr Range kNonNegative{0, 1e30};
constexpr Range kPositive{1e-30, 1e30};

/// The most draft tokens that one pass verifies.
constexpr size_t kMostDraftTokens = 48;

// Each option has one line for its names and help, and one for its rules.
// clang-format off

struct ModelOptions : OptionGroup {
  /// A folder, a weights file, a Hub id or a URL on the Hub.
  std::string model;

  Option<std::string> revision{this, "revision", "The Hub branch, tag or commit"};
  Option<std::string> subfolder{this, "subfolder", "The folder inside MODEL that holds the model or adapter"};
  ListOption adapter{this, "adapter", "A PEFT adapter to apply. serve takes NAME=ADAPTER, and offers each as a model",
      {.path = PathRole::kInput}};
  Option<std::string> base{this, "base", "The base model, if MODEL is an adapter",
      {.default_help = "the one it names", .path = PathRole::kInput}};
  Option<std::string> quantize{this, "quantize", "Quantize the base's linear layers on loading, as bitsandbytes does",
      {.default_help = "as the adapter was trained", .choices = "nf4 int8 none"}};
};

/// The resources that a job may use. Of these, only the precision and the device change a result.
struct ResourceOptions : OptionGroup {
  Option<uint64_t> memory{this, "memory", "RAM for the whole process, such as 512MiB or 4G",
      {.default_help = "what is free"}};
  Option<uint64_t> gpu_memory{this, "gpu_memory", "GPU memory, including CUDA's own",
      {.default_help = "what is free"}};
  Option<std::string> device{this, "device", "Where to compute. auto is the CPU; cuda:N names a GPU",
      {.default_value = "auto", .choices = "auto cpu cuda", .takes_other_values = true}};
  Option<int64_t> threads{this, "threads", "Compute threads",
      {.default_help = "one per core", .range = {1, 4096}}};
  Option<std::string> scratch{this, "scratch", "A folder on disk for what does not fit in memory",
      {.default_help = "a temporary folder", .path = PathRole::kOther}};
  Option<std::string> precision{this, "precision", "The type of matmul inputs. f16 is for the GPU, int8 for the CPU",
      {.default_value = "auto", .choices = "auto f32 bf16 f16 int8"}};
  Option<int64_t> num_processes{this, "num_processes", "For train, run and score: split the rows among processes",
      {.default_help = "1, or the launcher's", .range = kPositiveCount}};
};

/// Which of a data set's records are read, and how they become rows.
struct RowFormat : OptionGroup {
  /// False for a job that does not offer these options, so that its errors do not suggest them.
  bool takes_templates = true;

  Option<std::string> prompt{this, "prompt", "A template for each row's prompt, such as 'Summarize: {dialogue}'"};
  Option<std::string> completion{this, "completion", "A template for each row's completion"};
  Option<std::string> chosen{this, "chosen", "A template for the better answer of a pair"};
  Option<std::string> rejected{this, "rejected", "A template for the worse answer of a pair"};
  Option<std::string> dataset_text_field{this, "dataset_text_field", "The column that holds each row's whole text"};
  Option<std::string> split{this, "split", "The split of a folder or Hub data set",
      {.default_value = "train"}};
  Option<std::string> dataset_config{this, "dataset_config", "The subset of a data set that has several"};

  /// The format of the evaluation rows. A subset applies only to the data set that it was named for.
  RowFormat for_evaluation(const std::optional<std::string>& eval_split, bool is_same_data_set) const {
    RowFormat format = *this;
    format.split = eval_split;
    if (!is_same_data_set) format.dataset_config.reset();
    return format;
  }
};

/// How rows become tokens.
struct InferenceOptions : OptionGroup {
  Option<int64_t> max_context{this, "max_context", "The most tokens in a prompt and its answer",
      {.default_help = "the model's", .range = kPositiveCount}};
  Flag raw{this, "raw", "Use prompts as they are, with no chat template or sentence splitting"};
  Option<std::string> system{this, "system", "A system message for rows that have none",
      {.default_help = "the one used in training"}};
  Flag no_tuned_prompt{this, "no_tuned_prompt", "Leave out the system message and templates used in training"};
  Option<std::string> chat_template{this, "chat_template", "Jinja text, a Jinja file, or one of the model's templates",
      {.path = PathRole::kInput}};
  Option<std::string> chat_template_kwargs{this, "chat_template_kwargs", "Variables for the chat template",
      {.type = OptionType::kJsonObject}};
  Option<std::string> src_lang{this, "src_lang", "A translation model's source language, such as eng_Latn"};
  Option<std::string> tgt_lang{this, "tgt_lang", "A translation model's target language"};
};

/// The model's generation_config.json comes before the defaults declared here.
struct GenerationOptions : OptionGroup {
  Option<int64_t> max_new_tokens{this, "max_new_tokens", "Stop after this many tokens",
      {.default_help = "until the context is full", .range = kPositiveCount, .request_field = "max_tokens"}};
  Option<int64_t> min_new_tokens{this, "min_new_tokens", "Allow no EOS before this many tokens",
      {.default_value = "0", .range = kCount, .request_field = "min_tokens"}};
  Option<double> temperature{this, "temperature", "0 is greedy; above 0 samples",
      {.default_value = "1", .default_help = "1 when sampling", .range = {0, 1e6}, .request_field = "temperature"}};
  Option<double> top_p{this, "top_p", "Sample from the likeliest tokens that hold this much probability",
      {.default_value = "1", .range = kFraction, .request_field = "top_p"}};
  Option<int64_t> top_k{this, "top_k", "Sample from this many of the likeliest tokens; 0 for all",
      {.default_value = "50", .range = {-1, INT32_MAX}, .request_field = "top_k"}};
  Option<double> min_p{this, "min_p", "Drop tokens below this fraction of the likeliest one's probability",
      {.default_value = "0", .range = kFraction, .request_field = "min_p"}};
  Option<double> typical_p{this, "typical_p", "Sample from the most typical tokens that hold this much probability",
      {.default_value = "1", .range = kFraction, .request_field = "typical_p"}};
  Option<double> repetition_penalty{this, "repetition_penalty", "Above 1 discourages tokens seen in the prompt or answer",
      {.default_value = "1", .range = {0.001, 1000}, .request_field = "repetition_penalty"}};
  Option<double> presence_penalty{this, "presence_penalty", "Subtracted once from the logit of each token in the answer",
      {.default_value = "0", .range = {-2, 2}, .request_field = "presence_penalty"}};
  Option<double> frequency_penalty{this, "frequency_penalty", "Subtracted from a token's logit for each use in the answer",
      {.default_value = "0", .range = {-2, 2}, .request_field = "frequency_penalty"}};
  Option<std::string> logit_bias{this, "logit_bias", R"(Added to logits by token id, such as {"7": -100})",
      {.type = OptionType::kJsonObject, .request_field = "logit_bias"}};
  Option<int64_t> no_repeat_ngram_size{this, "no_repeat_ngram_size", "Let no n-gram of this size appear twice",
      {.default_value = "0", .range = kCount, .request_field = "no_repeat_ngram_size"}};
  Option<int64_t> num_beams{this, "num_beams", "Above 1 runs beam search",
      {.default_value = "1", .range = {1, 64}}};
  Option<double> length_penalty{this, "length_penalty", "In beam search, above 0 favors longer answers",
      {.default_value = "1", .range = {-100, 100}}};
  Option<int64_t> num_return_sequences{this, "num_return_sequences", "Answers for each row",
      {.default_value = "1", .range = {1, 65536}, .request_field = "n"}};
  ListOption stop{this, "stop", "End an answer before this text",
      {.request_field = "stop"}};
  Option<int64_t> seed{this, "seed", "Makes sampling repeatable",
      {.default_help = "random", .request_field = "seed"}};
  Option<std::string> speculate{this, "speculate", "Speculative decoding, which never changes the answer",
      {.default_value = "auto", .choices = "auto off"}};
  Option<std::string> draft_model{this, "draft_model", "A small model with the same vocabulary that drafts tokens",
      {.path = PathRole::kInput}};
  Option<int64_t> num_assistant_tokens{this, "num_assistant_tokens", "Draft tokens for each pass",
      {.default_help = "adaptive", .range = {1, kMostDraftTokens}}};
  Option<int64_t> max_concurrency{this, "max_concurrency", "The most answers generated at once",
      {.default_help = "as many as fit; 16 for serve", .range = kPositiveCount}};
};

/// The names are those of sentence-transformers, but for `prefix`, which it calls `prompt`.
struct EmbeddingOptions : OptionGroup {
  Option<std::string> prefix{this, "prefix", "Text to put before each text, such as 'query: '",
      {.default_help = "the model's default prompt"}};
  Option<std::string> prompt_name{this, "prompt_name", "Take the prefix from the model's prompt of this name"};
  Option<int64_t> max_seq_length{this, "max_seq_length", "Embed at most this many tokens of each text",
      {.default_help = "the model's", .range = kPositiveCount}};
  Option<int64_t> truncate_dim{this, "truncate_dim", "Keep only this many dimensions",
      {.default_help = "all", .range = kPositiveCount}};
  Flag normalize_embeddings{this, "normalize_embeddings", "Scale each vector to length 1, even if the model does not"};
};

struct DetectionOptions : OptionGroup {
  Option<double> threshold{this, "threshold", "Keep the objects that score above this",
      {.default_value = "0.5", .range = kFraction}};
  Option<std::string> draw{this, "draw", "A folder for a copy of each image with labeled boxes",
      {.path = PathRole::kOutput}};
  Flag overwrite{this, "overwrite", "Replace drawings that are already in that folder"};
};

/// With `init_adapter`, the adapter's settings default to that one's.
struct TrainingOptions : OptionGroup {
  std::string output_dir;
  /// Files that the front end has read, such as a config file, which `overwrite` must not remove.
  std::vector<std::string> other_inputs;

  Option<std::string> task{this, "task", "The training objective",
      {.default_value = "sft", .choices = "sft reward dpo"}};
  Option<double> beta{this, "beta", "For dpo: how closely to keep to the reference model",
      {.default_value = "0.1", .range = kPositive}};

  Option<int64_t> lora_r{this, "lora_r", "The LoRA rank",
      {.default_value = "16", .range = {1, 65536}}};
  Option<double> lora_alpha{this, "lora_alpha", "The update is scaled by alpha / rank",
      {.default_help = "twice the rank", .range = kPositive}};
  Option<double> lora_dropout{this, "lora_dropout", "Dropout on the adapter's inputs",
      {.default_value = "0", .range = {0, 0.99}}};
  ListOption target_modules{this, "target_modules", "Modules to adapt, such as q_proj,v_proj",
      {.default_help = "all-linear"}};
  ListOption modules_to_save{this, "modules_to_save", "Modules to train in full, such as lm_head"};
  ListOption trainable_token_indices{this, "trainable_token_indices", "Token ids whose embeddings are trained, or none",
      {.default_help = "untrained special tokens"}};
  Flag use_rslora{this, "use_rslora", "Scale by alpha / sqrt(rank)"};
  Option<std::string> init_adapter{this, "init_adapter", "Start from this adapter's weights and settings",
      {.path = PathRole::kInput}};

  Option<double> learning_rate{this, "learning_rate", "The peak learning rate",
      {.default_help = "2e-4; 1e-4 for reward, 1e-5 for dpo", .range = {0, 1e38}}};
  Option<std::string> lr_scheduler_type{this, "lr_scheduler_type", "The learning rate schedule",
      {.default_value = "linear", .choices = "linear cosine constant constant_with_warmup"}};
  Option<double> warmup_steps{this, "warmup_steps", "Warm-up steps; below 1, a fraction of all steps",
      {.default_value = "0", .range = kCount}};
  Option<double> warmup_ratio{this, "warmup_ratio", "Warm-up as a fraction of all steps",
      {.default_value = "0", .range = kFraction}};
  Option<double> weight_decay{this, "weight_decay", "AdamW's weight decay",
      {.default_value = "0", .range = kNonNegative}};
  Option<double> max_grad_norm{this, "max_grad_norm", "Clip the gradient to this norm; 0 for no clipping",
      {.default_value = "1", .range = kNonNegative}};
  Option<double> adam_beta1{this, "adam_beta1", "AdamW's first beta",
      {.default_value = "0.9", .range = {0, 0.999999}}};
  Option<double> adam_beta2{this, "adam_beta2", "AdamW's second beta",
      {.default_value = "0.999", .range = {0, 0.999999}}};
  Option<double> adam_epsilon{this, "adam_epsilon", "AdamW's epsilon",
      {.default_value = "1e-8", .range = {1e-30, 1}}};

  Option<int64_t> batch_size{this, "batch_size per_device_train_batch_size", "Rows in each process's batch",
      {.default_value = "8", .range = {1, 1 << 24}}};
  Option<int64_t> gradient_accumulation_steps{this, "gradient_accumulation_steps", "Batches in a step",
      {.default_value = "1", .range = {1, 1 << 24}}};
  Option<double> epochs{this, "epochs num_train_epochs", "Epochs; may be fractional",
      {.default_value = "3", .range = {1e-30, INT32_MAX}}};
  Option<int64_t> max_steps{this, "max_steps", "Train for this many steps, whatever the epochs",
      {.range = kPositiveCount, .unset_by = "-1"}};
  Option<std::string> sharding{this, "sharding", "Shard weights across processes rather than read them from disk",
      {.default_value = "auto", .choices = "auto off"}};

  Option<int64_t> max_length{this, "max_length", "The most tokens of a row or its source, within the context",
      {.default_value = "1024", .range = {2, INT32_MAX}}};
  Option<int64_t> max_target_length{this, "max_target_length", "The most tokens of a completion",
      {.default_help = "the maximum length", .range = kPositiveCount}};
  Option<int64_t> max_samples{this, "max_samples", "Read only this many rows",
      {.range = {.low = 1}}};
  Option<double> val_size{this, "val_size", "Rows to hold out: a count, or a fraction below 1",
      {.default_value = "0", .range = {0, 1e15}}};
  Flag assistant_only_loss{this, "assistant_only_loss", "In conversations, train only on the assistant's turns"};
  Flag no_shuffle{this, "no_shuffle", "Keep the rows in their order"};
  Option<int64_t> seed{this, "seed", "Seeds the shuffle, the initial weights and dropout",
      {.default_value = "42"}};
  Option<int64_t> preview{this, "preview", "Show this many rows, marking the tokens with loss, and train nothing",
      {.range = {1, 1000}}};

  Flag overwrite{this, "overwrite", "Start again in a folder that holds an earlier run"};
  Flag resume{this, "resume", "Continue from the folder's latest checkpoint"};
  Option<int64_t> logging_steps{this, "logging_steps", "Steps between reports",
      {.default_value = "1", .range = kPositiveCount}};
  Option<int64_t> eval_steps{this, "eval_steps", "Steps between evaluations; the last step has one too",
      {.default_help = "each epoch", .range = kPositiveCount}};
  Option<int64_t> save_steps{this, "save_steps", "Steps between checkpoints",
      {.default_help = "every ten minutes", .range = kCount}};
  Option<int64_t> save_total_limit{this, "save_total_limit", "Checkpoints to keep",
      {.default_value = "2", .range = kPositiveCount}};
};

struct GptqOptions : OptionGroup {
  Option<std::string> calibration{this, "calibration", "A file of rows like those that the model will see",
      {.path = PathRole::kInput}};
  Option<int64_t> bits{this, "bits", "Bits per weight",
      {.default_value = "4", .choices = "2 3 4 8"}};
  Option<int64_t> group_size{this, "group_size", "Inputs that share a scale; -1 for all",
      {.default_value = "128", .choices = "16 32 64 128 256 512 1024 -1"}};
  Option<double> damp_percent{this, "damp_percent", "The fraction of the Hessian's mean diagonal to add",
      {.default_value = "0.05", .range = {0.0001, 0.99}}};
  Option<int64_t> max_length{this, "max_length", "Split longer calibration rows into pieces of this many tokens",
      {.default_value = "2048", .range = kPositiveCount}};
};

/// How merge, convert and quantize write a model.
struct RewriteOptions : OptionGroup {
  std::string output_dir;
  GptqOptions gptq;

  Flag overwrite{this, "overwrite", "Replace the folder once the new model is complete"};
  Option<std::string> dtype{this, "dtype", "The type of unquantized tensors. auto keeps each one's own",
      {.default_value = "auto", .choices = "auto bfloat16 float16 float32 bf16 f16 f32 fp16 fp32"}};
  Option<std::string> to{this, "to", "The encoding of the weights. Those that start with q are for GGUF",
      {.choices = "bf16 f16 f32 nf4 int8 gptq q8_0 q4_k_m", .takes_other_values = true}};
  Option<std::string> format{this, "format", "The file format",
      {.default_help = "gguf if the encoding or name needs it", .choices = "safetensors gguf"}};
  Option<uint64_t> max_shard_size{this, "max_shard_size", "The most bytes of tensors in a file",
      {.default_value = "5GB"}};
  Option<int64_t> pad_to_multiple_of{this, "pad_to_multiple_of", "Pad the vocabulary with mean rows to a multiple of this",
      {.default_value = "1", .range = {1, 1 << 16}}};
};

/// Whether a job's output folder goes to the Hub, and where.
struct UploadOptions : OptionGroup {
  /// "true" or empty, "false", or a repository's id.
  Option<std::string> push_to_hub{this, "push_to_hub", "Push the output to the Hub, to the repository that it may name",
      {.type = OptionType::kFlagOrText}};
  Option<std::string> hub_model_id{this, "hub_model_id", "The repository to push to",
      {.default_help = "the folder's name"}};
  Flag hub_private_repo{this, "hub_private_repo", "Set to false to push to a public repository",
      {.default_value = "true"}};
};

struct SessionOptions : OptionGroup {
  /// Adapters that a request may choose. Each applies over the model as it is.
  std::vector<std::string> adapters;
  /// Refuses a model that cannot chat at once, rather than at each request.
  bool only_chats = false;
  /// Makes start() touch the KV cache of the usual requests, so that the first ones take no page faults.
  bool warms_up = false;
  /// The usual lengths of a prompt and an answer, if the caller knows them. They decide only what stays in memory.
  std::optional<uint64_t> usual_prompt_tokens;
  std::optional<uint64_t> usual_new_tokens;

  /// The caller's own memory, which the budget must cover: per request in progress, per byte of the largest request,
  /// and a fixed amount.
  uint64_t callers_bytes_per_request = 0;
  uint64_t callers_bytes_per_byte = 0;
  uint64_t callers_bytes = 0;

  Option<int64_t> max_queue{this, "max_queue", "The most requests that wait for their turn",
      {.default_value = "64", .range = {0, 1024}}};
  Option<uint64_t> max_request_size{this, "max_request_size", "The largest request",
      {.default_help = "32KiB, plus 8 bytes per token of context", .range = {1, 256 << 20}}};
};

// clang-format on

}  // namespace pintpot
