#pragma once

#include <string>
#include <string_view>

namespace pintpot::tokenizing {

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };

/// Appends `text` in that form, by the tables of Unicode 9 as in tokenizers. Stops early once `result` exceeds `limit`.
void append_normal_form(NormalForm form, std::string_view text, size_t limit, std::string& result);

}  // namespace pintpot::tokenizing
