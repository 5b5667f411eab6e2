#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Each option is declared here and nowhere else. `declare` shows every field to a front end, as
// `option(name, field, help)`, which makes a flag, a key or a keyword of it. What is left unset takes its default.
namespace pintpot {

struct ModelOptions {
  /// A folder, a weights file or a Hub id.
  std::string model;
  std::optional<std::string> revision;
  std::vector<std::string> adapter;
  std::optional<std::string> base;

  void declare(auto&& option) {
    option("revision", revision, "The Hub branch, tag or commit");
    option("adapter", adapter, "A peft adapter to apply; may be repeated");
    option("base", base, "For a MODEL that is an adapter: its base, in place of the one that it names");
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

  void declare(auto&& option) {
    option("memory", memory, "RAM for the whole process, such as 512MiB or 4G (default: what is free)");
    option("gpu_memory", gpu_memory, "Memory on the card, if one is used");
    option("device", device, "auto or cpu");
    option("threads", threads, "Threads that compute (default: one for each core)");
    option("scratch", scratch, "A folder on a disk for what does not fit in memory");
    option("precision", precision, "The inputs of a model's matrix products: auto, f32 or bf16");
  }
};

/// How rows become tokens and pass through the model.
struct InferenceOptions {
  std::optional<int64_t> max_context;
  bool raw = false;
  std::optional<std::string> system;
  std::optional<std::string> chat_template;
  std::optional<std::string> chat_template_kwargs;
  std::optional<std::string> src_lang;
  std::optional<std::string> tgt_lang;

  void declare(auto&& option) {
    option("max_context", max_context, "The most tokens in a prompt and its answer (default: the model's)");
    option("raw", raw, "Use prompts as they are, with no chat template and no cutting into sentences");
    option("system", system, "A system message for rows that have none");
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
    option("speculate", speculate, "auto or off; both make one token in a pass");
    option("max_concurrency", max_concurrency, "The most rows that run at once (default: as many as pay)");
  }
};

/// How merge and convert write a model.
struct RewriteOptions {
  std::string output_dir;
  bool overwrite = false;
  std::optional<std::string> dtype;
  std::optional<std::string> to;
  std::optional<std::string> format;
  std::optional<std::string> max_shard_size;
  std::optional<int64_t> pad_to_multiple_of;

  void declare(auto&& option) {
    option("overwrite", overwrite, "Replace the folder, once the new model is whole");
    option("dtype", dtype, "bfloat16, float16 or float32 (default: each tensor's own)");
    option("to", to, "The encoding of the weights: bf16, f16 or f32");
    option("format", format, "safetensors");
    option("max_shard_size", max_shard_size, "The most bytes of tensors in a file (default: 5GB)");
    option("pad_to_multiple_of", pad_to_multiple_of, "Add mean rows until the vocabulary is a multiple of this");
  }
};

}  // namespace pintpot
