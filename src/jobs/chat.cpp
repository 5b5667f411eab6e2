#include "pintpot/interruption.h"
#include "pintpot/session.h"
#include "setup/row_encoder.h"

namespace pintpot {
namespace {

class ChatJob final : public Job {
 public:
  ChatJob(ModelFiles& files, std::unique_ptr<Session> session, MessageSource messages, GenerationListener& listener)
      : files_(files), session_(std::move(session)), next_message_(std::move(messages)), listener_(listener) {}

  JobPlan plan() const override { return session_->plan(); }

  /// Each turn renders the whole conversation, since templates rewrite earlier turns. The session reuses the pages of
  /// all that stayed the same.
  JobSummary run() override {
    session_->start();
    const SessionLimits limits = session_->limits();
    Json messages = Json::array();
    while (const auto message = next_message_()) {
      // Encoding checks that it is UTF-8, which the JSON below would paper over.
      if (message->size() <= limits.request_bytes) {
        naming("the message", [&] { files_.text().tokenizer()->encode(*message, false); });
      }
      messages.push_back(chat_message("user", *message));
      const Row row{.messages = dump_json(messages), .origin = "the conversation"};
      if (row.messages->size() > limits.request_bytes) {
        throw InputError({.kind = ErrorKind::kContextLength},
                         "the conversation is too long for the context of {} tokens", limits.context);
      }
      if (auto answer = relay(*session_->submit({.rows = {row}, .parses_answers = true, .keeps_written_text = true}))) {
        messages.push_back(*std::move(answer));
      } else {
        messages.erase(messages.size() - 1);
      }
    }
    return session_->close();
  }

 private:
  /// The listener gets the answer as it is written. Its message has the reasoning apart, as templates expect. There is
  /// none for an answer that was stopped before it began.
  std::optional<Json> relay(Reply& reply) {
    constexpr std::chrono::milliseconds kPatience(50);
    std::string content;
    std::string reasoning;
    try {
      while (!reply.is_done()) {
        Interruptible::poll();
        const auto update = reply.next(kPatience);
        if (!update) continue;
        content += update->text;
        reasoning += update->reasoning;
        if (!update->written.empty()) listener_.on_text(update->written);
        if (update->answer) listener_.on_answer(*update->answer);
      }
    } catch (const AnswerStopped&) {
      if (content.empty() && reasoning.empty()) return std::nullopt;
    }
    Json message = chat_message("assistant", content);
    if (!reasoning.empty()) message["reasoning_content"] = reasoning;
    return message;
  }

  ModelFiles& files_;
  const std::unique_ptr<Session> session_;
  MessageSource next_message_;
  GenerationListener& listener_;
};

}  // namespace

std::unique_ptr<Job> Model::chat(MessageSource messages, const GenerationOptions& generation,
                                 const InferenceOptions& inference, const ResourceOptions& resources,
                                 GenerationListener& listener) {
  if (inference.raw) throw InputError("chat needs a chat template, which --raw turns off");
  if (generation.num_return_sequences > 1) {
    throw InputError("chat gives one answer a turn: drop --num-return-sequences");
  }
  GenerationOptions one_answer = generation;
  one_answer.max_concurrency = one_answer.num_return_sequences = 1;
  SessionOptions alone{.only_chats = true};
  alone.max_queue = 0;
  return std::make_unique<ChatJob>(*files_, session(alone, one_answer, inference, resources), std::move(messages),
                                   listener);
}

}  // namespace pintpot
