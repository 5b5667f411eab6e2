#include "data/rows_containers.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "data/rows.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// Stops at the first difference, so that it never blocks on a pipe for bytes that it does not need.
bool starts_with(InputStream& input, std::string_view prefix) {
  for (size_t length = 1; length <= prefix.size(); ++length) {
    if (!input.peek(length).starts_with(prefix.substr(0, length))) return false;
  }
  return true;
}

bool skip_prefix(InputStream& input, std::string_view prefix) {
  const bool found = starts_with(input, prefix);
  if (found) input.skip(prefix.size());
  return found;
}

void check_encoding(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (size_t i = 0; i < text.size();) {
    utf8proc_int32_t code_point = bytes[i];
    const utf8proc_ssize_t length = code_point < 0x80 ? 1 : utf8proc_iterate(bytes + i, text.size() - i, &code_point);
    if (length < 0) throw InputError("byte {} (0x{:02X}) is not UTF-8: save the file as UTF-8", i + 1, bytes[i]);
    if (code_point == 0) throw InputError("a NUL byte, as in UTF-16 or a binary file: save the file as UTF-8 text");
    i += length;
  }
}

class PlainLines final : public TextContainer {
 public:
  using TextContainer::TextContainer;

  bool holds_bare_lines() const override { return true; }

  std::optional<Record> next() override {
    if (!start_line()) return std::nullopt;
    const std::string_view line = read_record([](std::string_view piece) { return piece.find_first_of("\r\n"); });
    return Record{{{"text", line}}, line.size()};
  }
};

class JsonContainer : public TextContainer {
 public:
  using TextContainer::TextContainer;

 protected:
  /// False at the end of the input.
  bool skip_space() {
    for (;;) {
      skip_prefix(input_, kByteOrderMark);
      const std::string_view ahead = input_.peek();
      if (ahead.empty()) return false;
      record_line_ = line_;
      if (kJsonSpace.find(ahead.front()) == kNowhere) return true;
      line_ += ahead.front() == '\n';
      input_.skip(1);
    }
  }

  /// A malformed record ends at its line's end if possible, so that it does not swallow the valid ones after it.
  Record read_object(bool spans_lines) {
    JsonNesting nesting;
    const bool bracketed = starts_with(input_, "{") || starts_with(input_, "[");
    const std::string_view text = read_record([&](std::string_view piece) {
      for (size_t i = 0; i < piece.size(); ++i) {
        if (piece[i] == '\n' && (!spans_lines || !bracketed || nesting.in_string())) return i;
        nesting.advance(piece[i]);
        if (bracketed && nesting.outermost()) return i + 1;
      }
      return kNowhere;
    });
    if (!bracketed) throw InputError("expected a JSON object, found {}", first_characters(text));
    return Record::from_json(JsonView::checked(text));
  }
};

class JsonLines final : public JsonContainer {
 public:
  using JsonContainer::JsonContainer;

  std::optional<Record> next() override {
    if (!skip_space()) return std::nullopt;
    const bool indented = starts_with(input_, "{\n") || starts_with(input_, "{\r");  // As jq prints objects.
    return read_object(indented);
  }
};

class JsonArray final : public JsonContainer {
 public:
  using JsonContainer::JsonContainer;

  /// Names the row as well as the line, because a whole array is often one line.
  std::string origin() const override { return std::format("{} (row {})", JsonContainer::origin(), rows_); }

  std::optional<Record> next() override {
    if (closed_) return std::nullopt;
    const bool first = ++rows_ == 1;
    if (first) take("[");
    if (take("]")) {
      closed_ = true;
      if (skip_space()) throw InputError("there is more after the array's closing bracket");
      return std::nullopt;
    }
    const bool separated = first || take(",");
    if (!skip_space()) throw InputError("the file ends before the array's closing bracket");
    if (!separated) throw InputError("expected a comma or the array's closing bracket");
    return read_object(true);
  }

 private:
  bool take(std::string_view punctuation) { return skip_space() && skip_prefix(input_, punctuation); }

  uint64_t rows_ = 0;
  bool closed_ = false;
};

struct UnreadFormat {
  std::string_view name;
  std::string_view extension;
  std::string_view magic;
};

constexpr auto kUnreadFormats = std::to_array<UnreadFormat>({
    {"Arrow", ".arrow"},
    {"Excel", ".xlsx"},
    {"gzip", ".gz", "\x1F\x8B"},
    {"Zstandard", ".zst", "\x28\xB5\x2F\xFD"},
    {"zip", ".zip", "PK\x03\x04"},
});

void refuse_unread_formats(InputStream& input, std::string_view extension) {
  for (const UnreadFormat& format : kUnreadFormats) {
    if (extension == format.extension || (!format.magic.empty() && starts_with(input, format.magic))) {
      throw InputError("{}: {} files are not supported: give JSON, CSV, TSV, Parquet or plain text", input.name(),
                       format.name);
    }
  }
  if (starts_with(input, "\xFF\xFE") || starts_with(input, "\xFE\xFF")) {
    throw InputError("{} line 1: the text is UTF-16: save the file as UTF-8", input.name());
  }
}

/// The first character from `offset` on that is not a space, or NUL. Leaves `offset` after it.
char peek_visible(InputStream& input, size_t& offset) {
  for (; offset < input.peek(offset + 1).size(); ++offset) {
    if (kJsonSpace.find(input.peek()[offset]) == kNowhere) return input.peek()[offset++];
  }
  return '\0';
}

/// Looks at two characters, because prose may open with a bracket too, as in "[INST]".
bool looks_like_json(InputStream& input) {
  size_t offset = 0;
  const char first = peek_visible(input, offset);
  if (first != '{' && first != '[') return false;
  return std::string_view(first == '{' ? "\"'}" : "{\"]").find(peek_visible(input, offset)) != kNowhere;
}

bool starts_with_header(InputStream& input, std::span<const std::string> columns) {
  if (columns.empty()) return false;
  std::string cell;
  for (size_t offset = 0;; ++offset) {
    const char next = offset < input.peek(offset + 1).size() ? input.peek()[offset] : '\n';
    if (std::string_view(",;\t|\r\n").find(next) == kNowhere) {
      if (next != '"') cell += next;
    } else if (std::ranges::count(columns, folded(std::exchange(cell, {})), folded) > 0) {
      return true;
    } else if (next == '\r' || next == '\n') {
      return false;
    }
  }
}

bool is_json_extension(std::string_view extension) {
  return extension == ".json" || extension == ".jsonl" || extension == ".ndjson";
}

}  // namespace

void Container::check_size(uint64_t record_bytes) const {
  if (record_bytes <= max_record_bytes) return;
  if (record_bytes > kMaxRecordBytes)
    throw InputError("the record is over the limit of {}", format_size(kMaxRecordBytes));
  // Messages get longer keys than ShareGPT's, and both sides of a pair hold the prompt.
  const uint64_t text = record_bytes + record_bytes / 2;
  throw RecordsSkipped(row_reading_bytes(record_bytes), {2 * text, text, text});
}

std::string TextContainer::origin() const { return std::format("{} line {}", input_.name(), record_line_); }

std::string_view TextContainer::read_record(FunctionRef<size_t(std::string_view)> find_end) {
  record_line_ = line_;
  record_.clear();
  uint64_t size = 0;
  for (size_t end = kNowhere; end == kNowhere && !input_.peek().empty();) {
    end = find_end(input_.peek());
    const std::string_view piece = input_.peek().substr(0, end);
    size += piece.size();
    if (size > kMaxRecordBytes) break;
    if (size <= max_record_bytes) record_ += piece;
    line_ += std::ranges::count(piece, '\n');
    input_.skip(piece.size());
  }
  has_line_ending_ = true;
  check_size(size);
  check_encoding(record_);
  return record_;
}

bool TextContainer::start_line() {
  // The line ending is consumed only now, because telling CR from CRLF means waiting for the next byte.
  if (std::exchange(has_line_ending_, false)) {
    skip_prefix(input_, "\r");
    skip_prefix(input_, "\n");
    ++line_;
  }
  skip_prefix(input_, kByteOrderMark);  // Files joined by `cat` have several.
  return !input_.peek().empty();
}

bool has_rows_extension(const std::string& name) {
  const std::string extension = folded(Path(name).extension().string());
  return is_json_extension(extension) || extension == ".csv" || extension == ".tsv" || extension == ".parquet" ||
         extension == ".txt" || std::ranges::count(kUnreadFormats, extension, &UnreadFormat::extension) > 0;
}

std::unique_ptr<Container> open_container(const std::string& path, std::span<const std::string> wanted) {
  InputStream input(path);
  const std::string extension = folded(Path(path).extension().string());
  refuse_unread_formats(input, extension);
  if (extension == ".parquet" || starts_with(input, "PAR1\x15")) return open_parquet(path);
  skip_prefix(input, kByteOrderMark);

  if (extension == ".csv" || extension == ".tsv") return open_table(std::move(input), extension == ".csv" ? ',' : '\t');
  if (extension == ".txt" || !(is_json_extension(extension) || looks_like_json(input))) {
    if (extension != ".txt" && starts_with_header(input, wanted)) return open_table(std::move(input), ',');
    return std::make_unique<PlainLines>(std::move(input));
  }
  // People save both JSON arrays and JSON Lines under either extension.
  size_t offset = 0;
  if (peek_visible(input, offset) == '[') return std::make_unique<JsonArray>(std::move(input));
  return std::make_unique<JsonLines>(std::move(input));
}

}  // namespace pintpot
