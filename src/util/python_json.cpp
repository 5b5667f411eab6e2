#include "util/python_json.h"

#include <format>

namespace pintpot {
namespace {

constexpr const char* kFloatKey = "__float__";
constexpr auto kNotFinite = std::to_array<std::string_view>({"-Infinity", "Infinity", "NaN"});

/// Makes each such object a string that is easy to find in the text: it starts with a NUL.
void mark_floats(Json& value) {
  if (!value.is_structured()) return;
  for (const std::string_view word : kNotFinite) {
    if (value.size() == 1 && value.contains(kFloatKey) && value[kFloatKey] == word) {
      value = std::format("{}{}{}", '\0', kFloatKey, word);
      return;
    }
  }
  for (Json& item : value) mark_floats(item);
}

}  // namespace

void StrictJsonWriter::write(std::string_view piece, std::string& out) {
  if (piece.empty()) end_word(out);
  for (const char c : piece) {
    if (in_string_) {
      in_string_ = is_escaped_ || c != '"';
      is_escaped_ = !is_escaped_ && c == '\\';
    } else if ((c == '-' || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z')) && word_.size() <= kNotFinite[0].size()) {
      word_ += c;
      continue;
    } else {
      end_word(out);
      in_string_ = c == '"';
    }
    out += c;
  }
}

void StrictJsonWriter::end_word(std::string& out) {
  if (word_.empty()) return;
  out += std::ranges::count(kNotFinite, word_) > 0 ? std::format(R"({{"{}":"{}"}})", kFloatKey, word_) : word_;
  word_.clear();
}

std::string as_strict_json(std::string_view text) {
  StrictJsonWriter writer;
  std::string out;
  out.reserve(text.size());
  writer.write(text, out);
  writer.write({}, out);
  return out;
}

PythonJsonStream::PythonJsonStream(const Path& path) : std::istream(this), file_(path) { exceptions(badbit); }

int PythonJsonStream::underflow() {
  ready_.clear();
  std::array<char, kKiB> piece{};
  for (size_t count = piece.size(); count > 0 && ready_.empty();) {
    count = file_.read(piece.data(), piece.size()).gcount();
    writer_.write({piece.data(), count}, ready_);
  }
  if (ready_.empty()) return std::char_traits<char>::eof();
  setg(ready_.data(), ready_.data(), ready_.data() + ready_.size());
  return std::char_traits<char>::to_int_type(ready_.front());
}

std::string dump_python_json(const Json& value, int indent) {
  Json marked = value;
  mark_floats(marked);
  std::string text = dump_json(marked, indent);
  for (const std::string_view word : kNotFinite) {
    const std::string mark = std::format(R"("\u0000{}{}")", kFloatKey, word);
    for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at)) {
      text.replace(at, mark.size(), word);
    }
  }
  return text;
}

}  // namespace pintpot
