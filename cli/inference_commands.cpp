#include <unistd.h>

#include "command.h"
#include "ctrl_c.h"
#include "line_reader.h"
#include "os/mpi/launcher.h"
#include "pintpot/interruption.h"
#include "pintpot/report.h"
#include "pintpot/session.h"
#include "piped_text.h"
#include "setup/ranks/joining.h"
#include "util/strings.h"

namespace pintpot::cli {
namespace {

class OneRow final : public RowSource {
 public:
  explicit OneRow(Row row) : row_(std::move(row)) {}
  std::optional<Row> next() override { return std::exchange(row_, std::nullopt); }

 private:
  std::optional<Row> row_;
};

/// A command that reads rows, from --input or from its one argument.
class RowCommand : public Command {
 protected:
  RowCommand(CLI::App& program, Console& console, const std::string& name, const std::string& description,
             std::string argument_name)
      : Command(program, console, name, description), argument_name_(std::move(argument_name)) {
    CLI::Option* input = bind_text("--input", input_, kRowsHelp);
    bind_text(argument_name_, argument_, "One row's text")->excludes(input);
    for (CLI::Option* option : bind(format_, "ROWS")) option->needs(input);
    bind(inference_, "INPUT");
  }

  bool has_rows() const { return input_ || argument_; }

  /// Puts any text that is piped in before the argument, with a space between them as Ollama has.
  void join_piped_text() {
    if (input_ || argument_ == "-") return;
    Ranks& ranks = ranks_for(resources_);
    // A launcher passes even a terminal on as a pipe, which then never ends.
    const bool may_stay_silent = argument_ && was_launched();
    const std::string text = ranks.from_first(ranks.is_first() ? read_piped_text(console_, may_stay_silent) : "");
    if (without_space(text).empty()) return;
    if (argument_) {
      console_.note(
          std::format("the {} bytes on stdin come before {}; --no-stdin leaves them out", text.size(), argument_name_));
    }
    argument_ = argument_ ? text + ' ' + *argument_ : text;
  }

  /// The argument becomes the row's `field`.
  std::unique_ptr<RowSource> open(std::optional<std::string> Row::* field) const {
    if (input_) return rows_named(*input_, format_);
    if (!argument_) throw InputError("give {}, or rows with --input FILE (- for stdin)", argument_name_);
    if (argument_ == "-") throw InputError("to read rows from stdin, use --input -");
    Row row{.origin = argument_name_, .source_bytes = argument_->size()};
    row.*field = argument_;
    return std::make_unique<OneRow>(std::move(row));
  }

  InferenceOptions inference_;

 private:
  std::string argument_name_;
  std::optional<std::string> argument_;
  std::optional<std::string> input_;
  RowFormat format_;
};

class AnswerPrinter final : public GenerationListener {
 public:
  AnswerPrinter(Console& console, bool json) : console_(console), json_(json) {}

  void on_text(std::string_view piece) override {
    if (!json_) console_.print(piece);
  }

  void on_answer(const Generation& answer) override {
    console_.print(json_ ? answer_as_json(answer) : answer.text ? "\n" : tokens_as_text(answer.token_ids));
  }

 private:
  Console& console_;
  bool json_;
};

class Run final : public RowCommand {
 public:
  Run(CLI::App& program, Console& console)
      : RowCommand(program, console, "run", "Answer a prompt, or each row of a file", "PROMPT") {
    app_.add_flag("--no-stdin", no_stdin_, "Do not read text that is piped in, which otherwise joins PROMPT");
    bind(generation_, "GENERATION");
  }

  bool can_share_its_rows() const override { return true; }

  void run() override {
    const bool plans_for_any_prompt = plan_ && !has_rows();
    if (!no_stdin_ && !plans_for_any_prompt) join_piped_text();
    const auto rows = plans_for_any_prompt ? nullptr : open(inference_.raw ? &Row::text : &Row::prompt);
    Model model(model_, console_);
    AnswerPrinter printer(console_, json_);
    carry_out(*model.generate(rows.get(), generation_, inference_, resources_, printer));
  }

 private:
  GenerationOptions generation_;
  bool no_stdin_ = false;
};

class Chat final : public Command {
 public:
  Chat(CLI::App& program, Console& console)
      : Command(program, console, "chat", "Talk with a model, a line a turn; Ctrl-D or /exit ends") {
    bind(inference_, "INPUT");
    bind(generation_, "GENERATION");
  }

  void run() override {
    LineReader lines;
    Model model(model_, console_);
    AnswerPrinter printer(console_, json_);
    const bool is_typed = is_terminal(STDIN_FILENO);
    std::optional<CtrlC> while_answering;
    const auto next_message = [&, greets = is_typed]() mutable {
      if (std::exchange(greets, false)) console_.tell("Each line is a message. Ctrl-C stops an answer; Ctrl-D ends.");
      while_answering.reset();
      auto message = read_message(lines);
      if (message && is_typed && !json_) while_answering.emplace();
      return message;
    };
    const Interruptible stoppable([&] {
      if (!while_answering || !CtrlC::was_pressed()) return;
      console_.print("\n");
      throw AnswerStopped();
    });
    const auto job = model.chat(next_message, generation_, inference_, resources_, printer);
    carry_out(*job);
  }

 private:
  static std::optional<std::string> read_message(LineReader& lines) {
    while (std::optional<std::string> line = lines.read_line("> ")) {
      if (line->starts_with("\xEF\xBB\xBF")) line->erase(0, 3);
      if (line->ends_with('\r')) line->pop_back();
      if (line == "/exit") break;
      if (!line->empty()) return line;
    }
    return std::nullopt;
  }

  InferenceOptions inference_;
  GenerationOptions generation_;
};

class Score final : public RowCommand {
 public:
  Score(CLI::App& program, Console& console)
      : RowCommand(program, console, "score", "Give the log-probability of each token, or a reward", "TEXT") {
    bind_text("--against", against_, "Another model: add the KL divergence from it, and the top-1 agreement");
  }

  bool can_share_its_rows() const override { return true; }

  void run() override {
    const auto rows = open(&Row::text);
    Model model(model_, console_);
    if (against_) return compare(model, *rows);
    const auto print = [&](const std::vector<float>& logprobs) {
      console_.print(json_ ? scores_as_json(logprobs) : scores_as_text(logprobs));
    };
    const auto print_reward = [&](float score) {
      console_.print(json_ ? reward_as_json(score) : reward_as_text(score));
    };
    carry_out(*model.score(*rows, inference_, resources_, print, print_reward));
  }

 private:
  void compare(Model& model, RowSource& rows) {
    Model other({.model = *against_}, console_);
    const auto print = [&](const std::vector<float>& logprobs, std::optional<Divergence> divergence) {
      console_.print(json_ ? comparison_as_json(logprobs, divergence) : comparison_as_text(logprobs, divergence));
    };
    carry_out(*model.score_against(other, rows, inference_, resources_, print));
  }

  std::optional<std::string> against_;
};

class Tokenize final : public RowCommand {
 public:
  Tokenize(CLI::App& program, Console& console)
      : RowCommand(program, console, "tokenize", "Turn text into token ids", "TEXT") {}

  void run() override {
    const auto rows = open(&Row::text);
    Model model(model_, console_);
    carry_out(*model.tokenize(*rows, inference_, resources_,
                              [&](const std::vector<int32_t>& token_ids, const std::string& text) {
                                console_.print(json_ ? tokens_as_json(token_ids, text) : tokens_as_text(token_ids));
                              }));
  }
};

}  // namespace

void add_inference_commands(CLI::App& program, Console& console, Commands& commands) {
  commands.push_back(std::make_unique<Run>(program, console));
  commands.push_back(std::make_unique<Chat>(program, console));
  commands.push_back(std::make_unique<Score>(program, console));
  commands.push_back(std::make_unique<Tokenize>(program, console));
}

}  // namespace pintpot::cli
