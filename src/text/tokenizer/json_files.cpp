#include "text/tokenizer/json_files.h"

#include <array>
#include <string>

#include "os/file_stream.h"
#include "text/tokenizer/unicode.h"
#include "util/strings.h"

namespace pintpot::tokenizing {
namespace {

constexpr size_t kMaxMerges = 4 * kMaxTokens;

const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }

void add_merge(uint32_t left, uint32_t right, ModelTables& tables) {
  if (tables.merges.size() == kMaxMerges) throw InputError("there are more than {} merges", kMaxMerges);
  tables.merges.push_back({left, right});
}

void add_merge(std::string_view line, ModelTables& tables) {
  const size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) {
    throw InputError("the merge '{:.80}' is not two tokens", line);
  }
  add_merge(tables.vocabulary.mention(line.substr(0, space)), tables.vocabulary.mention(line.substr(space + 1)),
            tables);
}

void add_token(const std::string& token, const Json& id, Vocabulary& vocabulary) {
  if (!id.is_number_integer()) throw InputError("the id of '{:.80}' is not a whole number", token);
  vocabulary.add(token, id.get<int64_t>());
}

/// Fills the tables from the values within a model's "vocab" and "merges".
class TableReader {
 public:
  explicit TableReader(ModelTables& tables) : tables_(tables) {}

  /// `keys` start at "vocab" or "merges".
  void take(JsonPath keys, const Json& value) {
    if (keys.size() < 3) finish_pair();
    if (keys.size() == 1) {
      is_vocabulary_ = keys[0] == "vocab";
      if (!value.is_array() && !(is_vocabulary_ && value.is_object())) throw InputError("{} is not a list", keys[0]);
      is_list_ = value.is_array();
    } else if (keys.size() > 2) {
      take_half(value);
    } else if (!is_list_) {
      add_token(keys[1], value, tables_.vocabulary);
    } else if (!is_vocabulary_ && value.is_string()) {
      add_merge(text_of(value), tables_);
    } else {
      halves_left_ = 2;
    }
  }

  void finish_pair() const {
    if (halves_left_ != 0) throw InputError("an entry of {} is not a pair", is_vocabulary_ ? "vocab" : "merges");
  }

 private:
  void take_half(const Json& value) {
    const bool is_first = --halves_left_ == 1;
    if (halves_left_ < 0) finish_pair();
    Vocabulary& vocabulary = tables_.vocabulary;
    if (is_vocabulary_ && is_first) {
      vocabulary.add(text_of(value), tables_.scores.size());
    } else if (is_vocabulary_) {
      tables_.scores.push_back(value.get<double>());
    } else if (is_first) {
      left_ = vocabulary.mention(text_of(value));
    } else {
      add_merge(left_, vocabulary.mention(text_of(value)), tables_);
    }
  }

  ModelTables& tables_;
  bool is_vocabulary_ = false;
  bool is_list_ = false;
  int halves_left_ = 0;
  uint32_t left_ = 0;
};

void for_each_line(const Path& path, FunctionRef<void(std::string_view)> take) {
  blame(path, [&] {
    check_file(path);
    FileStream file(path);
    std::array<char, 2 * kMaxTokenBytes> buffer;
    for (bool is_first = true; file.getline(buffer.data(), buffer.size()); is_first = false) {
      std::string_view line = buffer.data();
      if (is_first && line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
      if (line.ends_with('\r')) line.remove_suffix(1);
      if (!is_utf8(line)) throw InputError("the file is not UTF-8");
      take(line);
    }
    if (!file.eof()) throw InputError("a line is longer than {} bytes", buffer.size());
  });
}

}  // namespace

TokenizerJson read_tokenizer_json(const Path& path, ModelTables& tables) {
  using namespace std::string_view_literals;
  TokenizerJson file;
  TableReader reader(tables);
  file.stages = read_document(path, [&](JsonPath keys, const Json& value) {
    if (keys.size() == 1) {
      if (keys[0] == "version" && value != "1.0") throw InputError("version {} is not implemented", dump_json(value));
      return false;
    }
    if (keys[0] == "model"sv && (keys[1] == "merges"sv || keys[1] == "vocab"sv)) {
      reader.take(keys.subspan(1), value);
      return true;
    }
    if (keys[0] == "added_tokens") file.added_tokens.take(keys.subspan(1), value);
    return keys[0] == "added_tokens";
  });
  blame(path, [&] { reader.finish_pair(); });
  return file;
}

uint64_t read_vocab_json(const Path& path, Vocabulary& vocabulary) {
  const auto take = [&](JsonPath keys, const Json& id) {
    add_token(keys[0], id, vocabulary);
    return true;
  };
  return read_document(path, take).memory_bytes;
}

void read_vocab_txt(const Path& path, Vocabulary& vocabulary) {
  for_each_line(path, [&](std::string_view line) { vocabulary.add(line, vocabulary.end()); });
}

void read_merges_txt(const Path& path, ModelTables& tables) {
  for_each_line(path, [&](std::string_view line) {
    if (!line.empty() && !line.starts_with("#version")) add_merge(line, tables);
  });
}

}  // namespace pintpot::tokenizing
