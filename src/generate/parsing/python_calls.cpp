#include "generate/parsing/python_calls.h"

#include "util/function_ref.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// A parser that throws InputError at the first unexpected character.
class PythonReader {
 public:
  explicit PythonReader(std::string_view text) : text_(text) {}

  std::vector<ToolCall> calls() {
    std::vector<ToolCall> found;
    if (take('[')) {
      items(']', [&] { found.push_back(call()); });
    } else {
      while (!without_space(text_).empty()) {
        found.push_back(call());
        take(',');
      }
    }
    expect(without_space(text_).empty());
    return found;
  }

  Json literal() {
    Json found = value();
    expect(without_space(text_).empty());
    return found;
  }

 private:
  static void expect(bool holds) {
    if (!holds) throw InputError("this is not Python");
  }

  bool take(char mark) {
    text_ = without_leading_space(text_);
    if (!text_.starts_with(mark)) return false;
    text_.remove_prefix(1);
    return true;
  }

  /// Reads a name or a number.
  std::string word() {
    text_ = without_leading_space(text_);
    const std::string_view found = text_.substr(0, text_.find_first_of(" \t\r\n()[]{}<>,:='\""));
    expect(!found.empty());
    text_.remove_prefix(found.size());
    return std::string(found);
  }

  void items(char closer, FunctionRef<void()> item) {
    expect(++depth_ < kMaxJsonDepth);
    while (!take(closer)) {
      item();
      if (take(closer)) break;
      expect(take(','));
    }
    --depth_;
  }

  ToolCall call() {
    std::string name = word();
    Json arguments = Json::object();
    expect(take('('));
    items(')', [&] {
      const std::string key = word();
      expect(take('='));
      arguments[key] = value();
    });
    return {std::move(name), dump_json(arguments)};
  }

  /// Reads a string after its opening quote. It is rewritten as JSON, whose escapes are nearly Python's.
  Json quoted(char quote) {
    const bool is_triple = text_.starts_with(std::string(2, quote));
    if (is_triple) text_.remove_prefix(2);
    const std::string closer(is_triple ? 3 : 1, quote);
    std::string json = "\"";
    for (size_t used = 1; !text_.starts_with(closer); text_.remove_prefix(std::exchange(used, 1))) {
      expect(text_.size() > 1);
      const char letter = text_[0];
      const char escaped = letter == '\\' ? text_[1] : '\0';
      if (escaped == '\'' || escaped == 'x') {
        json += escaped == 'x' ? "\\u00" : "'";
        used = 2;
      } else if (std::string_view("\"\\/bfnrtu").find(escaped) != std::string_view::npos) {
        json += text_.substr(0, used = 2);
      } else if (letter == '\\' || letter == '"' || static_cast<uint8_t>(letter) < ' ') {
        json += std::format("\\u{:04x}", static_cast<int>(letter));
      } else {
        json += letter;
      }
    }
    text_.remove_prefix(closer.size());
    return parse_json(json + '"', "");
  }

  Json value() {
    for (const char quote : {'"', '\''}) {
      if (take(quote)) return quoted(quote);
    }
    for (const char* brackets : {"[]", "()"}) {
      if (!take(brackets[0])) continue;
      Json list = Json::array();
      items(brackets[1], [&] { list.push_back(value()); });
      return list;
    }
    if (take('{')) {
      Json object = Json::object();
      items('}', [&] {
        const Json key = value();
        expect(key.is_primitive() && take(':'));
        object[key.is_string() ? key.get<std::string>() : dump_json(key)] = value();
      });
      return object;
    }
    const std::string bare = word();
    return parse_json(bare == "True" ? "true" : bare == "False" ? "false" : bare == "None" ? "null" : bare, "");
  }

  std::string_view text_;
  int depth_ = 0;
};

}  // namespace

std::vector<ToolCall> read_python_calls(std::string_view text) {
  try {
    return PythonReader(text).calls();
  } catch (const InputError&) {
    return {};
  }
}

std::optional<Json> read_python_literal(std::string_view text) {
  try {
    return PythonReader(text).literal();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace pintpot
