#pragma once

#include <functional>

#include "pintpot/session.h"

namespace pintpot::server {

struct ServerOptions : OptionGroup {
  Option<std::string> host{
      this, "host", "The address to listen on; any but loopback needs an API key", {.default_value = "127.0.0.1"}};
  Option<int64_t> port{
      this, "port", "The port to listen on; 0 for any free one", {.default_value = "8000", .range = {0, UINT16_MAX}}};
  Option<std::string> api_key{
      this, "api_key", "Clients must send this as a bearer token", {.default_help = "$PINTPOT_API_KEY"}};
  Option<std::string> served_model_name{
      this, "served_model_name", "The model's name in requests", {.default_help = "MODEL"}};
  SessionOptions session;
};

/// A job that speaks OpenAI's protocol until SIGINT or SIGTERM. Each of the model's `adapter`s is served as a model of
/// its own. `on_listening` gets the URL.
std::unique_ptr<Job> make_server(const ServerOptions& options, ModelOptions model, const GenerationOptions& defaults,
                                 const InferenceOptions& inference, const ResourceOptions& resources,
                                 Progress& progress, std::function<void(const std::string& url)> on_listening);

}  // namespace pintpot::server
