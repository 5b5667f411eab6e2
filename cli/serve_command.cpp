#include "command.h"
#include "pintpot/json.h"
#include "pintpot/system.h"
#include "server.h"

namespace pintpot::cli {
namespace {

class Serve final : public Command {
 public:
  Serve(CLI::App& program, Console& console)
      : Command(program, console, "serve", "Answer requests in OpenAI's protocol, until Ctrl-C") {
    bind(server_, "SERVER");
    bind(server_.session, "SERVER");
    bind(inference_, "PROMPTS");
    bind(generation_, "GENERATION");
  }

  void prepare() override {
    for (std::string& adapter : model_.adapter) {
      const size_t sign = adapter.find('=');
      if (sign != std::string::npos) adapter = adapter.substr(0, sign + 1) + expand_home(adapter.substr(sign + 1));
    }
  }

  void run() override {
    const auto announce = [&](const std::string& url) {
      console_.print(json_ ? std::format("{{\"url\":{}}}\n", dump_json(url)) : std::format("listening on {}\n", url));
    };
    carry_out(*server::make_server(server_, model_, generation_, inference_, resources_, console_, announce));
  }

 private:
  server::ServerOptions server_;
  InferenceOptions inference_;
  GenerationOptions generation_;
};

}  // namespace

void add_serve_command(CLI::App& program, Console& console, Commands& commands) {
  commands.push_back(std::make_unique<Serve>(program, console));
}

}  // namespace pintpot::cli
