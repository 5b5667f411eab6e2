// A function for each parser of ours, which libFuzzer and the unit tests both feed. It may refuse its input with
// InputError. Any other exception, like any report from a sanitizer, is a fault.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <numeric>
#include <sstream>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/gguf_repository.h"
#include "checkpoint/hub/address.h"
#include "checkpoint/weights_header.h"
#include "data/parquet_sizes.h"
#include "data/rows.h"
#include "data/rows_template.h"
#include "generate/parsing/python_calls.h"
#include "models/family.h"
#include "os/memory_file.h"
#include "pintpot/error.h"
#include "seeds.h"
#include "tensor/panel.h"
#include "text/chat_template.h"
#include "text/tokenizer/unicode.h"

namespace pintpot::fuzzing {

inline void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(promise);
}

inline std::pair<std::string, std::string> halves_of(std::string_view input) {
  const size_t at = std::min(input.find(kDivider), input.size());
  return {std::string(input.substr(0, at)), std::string(input.substr(std::min(at + kDivider.size(), input.size())))};
}

class FilesInMemory final : public Repository {
 public:
  explicit FilesInMemory(std::map<std::string, std::string> files) : files_(std::move(files)) {}

  std::string describe(const std::string& name) const override { return name; }
  std::vector<std::string> list() override { return {}; }
  bool contains(const std::string& name) override { return files_.contains(name); }
  uint64_t size(const std::string& name) override { return files_.at(name).size(); }
  std::string read(const std::string& name, uint64_t offset, uint64_t count) override {
    return files_.at(name).substr(std::min(offset, size(name)), count);
  }
  uint64_t missing_bytes(const std::string& /*name*/) override { return 0; }
  Path fetch(const std::string& name) override {
    const auto [file, is_new] = fetched_.try_emplace(name, name);
    if (is_new) file->second.append(files_.at(name));
    return file->second.path();
  }
  uint64_t working_bytes() const override { return 0; }
  void disconnect() override {}

 private:
  std::map<std::string, std::string> files_;
  std::map<std::string, MemoryFile> fetched_;
};

inline bool lies_within(uint64_t offset, uint64_t bytes, uint64_t size) {
  return offset <= size && bytes <= size - offset;
}

inline void weights_file(std::string_view input) {
  FilesInMemory files({{"w", std::string(input)}});
  const WeightsHeader header = read_weights_header(files, "w");
  for (const auto& [name, tensor] : header.tensors) {
    uint64_t reach = tensor.bytes;
    if (const auto strides = header.strides.find(name); strides != header.strides.end()) {
      reach = 1;
      for (size_t i = 0; i < tensor.shape.size(); ++i) reach += (tensor.shape[i] - 1) * strides->second[i];
      reach *= dtype_bytes(tensor.dtype);
    }
    require(tensor_bytes(tensor.dtype, tensor.shape) == tensor.bytes, "a tensor has the bytes of its shape");
    require(lies_within(tensor.offset, reach, input.size()), "a tensor lies within its file");
  }
}

inline void safetensors(std::string_view header) {
  weights_file(little_endian(header.size(), 8).append(header).append(64, 'x'));
}

inline void pickle(std::string_view input) { weights_file(zip_of_pickle(input)); }

inline void use_tokenizer(Repository& files) {
  const auto tokenizer =
      Tokenizer::load([&](const std::string& name) { return files.fetch_if_present(name); }, tokenizer_facts);
  if (!tokenizer) return;
  std::vector<TokenId> ids = tokenizer->encode(" ab<s>  a1 é字\r\n<e>bab <u> n't ", true);
  ids.resize(ids.size() + 12);
  std::iota(ids.end() - 12, ids.end(), 0);
  require(tokenizing::is_utf8(tokenizer->decode(ids, false)), "decoded text is UTF-8");
  TextStream stream(*tokenizer, {});
  std::string streamed;
  for (const TokenId id : ids) streamed += stream.push(id);
  require(streamed + stream.finish() == tokenizer->decode(ids, true), "a stream gives the text that decoding does");
}

inline void tokenizer_files(std::string_view input, const char* name) {
  const auto [settings, model] = halves_of(input);
  FilesInMemory files({{"tokenizer_config.json", settings}, {name, model}});
  use_tokenizer(files);
}

inline void tokenizer_json(std::string_view input) { tokenizer_files(input, "tokenizer.json"); }
inline void sentencepiece(std::string_view input) { tokenizer_files(input, "tokenizer.model"); }
inline void tekken(std::string_view input) { tokenizer_files(input, "tekken.json"); }

inline void require_planes_within(const StoredTensor& tensor, uint64_t size) {
  const StoredMatrix matrix = tensor.as_matrix();
  for (const PlaneRange& range : ranges_of(matrix, {.rows = matrix.rows, .columns = matrix.columns})) {
    require(lies_within(range.offset, range.bytes, size), "all that decoding reads lies within the file");
  }
}

inline void gguf_file(std::string_view input) {
  const auto file = std::make_shared<FilesInMemory>(FilesInMemory({{"m.gguf", std::string(input)}}));
  const Checkpoint checkpoint(gguf::unfold({file, "m.gguf"}, "", gguf_architectures()));
  const std::vector<File> files = checkpoint.open();
  for (const auto& [_, tensor] : checkpoint.tensors()) require_planes_within(tensor, files[tensor.file].size());
  use_tokenizer(checkpoint.repository());
}

inline void quantized(std::string_view input) {
  const auto [settings, listing] = halves_of(input);
  TensorMap tensors;
  std::string data;
  std::istringstream lines(listing);
  for (std::string line, name, type; std::getline(lines, line);) {
    const size_t mark = line.find('=');
    std::string content = mark == std::string::npos ? "" : line.substr(mark + 1);
    std::istringstream words(line.substr(0, mark));
    words >> name >> type;
    Shape shape(std::istream_iterator<uint64_t>(words), {});
    if (shape.empty() && !content.empty()) shape = {content.size()};
    const DType dtype = dtype_from_name(type).value_or(DType::kF32);
    const uint64_t bytes = tensor_bytes(dtype, shape).value_or(UINT64_MAX);
    if (bytes > 64 * kKiB || shape.size() > kMaxTensorRank) throw InputError("too large for this test");
    tensors.emplace(name, StoredTensor{dtype, shape, 0, data.size(), bytes});
    content.resize(bytes);
    data += content;
  }
  FilesInMemory files({{"config.json", R"({"quantization_config":)" + settings + "}"}, {"w", data}});
  const Quantization quantization = fold_quantized(files, std::array{std::string("w")}, tensors);
  quantization.check(files, std::array{File::open(files.fetch("w"))});
  for (const auto& [_, tensor] : tensors) {
    if (tensor.encoding) require_planes_within(tensor, data.size());
  }
}

inline void jinja_template(std::string_view input) {
  static const Json kMessages =
      parse_json(R"([{"role":"system","content":" é😀 "},{"role":"user","content":"a\nb"}])", "");
  FilesInMemory files({{"chat_template.jinja", std::string(input)}});
  const auto chat = ChatTemplate::load([&](const std::string& name) { return files.fetch_if_present(name); }, {});
  if (chat) chat->render(kMessages, true, {});
}

inline void prompt_template(std::string_view input) {
  const Record record = Record::from_json(JsonView::checked(R"({"text":"a{n}","n":1,"list":[{}],"nothing":null})"));
  const std::string filled = ColumnTemplate(input, "--prompt").fill(record);
  require(filled == input || input.find_first_of("{}\\") != std::string_view::npos, "plain text stays as it is");
}

/// The extension tells the format, so the file needs a name.
class NamedRows final : public RowFiles {
 public:
  NamedRows(std::string_view content, const char* extension)
      : path_(std::filesystem::temp_directory_path() / std::format("pintpot-fuzz-{}{}", getpid(), extension)) {
    std::ofstream(path_, std::ios::binary) << content;
  }
  ~NamedRows() override { std::remove(path_.c_str()); }

  std::optional<std::string> next_path() override {
    return std::exchange(was_given_, true) ? std::nullopt : std::optional(path_);
  }

 private:
  std::string path_;
  bool was_given_ = false;
};

inline void rows(std::string_view input, const char* extension) {
  if (input.starts_with("PAR1")) throw InputError("Parquet is not for this test");
  const auto source = read_rows(std::make_unique<NamedRows>(input, extension), {});
  while (const std::optional<Row> row = source->next()) {
    const std::array kinds{row->text.has_value(), row->prompt.has_value(), row->messages.has_value(),
                           row->input_ids.has_value()};
    require(std::ranges::count(kinds, true) == 1, "a row is of one kind");
    for (const auto& text : {row->text, row->prompt, row->completion}) {
      require(tokenizing::is_utf8(text.value_or("")), "a row's text is UTF-8");
    }
    for (const auto& json : {row->messages, row->template_variables}) {
      require(Json::accept(json.value_or("0")), "messages and variables are JSON");
    }
  }
}

inline void csv_rows(std::string_view input) { rows(input, ".csv"); }
inline void json_rows(std::string_view input) { rows(input, ".jsonl"); }

inline void parquet_file(std::string_view input) {
  FilesInMemory files({{"p", std::string(input)}});
  const File file = File::open(files.fetch("p"));
  const ParquetSizes by_headers = parquet_sizes(file, 2048, ParquetDetail::kHeaders);
  const ParquetSizes by_contents = parquet_sizes(file, 2048, ParquetDetail::kContents);
  require(by_contents.page_bytes == by_headers.page_bytes, "reading the pages does not change their size");
  if (by_headers.columns == 0) throw InputError("not Parquet");
}

inline void python_calls(std::string_view input) {
  const std::vector<ToolCall> calls = read_python_calls(input);
  for (const ToolCall& call : calls) {
    require(call.arguments.starts_with('{') && Json::accept(call.arguments), "a call's arguments are a JSON object");
  }
  if (calls.empty() && !read_python_literal(input)) throw InputError("not Python");
}

inline void hub_address(std::string_view input) {
  const std::optional<HubAddress> address = parse_hub_address(std::string(input));
  if (!address) throw InputError("not an address");
  require(is_hub_id(address->id) && (address->path.empty() || stays_inside(address->path)), "it stays in the cache");
  const std::optional<HubAddress> again = parse_hub_address(format_hub_address(*address));
  require(again && again->id == address->id && again->path == address->path, "its URL leads to the same files");
}

struct Target {
  const char* name;
  void (*read)(std::string_view);
  Seeds (*seeds)();

  bool accepts(std::string_view input) const {
    try {
      read(input);
      return true;
    } catch (const InputError&) {
      return false;
    }
  }
};

constexpr auto kTargets = std::to_array<Target>({
    {"safetensors", safetensors, safetensors_seeds},
    {"pickle", pickle, pickle_seeds},
    {"weights_file", weights_file, weights_file_seeds},
    {"gguf", gguf_file, gguf_seeds},
    {"quantized", quantized, quantized_seeds},
    {"tokenizer_json", tokenizer_json, tokenizer_seeds},
    {"sentencepiece", sentencepiece, sentencepiece_seeds},
    {"ranks", sentencepiece, rank_file_seeds},
    {"tekken", tekken, tekken_seeds},
    {"jinja", jinja_template, jinja_seeds},
    {"prompt_template", prompt_template, prompt_template_seeds},
    {"csv_rows", csv_rows, csv_seeds},
    {"json_rows", json_rows, json_rows_seeds},
    {"parquet", parquet_file, parquet_seeds},
    {"python_calls", python_calls, python_call_seeds},
    {"hub_address", hub_address, hub_address_seeds},
});

}  // namespace pintpot::fuzzing
