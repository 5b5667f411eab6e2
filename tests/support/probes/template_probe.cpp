// Renders one case for each line of JSON on standard input:
//   {"folder", "template"?, "messages", "add_generation_prompt"?, "variables"?}
// and answers each with {"text"} or {"error"}, and the stated bounds of memory.
#include <iostream>

#include "pintpot/error.h"
#include "text/chat_template.h"

using namespace pintpot;

namespace {

std::optional<ChatTemplate> load(const Json& request) {
  const Path folder = request.at("folder").get<std::string>();
  const auto find = [&](const std::string& name) {
    return std::filesystem::exists(folder / name) ? std::optional(folder / name) : std::nullopt;
  };
  const auto replacement = request.find("template");
  return ChatTemplate::load(find,
                            replacement == request.end() ? std::nullopt : std::optional<std::string>(*replacement));
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = parse_json(line, "request");
    const Json& messages = request.at("messages");
    const Json variables = request.value("variables", Json::object());
    Json answer = {
        {"rendering_bytes", ChatTemplate::rendering_bytes(dump_json(messages).size() + dump_json(variables).size())}};
    try {
      if (const std::optional<ChatTemplate> chat = load(request)) {
        answer["memory_bytes"] = chat->memory_bytes();
        answer["text"] = chat->render(messages, request.value("add_generation_prompt", false), variables);
      }
    } catch (const InputError& error) {
      answer["error"] = error.what();
    }
    std::cout << dump_json(answer) << '\n';
  }
}
