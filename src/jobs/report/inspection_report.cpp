#include "pintpot/report.h"

#include <algorithm>
#include <format>

#include "util/json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json as_json(const Inspection::Weights& weights) {
  return {{"tensors", weights.tensors},
          {"parameters", weights.parameters},
          {"bytes", weights.bytes},
          {"download_bytes", weights.download_bytes},
          {"encodings", weights.encodings}};
}

/// Lines of a name and a value. An empty value has no line.
struct Table {
  void add(std::string_view name, const std::string& value) {
    if (!value.empty()) text += std::format("{:<17}{}\n", name, value);
  }

  void add(const Inspection::Weights& weights) {
    std::vector<std::string> sizes;
    sizes.reserve(weights.encodings.size());
    for (const auto& [type, bytes] : weights.encodings) {
      sizes.push_back(std::format("{} of {}", format_size(bytes), type));
    }
    add("  Parameters", std::format("{} in {} tensors", weights.parameters, weights.tensors));
    add("  Weights", comma_list(sizes));
    if (weights.download_bytes > 0) add("  To download", format_size(weights.download_bytes));
  }

  std::string text;
};

}  // namespace

std::string inspection_as_text(const Inspection& report) {
  Table table;
  if (const auto& base = report.base) {
    table.add("Family", base->family);
    table.add("  Class", comma_list(base->architectures));
    table.add(base->weights);
    table.add("  Quantization", base->quantization.value_or(""));
    if (base->vocabulary) {
      table.add("  Vocabulary", std::format("{} rows, {}", *base->vocabulary, *base->tied ? "tied" : "untied"));
    }
  }
  for (const Inspection::Adapter& adapter : report.adapters) {
    table.add("Adapter", adapter.name);
    table.add("  Made for", adapter.base);
    table.add("  LoRA", std::format("rank {}, alpha {}", adapter.rank, adapter.alpha));
    table.add("  Variants", comma_list(adapter.variants));
    table.add("  Targets", comma_list(adapter.targets));
    table.add("  Replaces", comma_list(adapter.replaced));
    table.add(adapter.weights);
  }
  for (auto [name, value] : report.tuned_with) {
    std::ranges::replace(name, '_', '-');
    table.add("Tuned with", std::format("--{} {}", name, dump_json(value)));
  }
  table.add("Stops at", comma_list(report.stops, [](const std::string& stop) { return dump_json(stop); }));
  if (report.minimum_memory_bytes) {
    table.add("Smallest budget", std::format("{} MiB, to {}", *report.minimum_memory_bytes / kMiB, report.usual_job));
  }
  table.add("Does not run", report.cannot_run.value_or(""));
  for (const std::string& note : report.notes) table.add("Note", note);
  for (const std::string& problem : report.problems) table.add("Problem", problem);
  if (report.problems.empty()) table.add("Problems", "none");
  return table.text;
}

std::string inspection_as_json(const Inspection& report) {
  Json object = Json::object();
  if (const auto& base = report.base) {
    object = {{"family", base->family}, {"architectures", base->architectures}};
    object.update(as_json(base->weights));
    object["quantization"] = or_null(base->quantization);
    object["vocab_size"] = or_null(base->vocabulary);
    object["tied"] = or_null(base->tied);
  }
  object["adapters"] = Json::array();
  for (const Inspection::Adapter& adapter : report.adapters) {
    Json entry = {{"name", adapter.name},        {"base", adapter.base},       {"r", adapter.rank},
                  {"lora_alpha", adapter.alpha}, {"targets", adapter.targets}, {"replaced", adapter.replaced},
                  {"variants", adapter.variants}};
    entry.update(as_json(adapter.weights));
    object["adapters"].push_back(std::move(entry));
  }
  object["tuned_with"] = Json::object();
  for (const auto& [name, value] : report.tuned_with) object["tuned_with"][name] = value;
  object["stops"] = report.stops;
  object["minimum_memory_bytes"] = or_null(report.minimum_memory_bytes);
  object["cannot_run"] = or_null(report.cannot_run);
  object["problems"] = report.problems;
  object["notes"] = report.notes;
  return dump_json(object) + '\n';
}

}  // namespace pintpot
