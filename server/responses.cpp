#include "responses.h"

#include <algorithm>
#include <ctime>
#include <random>

#include "api_error.h"
#include "pintpot/json.h"
#include "pintpot/strings.h"

namespace pintpot::server {
namespace {

std::string random_word(size_t length) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  thread_local std::random_device chance;
  std::string word;
  while (word.size() < length) word += kLetters[chance() % kLetters.size()];
  return word;
}

/// As JSON, log-probabilities are a hundred times the size of their answer, so text is flushed as it is written.
class Output {
 public:
  explicit Output(std::function<void(std::string_view)> take) : take_(std::move(take)) {}

  Output& operator<<(std::string_view text) {
    constexpr size_t kFull = 8192;
    buffer_ += text;
    if (buffer_.size() >= kFull) flush();
    return *this;
  }
  Output& operator<<(uint64_t number) { return *this << std::to_string(number); }

  /// Writes `write(i)` for each i, with commas between.
  void join(size_t count, const std::function<void(size_t)>& write) {
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) *this << ",";
      write(i);
    }
  }

  void flush() {
    if (!buffer_.empty()) take_(buffer_);
    buffer_.clear();
  }

 private:
  const std::function<void(std::string_view)> take_;
  std::string buffer_;
};

/// JSON has no infinity, and this is the protocol's stand-in.
std::string logprob_text(float logprob) { return std::format("{}", logprob > -9999 ? logprob : -9999); }

size_t character_count(std::string_view text) { return text.size() - std::ranges::count_if(text, is_continuation); }

class Responder final : public HttpExchange {
 public:
  Responder(std::unique_ptr<Reply> reply, Style style, const Session& session, Spool::Room& room)
      : reply_(std::move(reply)),
        style_(std::move(style)),
        session_(session),
        choices_(reply_->answer_count()),
        kept_(room) {
    for (size_t i = 0; i < choices_.size(); ++i) choices_[i].whole.index = i;
    for (const std::string& echo : std::exchange(style_.echoes, {})) {
      echoes_.push_back(keep([&](Output& out) { out << echo; }));
    }
  }

  State advance(HttpOutput& output) override {
    Output out([&](std::string_view text) { output.write(text); });
    if (!std::exchange(has_begun_, true)) {
      if (style_.streams) {
        output.begin_stream({.type = "text/event-stream", .headers = {{"Cache-Control", "no-cache"}}});
        open_stream(out);
      } else {
        write_head(out);
      }
    }
    const State state = style_.streams ? advance_stream(out) : advance_whole(out);
    out.flush();
    return state;
  }

 private:
  /// A range of `kept_`.
  struct Kept {
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  struct Choice {
    AnswerUpdate whole;
    /// The choice's JSON, if it finished before the earlier choices.
    Kept early;
    bool has_begun = false;
    size_t tool_calls = 0;
    size_t characters = 0;
  };

  bool is_chat() const { return style_.endpoint == Endpoint::kChat; }
  std::optional<AnswerUpdate> next_update() { return reply_->next(std::chrono::milliseconds(0)); }

  Kept keep(const std::function<void(Output&)>& write) {
    const uint64_t offset = kept_.size();
    Output out([&](std::string_view text) { kept_.append(text); });
    write(out);
    out.flush();
    return {offset, kept_.size() - offset};
  }

  State advance_whole(Output& out) {
    if (written_ == choices_.size()) {
      write_usage(out);
      return State::kDone;
    }
    if (const Kept early = choices_[written_].early; early.size > 0) {
      out << (written_++ > 0 ? "," : "");
      kept_.read(early.offset, early.size, [&](std::string_view part) { out << part; });
      return State::kBusy;
    }
    std::optional<AnswerUpdate> update = next_update();
    if (!update) return State::kWaiting;
    Choice& choice = choices_[update->index];
    choice.whole.append(*std::move(update));
    if (!choice.whole.answer) return State::kBusy;
    const AnswerUpdate whole = std::move(choice.whole);
    if (whole.index == written_) {
      write_choice(out << (written_++ > 0 ? "," : ""), whole);
    } else {
      choice.early = keep([&](Output& aside) { write_choice(aside, whole); });
    }
    return State::kBusy;
  }

  void end_chunk(Output& out) const { out << (style_.streams_usage ? "],\"usage\":null}\n\n" : "]}\n\n"); }

  /// OpenAI's clients assemble a stream correctly only if its choices open in order, each with an empty delta.
  void open_stream(Output& out) const {
    for (size_t i = 0; is_chat() && i < choices_.size(); ++i) {
      write_head(out << "data: ")
          << R"({"index":)" << i
          << R"(,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null})";
      end_chunk(out);
    }
  }

  State advance_stream(Output& out) {
    constexpr std::string_view kLastEvent = "data: [DONE]\n\n";
    std::optional<AnswerUpdate> update;
    try {
      update = next_update();
    } catch (const std::exception& error) {
      out << "data: " << ApiError::from(error).as_json() << "\n\n" << kLastEvent;
      return State::kDone;
    }
    if (!update) return State::kWaiting;
    write_choice(write_head(out << "data: "), *update);
    end_chunk(out);
    if (!reply_->is_done()) return State::kBusy;
    if (style_.streams_usage) {
      write_usage(write_head(out << "data: "));
      out << "\n\n";
    }
    out << kLastEvent;
    return State::kDone;
  }

  Output& write_head(Output& out) const {
    const char* object = !is_chat() ? "text_completion" : style_.streams ? "chat.completion.chunk" : "chat.completion";
    return out << R"({"id":")" << (is_chat() ? "chatcmpl-" : "cmpl-") << id_ << R"(","object":")" << object
               << R"(","created":)" << created_ << R"(,"model":)" << dump_json(style_.model) << R"(,"choices":[)";
  }

  void write_usage(Output& out) const {
    const RequestUsage usage = reply_->usage();
    out << R"(],"usage":{"prompt_tokens":)" << usage.prompt_tokens << R"(,"completion_tokens":)" << usage.new_tokens
        << R"(,"total_tokens":)" << usage.prompt_tokens + usage.new_tokens
        << R"(,"prompt_tokens_details":{"cached_tokens":)" << usage.reused_tokens << "}}}";
  }

  void write_choice(Output& out, const AnswerUpdate& update) {
    Choice& choice = choices_[update.index];
    out << R"({"index":)" << update.index;
    if (is_chat()) {
      write_message(out, update, choice);
    } else {
      std::string echo;
      if (!choice.has_begun && !echoes_.empty()) {
        const auto [offset, size] = echoes_[update.index * echoes_.size() / choices_.size()];
        kept_.read(offset, size, [&](std::string_view part) { echo += part; });
      }
      out << R"(,"text":)" << dump_json(echo + update.text);
    }
    choice.has_begun = true;

    out << R"(,"logprobs":)";
    if (!style_.top_logprobs) {
      out << "null";
    } else if (is_chat()) {
      write_chat_logprobs(out, update.logprobs);
    } else {
      write_completion_logprobs(out, update.logprobs, choice);
    }

    const std::optional<Generation>& answer = update.answer;
    if (answer && (style_.gives_token_ids || !answer->text)) {
      (out << R"(,"token_ids":[)").join(answer->token_ids.size(), [&](size_t i) { out << answer->token_ids[i]; });
      out << "]";
    }
    const bool calls = answer && choice.tool_calls > 0 && answer->finish_reason == "stop";
    out << R"(,"finish_reason":)" << (answer ? dump_json(calls ? "tool_calls" : answer->finish_reason) : "null") << "}";
  }

  void write_message(Output& out, const AnswerUpdate& update, Choice& choice) const {
    const size_t calls = std::min(update.tool_calls.size(), style_.most_tool_calls - choice.tool_calls);
    const bool has_content = !update.text.empty() || (calls == 0 && !style_.streams);
    out << (style_.streams ? R"(,"delta":{)" : R"(,"message":{"role":"assistant","refusal":null,)") << R"("content":)"
        << (has_content ? dump_json(update.text) : "null");
    if (!update.reasoning.empty()) out << R"(,"reasoning_content":)" << dump_json(update.reasoning);
    if (calls > 0) {
      (out << R"(,"tool_calls":[)").join(calls, [&](size_t i) {
        out << "{";
        if (style_.streams) out << R"("index":)" << choice.tool_calls << ",";
        ++choice.tool_calls;
        // Mistral's templates take only ids of nine letters and digits.
        out << R"("id":")" << random_word(9) << R"(","type":"function","function":{"name":)"
            << dump_json(update.tool_calls[i].name) << R"(,"arguments":)" << dump_json(update.tool_calls[i].arguments)
            << "}}";
      });
      out << "]";
    }
    out << "}";
  }

  /// A token's entry, followed by those of its top alternatives.
  size_t stride() const { return 1 + *style_.top_logprobs; }

  /// Returns a JSON string. The bytes of an incomplete character are written in hexadecimal.
  static std::string token_text(int32_t token, const std::string& bytes) {
    if (bytes.empty()) return std::format("\"token_id:{}\"", token);
    constexpr std::string_view kReplacement = "\uFFFD";
    std::string text = dump_json(bytes);
    if (text.find(kReplacement) == std::string::npos || bytes.find(kReplacement) != std::string::npos) return text;
    text = "bytes:";
    for (const unsigned char byte : bytes) text += std::format("\\x{:02x}", byte);
    return dump_json(text);
  }

  std::string bytes_of(const TokenLogprob& entry) const { return session_.token_bytes(entry.token, style_.adapter); }

  void write_chat_logprobs(Output& out, std::span<const TokenLogprob> entries) const {
    const auto open_entry = [&](const TokenLogprob& entry) {
      const std::string bytes = bytes_of(entry);
      out << R"({"token":)" << token_text(entry.token, bytes) << R"(,"logprob":)" << logprob_text(entry.logprob);
      (out << R"(,"bytes":[)").join(bytes.size(), [&](size_t i) { out << static_cast<unsigned char>(bytes[i]); });
      out << "]";
    };
    (out << R"({"refusal":null,"content":[)").join(entries.size() / stride(), [&](size_t token) {
      open_entry(entries[token * stride()]);
      (out << R"(,"top_logprobs":[)").join(stride() - 1, [&](size_t rank) {
        open_entry(entries[token * stride() + 1 + rank]);
        out << "}";
      });
      out << "]}";
    });
    out << "]}";
  }

  void write_completion_logprobs(Output& out, std::span<const TokenLogprob> entries, Choice& choice) const {
    const auto for_each_token = [&](const char* before,
                                    const std::function<void(std::span<const TokenLogprob>)>& write) {
      (out << before).join(entries.size() / stride(), [&](size_t i) {
        write(entries.subspan(i * stride(), stride()));
      });
    };
    const auto name_of = [&](const TokenLogprob& entry) { return token_text(entry.token, bytes_of(entry)); };
    for_each_token(R"({"tokens":[)", [&](auto token) { out << name_of(token[0]); });
    for_each_token(R"(],"token_logprobs":[)", [&](auto token) { out << logprob_text(token[0].logprob); });
    for_each_token(R"(],"text_offset":[)", [&](auto token) {
      out << choice.characters;
      choice.characters += character_count(bytes_of(token[0]));
    });
    for_each_token(R"(],"top_logprobs":[)", [&](auto token) {
      // The sampled token is always included.
      const bool is_listed = std::ranges::count(token.subspan(1), token[0].token, &TokenLogprob::token) > 0;
      (out << "{").join(is_listed ? stride() - 1 : stride(), [&](size_t rank) {
        const TokenLogprob& entry = token[(rank + 1) % stride()];
        out << name_of(entry) << ":" << logprob_text(entry.logprob);
      });
      out << "}";
    });
    out << "]}";
  }

  const std::unique_ptr<Reply> reply_;
  Style style_;
  const Session& session_;
  const std::string id_ = random_word(24);
  const uint64_t created_ = std::time(nullptr);
  std::vector<Choice> choices_;
  Spool kept_;
  std::vector<Kept> echoes_;
  bool has_begun_ = false;
  /// How many choices of a non-streaming response have been written. They are written in order.
  size_t written_ = 0;
};

}  // namespace

std::unique_ptr<HttpExchange> respond_with(std::unique_ptr<Reply> reply, Style style, const Session& session,
                                           Spool::Room& room) {
  return std::make_unique<Responder>(std::move(reply), std::move(style), session, room);
}

}  // namespace pintpot::server
