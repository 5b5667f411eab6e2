#include "convert/ollama/decision_table.h"

#include <algorithm>
#include <array>
#include <format>

#include "convert/ollama/go_syntax.h"

namespace pintpot::ollama {

std::string as_code(std::span<const Piece> pieces) {
  std::string code;
  std::string text;
  for (const Piece& piece : pieces) {
    if (!piece.is_code) {
      text += piece.text;
      continue;
    }
    code += go_literal(text) + piece.text;
    text.clear();
  }
  return code + go_literal(text);
}

struct DecisionTable::Example {
  uint32_t conditions;
  std::span<const uint32_t> output;

  /// Removes the common prefix and suffix of all outputs, and returns those two.
  static std::array<std::span<const uint32_t>, 2> factor(std::vector<Example>& examples) {
    std::span<const uint32_t> head = examples.front().output;
    for (const Example& example : examples) head = {head.begin(), std::ranges::mismatch(head, example.output).in1};
    for (Example& example : examples) example.output = example.output.subspan(head.size());
    std::span<const uint32_t> tail = examples.front().output;
    for (const Example& example : examples) {
      tail = {std::mismatch(tail.rbegin(), tail.rend(), example.output.rbegin(), example.output.rend()).first.base(),
              tail.end()};
    }
    for (Example& example : examples) example.output = example.output.first(example.output.size() - tail.size());
    return {head, tail};
  }

  /// Splits examples into those for which the condition fails and those for which it holds.
  static std::array<std::vector<Example>, 2> split(const std::vector<Example>& examples, size_t condition) {
    std::array<std::vector<Example>, 2> sides;
    for (const Example& example : examples) sides[example.conditions >> condition & 1].push_back(example);
    return sides;
  }
};

void DecisionTable::count(size_t bytes) {
  bytes_ += bytes;
  if (bytes_ > kMaxBytes) throw Untranslatable();
}

uint32_t DecisionTable::index_of(const Piece& piece) {
  const size_t index = std::ranges::find(pieces_, piece) - pieces_.begin();
  if (index == pieces_.size()) {
    count(3 * sizeof(Piece) + piece.text.size());
    pieces_.push_back(piece);
  }
  return index;
}

void DecisionTable::add(std::span<const Condition> conditions, std::span<const Piece> output) {
  uint32_t bits = 0;
  conditions_.clear();
  for (const auto& [code, holds] : conditions) {
    bits |= uint32_t{holds} << conditions_.size();
    conditions_.push_back(code);
  }
  Output indices;
  indices.reserve(output.size());
  for (const Piece& piece : output) indices.push_back(index_of(piece));
  const size_t index = std::ranges::find(outputs_, indices) - outputs_.begin();
  if (index == outputs_.size()) {
    count(3 * sizeof(Output) + sizeof(uint32_t) * indices.capacity());
    outputs_.push_back(std::move(indices));
  }
  if (examples_.try_emplace(bits, index).first->second != index) throw Untranslatable();
}

std::string DecisionTable::code() const {
  std::vector<Example> examples;
  examples.reserve(examples_.size());
  for (const auto& [conditions, index] : examples_) examples.push_back({conditions, outputs_[index]});
  return examples.empty() ? "" : code_of(std::move(examples));
}

std::string DecisionTable::code_of(std::span<const uint32_t> output) const {
  std::vector<Piece> pieces;
  pieces.reserve(output.size());
  for (const uint32_t index : output) pieces.push_back(pieces_[index]);
  return as_code(pieces);
}

/// Estimates the length of the code, as if one test were enough for each distinct output.
size_t DecisionTable::cost_of(std::vector<Example> examples) const {
  constexpr size_t kTestBytes = 40;
  const auto bytes_of = [&](std::span<const uint32_t> output) {
    size_t bytes = 0;
    for (const uint32_t index : output) bytes += std::min(pieces_[index].text.size(), kTestBytes);
    return bytes;
  };
  const auto [head, tail] = Example::factor(examples);
  std::ranges::sort(examples, std::ranges::lexicographical_compare, &Example::output);
  const auto repeats = std::ranges::unique(examples, std::ranges::equal, &Example::output);
  examples.erase(repeats.begin(), repeats.end());
  size_t cost = bytes_of(head) + bytes_of(tail);
  for (const Example& example : examples) cost += kTestBytes + bytes_of(example.output);
  return cost;
}

std::string DecisionTable::code_of(std::vector<Example> examples) const {
  const auto [head, tail] = Example::factor(examples);
  if (std::ranges::all_of(examples, [](const Example& example) { return example.output.empty(); })) {
    return code_of(head);
  }
  std::pair<size_t, size_t> best = {SIZE_MAX, 0};
  for (size_t condition = 0; condition < conditions_.size(); ++condition) {
    const auto [fails, holds] = Example::split(examples, condition);
    if (!fails.empty() && !holds.empty()) best = std::min(best, {cost_of(fails) + cost_of(holds), condition});
  }
  const auto [fails, holds] = Example::split(examples, best.second);
  const std::string otherwise = code_of(fails);
  std::string code = std::format("{}{{{{ if {} }}}}{}{}{}{{{{ end }}}}{}", code_of(head), conditions_[best.second],
                                 code_of(holds), otherwise.empty() ? "" : "{{ else }}", otherwise, code_of(tail));
  if (code.size() > kMaxBytes) throw Untranslatable();
  return code;
}

}  // namespace pintpot::ollama
