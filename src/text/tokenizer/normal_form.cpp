#include "text/tokenizer/normal_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {
namespace {

// Characters added since Unicode 9 that normalization would change, move or join.
// clang-format off
constexpr std::array kNewer = std::to_array<CodeRange>({
    {0x7FD, 0x7FD}, {0x897, 0x89F}, {0x8CA, 0x8D3}, {0x9FE, 0x9FE}, {0xC3C, 0xC3C}, {0xD3B, 0xD3C}, {0xEBA, 0xEBA},
    {0x1715, 0x1715}, {0x1ABF, 0x1AFF}, {0x1DF6, 0x1DFA}, {0x32FF, 0x32FF}, {0xA7F1, 0xA7F4}, {0xA82C, 0xA82C},
    {0xAB69, 0xAB69}, {0x105C0, 0x105FF}, {0x10780, 0x107BF}, {0x10D00, 0x10D8F}, {0x10E80, 0x10FFF},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11800, 0x1184F},
    {0x11900, 0x11AAF}, {0x11D00, 0x11F5F}, {0x16100, 0x1613F}, {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1},
    {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E7FF}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}});
// clang-format on

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// Decomposed characters that what follows may still reorder or join. utf8proc_map would sort them in quadratic time.
class Cluster {
 public:
  explicit Cluster(NormalForm form) {
    int options = UTF8PROC_STABLE;
    options |= form == NormalForm::kNfc || form == NormalForm::kNfkc ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE;
    if (form == NormalForm::kNfkc || form == NormalForm::kNfkd) options |= UTF8PROC_COMPAT;
    options_ = static_cast<utf8proc_option_t>(options);
  }

  size_t size() const { return codes_.size(); }

  void add(char32_t code) {
    std::array<utf8proc_int32_t, 18> parts;  // Unicode's longest decomposition
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options_, nullptr);
    codes_.insert(codes_.end(), parts.begin(), parts.begin() + count);
  }

  void move_to(std::string& result) {
    if (codes_.empty()) return;
    for (auto marks = codes_.begin(); marks != codes_.end();) {
      marks = std::find_if(marks, codes_.end(), combining_class);
      const auto end = std::find_if_not(marks, codes_.end(), combining_class);
      if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
      marks = end;
    }
    codes_.resize(utf8proc_normalize_utf32(codes_.data(), codes_.size(), options_));
    for (const char32_t code : codes_) append_character(code, result);
    codes_.clear();
  }

 private:
  utf8proc_option_t options_;
  std::vector<utf8proc_int32_t> codes_;
};

}  // namespace

void append_normal_form(NormalForm form, std::string_view text, size_t limit, std::string& result) {
  const auto is_ascii_at = [&](size_t offset) { return offset == text.size() || (text[offset] & 0x80) == 0; };
  Cluster cluster(form);
  for (size_t offset = 0; offset < text.size() && result.size() + cluster.size() <= limit;) {
    const auto [code, size] = character_at(text, offset);
    // ASCII joins nothing before it.
    const bool stands_alone = code < 0x80 ? is_ascii_at(offset + 1) : is_within(kNewer, code);
    if (code < 0x80 || stands_alone) cluster.move_to(result);
    if (stands_alone) {
      result += text.substr(offset, size);
    } else {
      cluster.add(code);
    }
    offset += size;
  }
  cluster.move_to(result);
}

}  // namespace pintpot::tokenizing
