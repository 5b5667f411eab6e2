#include "api_error.h"

#include <array>

#include "pintpot/session.h"
#include "util/json.h"

namespace pintpot::server {

ApiError ApiError::from(const std::exception& error) {
  if (const auto* own = dynamic_cast<const ApiError*>(&error)) return *own;
  if (dynamic_cast<const BusyError*>(&error) != nullptr) return {429, error.what(), "", "rate_limit_exceeded"};
  if (dynamic_cast<const InputError*>(&error) == nullptr) return {500, error.what()};

  static constexpr auto kFields = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"--max-new-tokens", "max_tokens"},
      {"--min-new-tokens", "min_tokens"},
      {"--num-return-sequences", "n"},
      {"--temperature", "temperature"},
      {"--top-p", "top_p"},
      {"--top-k", "top_k"},
      {"--min-p", "min_p"},
      {"--typical-p", "typical_p"},
      {"--repetition-penalty", "repetition_penalty"},
      {"--no-repeat-ngram-size", "no_repeat_ngram_size"},
      {"--stop", "stop"},
  });
  std::string message = error.what();
  std::string param;
  for (const auto& [flag, field] : kFields) {
    const size_t at = message.find(flag);
    if (at == std::string::npos) continue;
    message.replace(at, flag.size(), field);
    param = field;
  }
  const bool is_too_long = message.find(" the context of ") != std::string::npos;
  return {400, message, param, is_too_long ? "context_length_exceeded" : ""};
}

std::string ApiError::as_json() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? "null" : dump_json(text); };
  // A message may quote the request.
  constexpr size_t kLongestMessage = 1024;
  const char* type = status == 429 ? "rate_limit_error" : status >= 500 ? "server_error" : "invalid_request_error";
  return std::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                     dump_json(std::string_view(what()).substr(0, kLongestMessage)), type,
                     or_null(param.substr(0, kLongestMessage)), or_null(code));
}

}  // namespace pintpot::server
