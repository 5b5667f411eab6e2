#include "command.h"
#include "pintpot/interruption.h"
#include "pintpot/processes.h"
#include "pintpot/report.h"
#include "pintpot/session.h"
#include "stdin.h"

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
             std::string_view argument_name)
      : Command(program, console, name, description), argument_(this, argument_name, "The text of one row") {
    bind_own("ROWS");
    flag_of(argument_)->excludes(flag_of(input_));
    bind(format_, "ROWS");
    for (const AnyOption* option : format_.options()) flag_of(*option)->needs(flag_of(input_));
  }

  bool has_rows() const { return input_ || argument_; }

  /// Puts any text that is piped in before the argument, with a space between them as Ollama has.
  void join_piped_text() {
    if (input_ || argument_ == "-") return;
    // A launcher turns even a terminal into a pipe, which then never ends.
    const bool may_stay_silent = argument_ && was_launched();
    const std::string text = from_first_rank(resources_, [&] { return read_piped_text(console_, may_stay_silent); });
    if (text.find_first_not_of(" \t\r\n") == std::string::npos) return;
    if (argument_) {
      console_.note(Message::format("the {} bytes on stdin come before {}; --no-stdin leaves them out", text.size(),
                                    argument_.name));
    }
    argument_ = argument_ ? text + ' ' + *argument_ : text;
  }

  /// The argument becomes the row's `field`.
  std::unique_ptr<RowSource> open(std::optional<std::string> Row::* field) const {
    if (input_) return rows_named(*input_, format_);
    if (!argument_) throw InputError("give {}, or rows with --input FILE (- for stdin)", argument_.name);
    if (argument_ == "-") throw InputError("to read rows from stdin, use --input -");
    Row row{.origin = std::string(argument_.name), .source_bytes = argument_->size()};
    row.*field = argument_;
    return std::make_unique<OneRow>(std::move(row));
  }

 private:
  Option<std::string> argument_;
  Option<std::string> input_{this, "input", kRowsHelp, {.path = PathRole::kInput}};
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
    bind_own("ROWS");
    bind(inference_, "PROMPTS");
    bind(generation_, "GENERATION");
  }

  bool runs_on_ranks() const override { return true; }

  void run() override {
    const bool plans_for_any_prompt = plan_ && !has_rows();
    if (!no_stdin_ && !plans_for_any_prompt) join_piped_text();
    const auto rows = plans_for_any_prompt ? nullptr : open(inference_.raw ? &Row::text : &Row::prompt);
    Model model(model_, console_);
    AnswerPrinter printer(console_, json_);
    carry_out(*model.generate(rows.get(), generation_, inference_, resources_, printer));
  }

 private:
  InferenceOptions inference_;
  GenerationOptions generation_;
  Flag no_stdin_{this, "no_stdin", "Ignore text on stdin, which otherwise goes before PROMPT"};
};

class Chat final : public Command {
 public:
  Chat(CLI::App& program, Console& console)
      : Command(program, console, "chat", "Talk with a model, one line per turn; Ctrl-D or /exit ends") {
    bind(inference_, "PROMPTS");
    bind(generation_, "GENERATION");
  }

  void run() override {
    LineReader lines;
    Model model(model_, console_);
    AnswerPrinter printer(console_, json_);
    const bool is_typed = is_terminal(StandardStream::kInput);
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
      : RowCommand(program, console, "score", "Print the log-probability of each token, or a reward", "TEXT") {
    bind_own("MODEL");
    bind(inference_, "PROMPTS");
  }

  bool runs_on_ranks() const override { return true; }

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

  InferenceOptions inference_;
  Option<std::string> against_{
      this, "against", "Another model: report KL divergence from it and top-1 agreement", {.path = PathRole::kInput}};
};

class Tokenize final : public RowCommand {
 public:
  Tokenize(CLI::App& program, Console& console)
      : RowCommand(program, console, "tokenize", "Turn text into token ids", "TEXT") {
    bind(inference_, "PROMPTS");
  }

  void run() override {
    const auto rows = open(&Row::text);
    Model model(model_, console_);
    carry_out(*model.tokenize(*rows, inference_, resources_,
                              [&](const std::vector<int32_t>& token_ids, const std::string& text) {
                                console_.print(json_ ? tokens_as_json(token_ids, text) : tokens_as_text(token_ids));
                              }));
  }

 private:
  InferenceOptions inference_;
};

class Embed final : public RowCommand {
 public:
  Embed(CLI::App& program, Console& console) : RowCommand(program, console, "embed", "Turn text into vectors", "TEXT") {
    bind(options_, "EMBEDDING");
  }

  void run() override {
    const auto rows = open(&Row::text);
    Model model(model_, console_);
    carry_out(*model.embed(*rows, options_, resources_, [&](const Embedding& embedding) {
      console_.print(json_ ? embedding_as_json(embedding) : embedding_as_text(embedding));
    }));
  }

 private:
  EmbeddingOptions options_;
};

}  // namespace

void add_inference_commands(CLI::App& program, Console& console, Commands& commands) {
  commands.push_back(std::make_unique<Run>(program, console));
  commands.push_back(std::make_unique<Chat>(program, console));
  commands.push_back(std::make_unique<Score>(program, console));
  commands.push_back(std::make_unique<Embed>(program, console));
  commands.push_back(std::make_unique<Tokenize>(program, console));
}

}  // namespace pintpot::cli
