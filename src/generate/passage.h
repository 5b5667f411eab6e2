#pragma once

#include <deque>

#include "pintpot/model.h"

namespace pintpot {

/// A row's text, or one sentence of it, with the white space that goes round its answer.
struct Piece {
  std::string before;
  /// Set on a row's last piece.
  std::optional<std::string> after;
};

/// Puts the answers to a row's sentences back together as one answer, with the row's own line breaks.
class PassageJoiner final : public GenerationListener {
 public:
  /// Each piece gets `answers` answers in a row, and the nth of each make up the row's nth.
  PassageJoiner(GenerationListener& listener, size_t answers) : listener_(listener), joined_(answers) {}

  /// In the order in which their answers will come.
  void expect(Piece piece) { pieces_.push_back(std::move(piece)); }

  void on_text(std::string_view text) override;
  void on_answer(const Generation& answer) override;

 private:
  void add_text(std::string_view text);
  void open_piece();

  GenerationListener& listener_;
  std::deque<Piece> pieces_;
  std::vector<Generation> joined_;
  size_t index_ = 0;
  bool is_open_ = false;
  /// How much of the current answer's text the listener has had.
  size_t told_ = 0;
};

}  // namespace pintpot
