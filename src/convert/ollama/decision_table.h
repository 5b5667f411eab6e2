#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace pintpot::ollama {

/// Thrown where a chat template does something that its translation cannot.
struct Untranslatable {};

/// Text to print, or Go code.
struct Piece {
  std::string text;
  bool is_code = false;
  bool uses_message = false;

  auto operator<=>(const Piece&) const = default;
};

std::string as_code(std::span<const Piece> pieces);

/// What to print for each combination of some conditions, gathered from examples and written as nested `if`s.
class DecisionTable {
 public:
  /// A bound on the memory of a table and its code.
  static constexpr size_t kMaxBytes = 512 << 10;

  struct Condition {
    /// An expression in Go. The table borrows it.
    std::string_view code;
    bool holds;
  };

  /// Every call must name the same conditions, at most 32, with the likeliest causes first. Throws Untranslatable if
  /// an earlier example had the same conditions and another output.
  void add(std::span<const Condition> conditions, std::span<const Piece> output);

  std::string code() const;

 private:
  /// Indices into pieces_.
  using Output = std::vector<uint32_t>;
  struct Example;

  uint32_t index_of(const Piece& piece);
  void count(size_t bytes);
  std::string code_of(std::span<const uint32_t> output) const;
  std::string code_of(std::vector<Example> examples) const;
  size_t cost_of(std::vector<Example> examples) const;

  std::vector<std::string_view> conditions_;
  std::vector<Piece> pieces_;
  std::vector<Output> outputs_;
  /// Maps the conditions that hold, as bits, to an index into outputs_.
  std::map<uint32_t, size_t> examples_;
  size_t bytes_ = 0;
};

}  // namespace pintpot::ollama
