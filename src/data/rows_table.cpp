// CSV and TSV, as RFC 4180 describes them and as spreadsheets save them.
#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "data/rows_containers.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using Cells = std::vector<std::string>;

/// A table of one column has no delimiter, and a spreadsheet quotes only the one that it would have used.
constexpr char kNoDelimiter = '\0';

bool is_blank(const std::string& cell) { return cell.find_first_not_of(" \t") == kNowhere; }
size_t filled_cells(const Cells& cells) { return cells.size() - std::ranges::count_if(cells, is_blank); }

/// Finds the line break that ends a record, a piece of the input at a time.
class RecordEnd {
 public:
  explicit RecordEnd(char delimiter) : delimiter_(delimiter) {}

  size_t operator()(std::string_view piece) {
    for (size_t i = 0; i < piece.size(); ++i) {
      const char c = piece[i];
      if (is_quoted_) {
        is_quoted_ = c != '"';
        may_open_ = !is_quoted_;  // A doubled quote opens the cell again.
      } else if (c == '\n' || c == '\r') {
        return i;
      } else {
        is_quoted_ = c == '"' && may_open_;
        may_open_ = c == delimiter_ || (c == ' ' && may_open_);
      }
    }
    return kNowhere;
  }

 private:
  char delimiter_;
  bool is_quoted_ = false;
  bool may_open_ = true;
};

/// Takes a quoted cell off the start of `text`. Nothing if its quotes do not enclose it.
std::optional<std::string> take_quoted(std::string_view& text, char delimiter) {
  std::string cell;
  for (size_t i = text.find('"') + 1; i < text.size(); ++i) {
    if (text.substr(i, 2) == "\r\n") continue;
    const bool is_quote = text[i] == '"';
    if (is_quote) ++i;
    if (!is_quote || text.substr(i, 1) == "\"") {
      cell += text[i];
      continue;
    }
    i = std::min(text.find_first_not_of(' ', i), text.size());
    if (i < text.size() && text[i] != delimiter) break;
    text.remove_prefix(i);
    return cell;
  }
  return std::nullopt;
}

/// Nothing if a cell's quotes are wrong.
std::optional<Cells> split_cells(std::string_view text, char delimiter, bool is_spaced = false) {
  for (Cells cells; cells.size() <= Record::kMaxColumns; text.remove_prefix(1)) {
    if (is_spaced && !cells.empty() && text.starts_with(' ')) text.remove_prefix(1);
    const size_t visible = text.find_first_not_of(' ');
    const bool opens_quote = visible != kNowhere && text[visible] == '"';
    std::optional<std::string> cell = opens_quote ? take_quoted(text, delimiter) : std::nullopt;
    if (!cell) {
      cell = text.substr(0, text.find(delimiter));
      // Programs that write tabs often quote nothing, so there a cell may start with a quotation.
      if (opens_quote && (delimiter != '\t' || cell->find_first_of("\r\n") != kNowhere)) return std::nullopt;
      text.remove_prefix(cell->size());
    }
    cells.push_back(std::move(*cell));
    if (text.empty()) return cells;
  }
  throw InputError("there are over {} columns", Record::kMaxColumns);
}

bool is_word(const std::string& cell) { return cell.find_first_not_of("0123456789.,'+-%$() \t") != kNowhere; }
bool is_number(const std::string& cell) { return !is_word(cell) && cell.find_first_of("0123456789") != kNowhere; }

/// Detects a row of units: blank above the next row's text, and words above its numbers.
bool looks_like_units(const Cells& cells, const Cells& next) {
  bool lacks_text = false, has_unit = false;
  for (size_t i = 0; i < std::min(cells.size(), next.size()); ++i) {
    if (is_number(next[i]) && !is_number(cells[i])) {
      has_unit |= !is_blank(cells[i]);
    } else if (is_blank(cells[i]) || cells[i] == "-") {
      lacks_text |= is_word(next[i]);
    } else {
      return false;
    }
  }
  return lacks_text && has_unit;
}

/// Detects a row of totals: one word such as "Total", and otherwise numbers or blanks.
bool looks_like_totals(const Cells& cells) {
  constexpr auto kLabels = std::to_array<std::string_view>({"total", "totals", "grand total", "subtotal", "sum"});
  if (cells.size() < 2 || std::ranges::count_if(cells, is_word) != 1) return false;
  const std::string& word = *std::ranges::find_if(cells, is_word);
  return std::ranges::count(kLabels, ascii_lower(word.substr(0, word.find_last_not_of(": ") + 1))) > 0;
}

class Table final : public TextContainer {
 public:
  Table(InputStream input, char usual_delimiter) : TextContainer(std::move(input)), delimiter_(usual_delimiter) {}

  std::optional<Record> next() override {
    const bool is_first = header_.empty();
    if (is_first) read_header();
    do {
      if (!read_cells()) return std::nullopt;
    } while (cells_ == header_);  // Files joined by `cat` repeat it.
    if (is_first && looks_like_units(cells_, cells_ahead())) {
      throw InputError("the first row looks like the columns' units: delete it, or if it is data, move it down");
    }
    if (looks_like_totals(cells_) && is_at_last_row()) {
      throw InputError("the last row looks like a spreadsheet's totals: delete it, or if it is data, move it up");
    }

    const auto named = std::ranges::find_if_not(header_.rbegin(), header_.rend(), is_blank).base() - header_.begin();
    const bool overflows =
        cells_.size() > header_.size() && !std::all_of(cells_.begin() + header_.size(), cells_.end(), is_blank);
    if (overflows || std::cmp_less(cells_.size(), named)) {
      throw InputError("there {} {} cell{}, but the header names {}: {}put quotes around a cell that holds {}",
                       cells_.size() == 1 ? "is" : "are", cells_.size(), cells_.size() == 1 ? "" : "s", named,
                       is_first ? "delete any title above the header, or " : "",
                       overflows ? "the delimiter" : "a line break");
    }
    Record record{.bytes = record_bytes_};
    for (ptrdiff_t i = 0; i < named; ++i) {
      if (!is_blank(header_[i])) record.columns.push_back({header_[i], cells_[i]});
    }
    return record;
  }

 private:
  std::string_view read_line(char delimiter) {
    RecordEnd find_end(delimiter);
    return read_record([&](std::string_view piece) { return find_end(piece); });
  }

  bool is_at_last_row() {
    return input_.peek(InputStream::kBufferBytes).find_first_not_of(std::string("\r\n \t") + delimiter_) == kNowhere;
  }

  /// The next row's cells, as far as the buffer holds them.
  Cells cells_ahead() {
    std::string_view ahead = input_.peek(InputStream::kBufferBytes);
    ahead.remove_prefix(std::min(ahead.find_first_not_of("\r\n"), ahead.size()));
    return split_cells(ahead.substr(0, RecordEnd(delimiter_)(ahead)), delimiter_, is_spaced_).value_or(Cells());
  }

  /// Reads the next non-empty row. Returns false at the end of the input.
  bool read_cells() {
    do {
      if (!start_line()) return false;
      const std::string_view text = read_line(delimiter_);
      std::optional<Cells> cells = split_cells(text, delimiter_, is_spaced_);
      if (!cells) throw InputError("a quoted cell is not closed, or holds a quote that is not doubled");
      cells_ = std::move(*cells);
      record_bytes_ = text.size();
    } while (filled_cells(cells_) == 0);
    return true;
  }

  /// The header is the first line, or the first with several cells if only titles lie above that.
  void read_header() {
    if (input_.peek(5).starts_with("sep=") && input_.peek(5).size() > 4) {  // Excel's hint.
      delimiter_ = input_.peek()[4];
      read_line(kNoDelimiter);
    }
    for (size_t titles = find_header(); titles > 0 && start_line(); --titles) read_line(kNoDelimiter);
    if (!read_cells()) return;
    header_ = cells_;
    is_spaced_ =
        std::all_of(header_.begin() + 1, header_.end(), [](const auto& name) { return name.starts_with(' '); });
  }

  /// Sets the delimiter, and returns the lines above the header.
  size_t find_header() {
    constexpr size_t kMostTitles = 8;
    start_line();
    std::string_view ahead = input_.peek(InputStream::kBufferBytes);
    const char usual = std::exchange(delimiter_, kNoDelimiter);
    for (size_t titles = 0; titles <= kMostTitles && !ahead.empty(); ++titles) {
      const std::string_view line = ahead.substr(0, ahead.find_first_of("\r\n"));
      size_t most = 1;
      for (const char delimiter : {usual, '\t', ';', ',', '|'}) {
        const size_t filled = filled_cells(split_cells(line, delimiter).value_or(Cells()));
        if (filled > most) std::tie(most, delimiter_) = std::pair(filled, delimiter);
      }
      if (most > 1) return titles;
      // One word alone is the name of the only column.
      if (!line.empty() && line.find_first_of(" \t;,") == kNowhere) break;
      ahead.remove_prefix(std::min(ahead.size(), line.size() + (ahead.substr(line.size(), 2) == "\r\n" ? 2 : 1)));
    }
    ahead = input_.peek();
    const std::string_view first = ahead.substr(0, ahead.find_first_of("\r\n"));
    if (const size_t padding = first.find_first_of("\t;,"); padding != kNowhere) delimiter_ = first[padding];
    return 0;
  }

  char delimiter_;
  /// Whether the header has a space after each delimiter, as a table that was typed may.
  bool is_spaced_ = false;
  Cells header_;
  Cells cells_;
  uint64_t record_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Container> open_table(InputStream input, char usual_delimiter) {
  return std::make_unique<Table>(std::move(input), usual_delimiter);
}

}  // namespace pintpot
