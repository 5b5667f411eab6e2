#include "server.h"

#include "os/environment.h"
#include "os/signals.h"
#include "responses.h"
#include "routes.h"
#include "util/size.h"

namespace pintpot::server {
namespace {

/// Beyond those of the requests under way: for requests that are arriving, responses that are leaving, and refusals.
constexpr size_t kSpareConnections = 256;
/// The memory that spools share: this much, and this many of the largest request.
constexpr uint64_t kSpoolBytes = 2 * kMiB;
constexpr uint64_t kSpooledRequests = 2;

ServerOptions with_checks(ServerOptions options) {
  options.host = options.host.value_or("127.0.0.1");
  options.port = options.port.value_or(8000);
  if (!options.api_key) options.api_key = environment_variable({"PINTPOT_API_KEY"});
  if (*options.port < 0 || *options.port > UINT16_MAX) throw InputError("--port must be from 0 to 65535");
  if (options.api_key && options.api_key->empty()) throw InputError("--api-key must not be empty");
  if (options.host->empty()) throw InputError("--host must not be empty");
  if (!options.api_key && !is_loopback(*options.host)) {
    throw InputError("--host {} lets other machines use the model, so it needs --api-key", *options.host);
  }
  return options;
}

class ServerJob final : public Job {
 public:
  ServerJob(const ServerOptions& options, ModelOptions model, const GenerationOptions& defaults,
            const InferenceOptions& inference, const ResourceOptions& resources, Progress& progress,
            std::function<void(const std::string& url)> on_listening)
      : options_(with_checks(options)),
        names_(model.model, options.served_model_name, std::exchange(model.adapter, {})),
        model_(model, progress),
        session_(model_.session(session_options(defaults), defaults, inference, resources)),
        scratch_(resources.scratch),
        on_listening_(std::move(on_listening)) {}

  JobPlan plan() const override { return session_->plan(); }

  JobSummary run() override {
    const SessionLimits limits = session_->limits();
    Spool::Room room(kSpoolBytes + kSpooledRequests * limits.request_bytes, scratch_);
    Routes routes(*session_, names_, options_.api_key, room);
    HttpServer http(routes, {limits.requests + kSpareConnections, limits.request_bytes}, room);
    const std::string& host = *options_.host;
    const int port = http.listen(host, *options_.port);
    session_->start();
    catch_stop_signals();
    on_listening_(std::format("http://{}:{}/v1", host.find(':') == std::string::npos ? host : "[" + host + "]", port));
    while (!stop_was_signalled() && session_->status().is_running) {
      http.run_for(std::chrono::milliseconds(100));
    }
    // This ends the requests that the connections wait for.
    return session_->close();
  }

 private:
  SessionOptions session_options(const GenerationOptions& defaults) const {
    SessionOptions session = options_.session;
    session.warms_up = defaults.max_concurrency.has_value();
    for (const ServedModel& model : names_.all()) {
      if (model.adapter) session.adapters.push_back(model.source);
    }
    session.callers_bytes_per_request = HttpServer::kConnectionBytes + kResponderBytes;
    session.callers_bytes_per_byte = Routes::kBytesPerByte + kSpooledRequests;
    // And the threads that parse and write, and the resolver.
    session.callers_bytes = kSpareConnections * HttpServer::kConnectionBytes + kSpoolBytes + kMiB;
    return session;
  }

  const ServerOptions options_;
  const ModelNames names_;
  Model model_;
  const std::unique_ptr<Session> session_;
  const std::optional<std::string> scratch_;
  const std::function<void(const std::string& url)> on_listening_;
};

}  // namespace

std::unique_ptr<Job> make_server(const ServerOptions& options, ModelOptions model, const GenerationOptions& defaults,
                                 const InferenceOptions& inference, const ResourceOptions& resources,
                                 Progress& progress, std::function<void(const std::string& url)> on_listening) {
  if (inference.raw) throw InputError("--raw does not apply: /v1/completions takes prompts as they are");
  if (defaults.num_return_sequences) throw InputError("--num-return-sequences does not apply: requests give n");
  return std::make_unique<ServerJob>(options, std::move(model), defaults, inference, resources, progress,
                                     std::move(on_listening));
}

}  // namespace pintpot::server
