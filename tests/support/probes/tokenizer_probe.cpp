// tokenizer_probe FOLDER [--format-1]: prints what it loaded, then answers each line of standard input, as JSON Lines.
//   {"text": ..., "language": ...}  encodes, with and without special tokens
//   {"ids": ..., "context": ...}    decodes, whole and as a stream
//   {"token": ...}                  finds its id
//   {"file": ...}                   encodes the file's bytes and counts the tokens
#include <iostream>

#include "models/family.h"
#include "pintpot/error.h"
#include "text/tokenizer.h"
#include "util/json.h"

namespace pintpot {
namespace {

Json encode(Tokenizer& tokenizer, const Json& request) {
  if (request.contains("language")) tokenizer.set_source_language(request["language"].get<std::string>());
  const std::string text = request["text"];
  return {{"framed", tokenizer.encode(text, true)}, {"bare", tokenizer.encode(text, false)}};
}

Json decode(const Tokenizer& tokenizer, const Json& request) {
  const std::vector<TokenId> ids = request["ids"];
  TextStream stream(tokenizer, request.value("context", std::vector<TokenId>()));
  Json pieces = Json::array();
  for (const TokenId id : ids) pieces.push_back(stream.push(id));
  pieces.push_back(stream.finish());
  return {{"whole", tokenizer.decode(ids, false)}, {"plain", tokenizer.decode(ids, true)}, {"pieces", pieces}};
}

Json answer(Tokenizer& tokenizer, const Json& request) {
  if (request.contains("text")) return encode(tokenizer, request);
  if (request.contains("ids")) return decode(tokenizer, request);
  if (request.contains("token")) return {{"id", tokenizer.find(request["token"].get<std::string>()).value_or(-1)}};
  const std::string text = read_file(request["file"].get<std::string>());
  return {{"tokens", tokenizer.encode(text, true).size()}, {"encoding_bytes", Tokenizer::encoding_bytes(text.size())}};
}

void serve(const Path& folder, TokenRules rules) {
  auto tokenizer = Tokenizer::load(
      [&](const std::string& name) { return exists(folder / name) ? std::optional(folder / name) : std::nullopt; },
      tokenizer_facts, rules);
  if (!tokenizer) {
    std::cout << "null\n";
    return;
  }
  const Json loaded{{"size", tokenizer->size()},
                    {"languages", tokenizer->languages()},
                    {"memory_bytes", tokenizer->memory_bytes()},
                    {"loading_bytes", tokenizer->loading_bytes()}};
  std::cout << loaded << '\n' << std::flush;
  // Not dump_json, which would hide text that is not UTF-8.
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << answer(*tokenizer, parse_json(line, "request")) << '\n';
  }
}

}  // namespace
}  // namespace pintpot

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) return 125;
  std::ios::sync_with_stdio(false);
  try {
    pintpot::serve(argv[1], argc == 3 ? pintpot::TokenRules::kFormat1 : pintpot::TokenRules::kAsTrained);
  } catch (const pintpot::InputError& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
