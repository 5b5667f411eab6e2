#include "command.h"
#include "os/environment.h"
#include "server.h"
#include "util/json.h"

namespace pintpot::cli {
namespace {

class Serve final : public Command {
 public:
  Serve(CLI::App& program, Console& console)
      : Command(program, console, "serve", "Answer requests in OpenAI's protocol, until Ctrl-C") {
    app_.get_option("--adapter")->description("[NAME=]ADAPTER: serve it as a model beside MODEL; may be repeated");
    bind(server_, "SERVER");
    bind(inference_, "INPUT");
    bind(generation_, "DEFAULTS FOR REQUESTS");
    app_.get_option("--max-concurrency")
        ->description("Plan for this many answers at once (default: for the speed of one, and run up to 16)")
        ->group("SERVER");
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
