#include "api_error.h"

#include "pintpot/json.h"
#include "pintpot/session.h"

namespace pintpot::server {

namespace {

std::string request_field_of(std::string_view option) {
  static const GenerationOptions declared;
  for (const AnyOption* each : declared.options()) {
    if (each->name == option) return std::string(each->rules.request_field);
  }
  return "";
}

}  // namespace

ApiError ApiError::from(const std::exception& error) {
  if (const auto* own = dynamic_cast<const ApiError*>(&error)) return *own;
  if (dynamic_cast<const BusyError*>(&error) != nullptr) return {429, error.what(), "", "rate_limit_exceeded"};
  const auto* input = dynamic_cast<const InputError*>(&error);
  if (input == nullptr) return {500, error.what()};
  // Options that only the server's operator can set keep their flags.
  const auto spell = [](std::string_view option, std::string_view value) {
    const std::string field = request_field_of(option);
    return field.empty() ? Message::as_flag(option, value) : value.empty() ? field : std::format("{} {}", field, value);
  };
  return {400, input->message.text(spell), request_field_of(input->fields.option),
          std::string(name_of(input->fields.kind))};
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
