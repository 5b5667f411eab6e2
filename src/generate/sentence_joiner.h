#pragma once

#include <deque>

#include "pintpot/model.h"

namespace pintpot {

/// The white space around the answer to one prompt, which is a row's text or one sentence of it.
struct Piece {
  std::string before;
  /// Set on a row's last piece.
  std::optional<std::string> after;
};

/// Puts the answers to a row's sentences back together as one answer, with the row's own line breaks.
class SentenceJoiner final : public GenerationListener {
 public:
  /// Each piece gets `answers` consecutive answers. The nth answers of a row's pieces make up the row's nth answer.
  SentenceJoiner(GenerationListener& listener, size_t answers) : listener_(listener), joined_(answers) {}

  /// Call it for each piece, in the order in which the answers will come.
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
  size_t published_ = 0;
};

}  // namespace pintpot
