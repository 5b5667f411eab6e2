#pragma once

#include <compare>
#include <cstddef>
#include <map>
#include <string_view>

namespace pintpot {

/// A row space: what the rows of a value stand for. A pass skips the nodes of a row space in which it has no rows.
/// A family may name one of its own, such as `constexpr Rows kPatches{"patches"}`. A pass then has as many of those
/// rows as the inputs that it gives in that space.
struct Rows {
  std::string_view name;
  /// For a feature map: how often the image's height and width have been halved.
  size_t halvings = 0;

  /// The decoder's tokens; those of them whose result is wanted; the encoder's tokens; and a single row.
  static const Rows kAll, kOutputs, kSource, kOne;
  static constexpr Rows pixels(size_t halvings) { return {"pixels", halvings}; }

  bool operator==(const Rows&) const = default;
  auto operator<=>(const Rows&) const = default;
};

inline constexpr Rows Rows::kAll{"tokens"};
inline constexpr Rows Rows::kOutputs{"output tokens"};
inline constexpr Rows Rows::kSource{"source tokens"};
inline constexpr Rows Rows::kOne{"one"};

/// The rows that a pass has in each row space.
struct RowCounts {
  size_t all;
  size_t outputs;
  size_t source;
  std::map<Rows, size_t> others = {};

  size_t of(const Rows& rows) const {
    if (rows == Rows::kAll) return all;
    if (rows == Rows::kOutputs) return outputs;
    if (rows == Rows::kSource) return source;
    if (rows == Rows::kOne) return 1;
    const auto found = others.find(rows);
    return found == others.end() ? 0 : found->second;
  }
};

}  // namespace pintpot
