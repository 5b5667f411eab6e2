#include "server.h"

#include "pintpot/system.h"
#include "responses.h"
#include "routes.h"

namespace pintpot::server {
namespace {

/// Connections beyond the session's requests: those that are still sending, receiving or being refused.
constexpr size_t kSpareConnections = 256;
/// Spools share kSpoolBytes, plus the size of kSpooledRequests of the largest request.
constexpr uint64_t kSpoolBytes = 2 * kMiB;
constexpr uint64_t kSpooledRequests = 2;

ServerOptions with_checks(ServerOptions options) {
  if (!options.api_key) options.api_key = environment_variable({"PINTPOT_API_KEY"});
  if (options.api_key && options.api_key->empty()) throw InputError("--api-key must not be empty");
  if (options.host.get().empty()) throw InputError("--host must not be empty");
  if (!options.api_key && !is_loopback(options.host.get())) {
    throw InputError("--host {} lets other machines use the model, so it needs --api-key", options.host.get());
  }
  return options;
}

class ServerJob final : public Job {
 public:
  ServerJob(const ServerOptions& options, ModelOptions model, const GenerationOptions& defaults,
            const InferenceOptions& inference, const ResourceOptions& resources, Progress& progress,
            std::function<void(const std::string& url)> on_listening)
      : options_(with_checks(options)),
        names_(model.model, options.served_model_name, std::exchange<std::vector<std::string>>(model.adapter, {})),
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
    const std::string host = options_.host.get();
    const int port = http.listen(host, options_.port.get());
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
    // The last MiB is for the reader and writer threads and the DNS resolver.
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
