#include "pintpot/upload.h"

#include <algorithm>
#include <filesystem>

#include "checkpoint/hub/address.h"
#include "checkpoint/known_files.h"
#include "os/environment.h"
#include "os/subprocess.h"
#include "pintpot/error.h"
#include "setup/files/own_files.h"
#include "util/json.h"

namespace pintpot {
namespace {

constexpr const char* kUploadScript =
#include "upload_script.inc"
    ;
// The script's exit statuses.
constexpr int kRefused = 2;
constexpr int kNoLibrary = 127;

/// Prefers the Python of the environment that pintpot is installed in, which need not be activated.
std::string usual_python() {
  std::error_code absent;
  for (auto folder = program_path(); folder.has_relative_path();) {
    folder = folder.parent_path();
    const auto python = folder / "bin/python3";
    if ((exists(folder / "pyvenv.cfg", absent) || exists(folder / "conda-meta", absent)) && exists(python, absent)) {
      return python;
    }
  }
  return "python3";
}

/// The repository id in a URL. Any other name is left for huggingface_hub to check.
std::string repository_id(const std::string& name) {
  const std::optional<HubAddress> address = parse_hub_address(name);
  if (!address) return name;
  if (address->kind == HubKind::kDataSet || !address->path.empty() || address->revision.value_or("main") != "main") {
    throw InputError("{} is not the top of a model's main branch, which is where a push goes", name);
  }
  return address->id;
}

class UploadJob final : public Job {
 public:
  UploadJob(std::unique_ptr<Job> job, Upload kind, std::string repository, bool is_private, std::string folder,
            std::string python)
      : job_(std::move(job)),
        kind_(kind == Upload::kAdapter ? "adapter" : "model"),
        repository_(std::move(repository)),
        is_private_(is_private),
        folder_(std::move(folder)),
        python_(std::move(python)) {}

  JobPlan plan() const override { return job_->plan(); }

  JobSummary run() override {
    const Json repository = parse_json(
        naming("--push-to-hub", [&] { return ask("prepare", {repository_, is_private_ ? "private" : "public"}); }),
        "huggingface_hub");
    const auto id = repository.at("id").get<std::string>();
    JobSummary summary = job_->run();
    try {
      FileList licences;
      std::ranges::copy_if(summary.written_files, std::back_inserter(licences), is_licence_file);
      const Json changes = {{"add", summary.written_files},
                            {"licences", licences},
                            {"delete", outdated_files(repository.at("files").get<FileList>(), summary.written_files)}};
      const Path path = folder_;
      summary.hub_url = ask("upload", {id, is_directory(path) ? path : path.parent_path(), dump_json(changes)});
    } catch (const Error& error) {
      throw Error("{} is whole, but was not pushed to {}: {}. `hf upload` can push it", folder_, id, error.what());
    }
    return summary;
  }

 private:
  std::string ask(const std::string& step, std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {python_, "-c", kUploadScript, step, kind_});
    auto [status, output] = run_program(arguments);
    output.erase(output.find_last_not_of('\n') + 1);
    std::string line = output.substr(output.rfind('\n') + 1);
    if (status == 0) return line;
    if (status == kNoLibrary)
      throw InputError("it needs huggingface_hub: run `{} -m pip install huggingface_hub`", python_);
    if (status == kRefused) throw InputError("{}", line);
    throw Error("huggingface_hub failed: {}", line.empty() ? std::format("exit status {}", status) : line);
  }

  const std::unique_ptr<Job> job_;
  const std::string kind_;
  const std::string repository_;
  const bool is_private_;
  const std::string folder_;
  const std::string python_;
};

}  // namespace

std::unique_ptr<Job> with_upload(std::unique_ptr<Job> job, Upload kind, const UploadOptions& options,
                                 const std::string& folder, const std::optional<std::string>& python) {
  if (!options.push_to_hub && options.hub_model_id) throw InputError("--hub-model-id needs --push-to-hub");
  if (options.push_to_hub.value_or("false") == "false" || folder.empty() || !job->writes_the_files()) return job;
  const bool names_repository = !options.push_to_hub->empty() && options.push_to_hub != "true";
  if (names_repository && options.hub_model_id)
    throw InputError("give --push-to-hub an id, or --hub-model-id, not both");
  const std::filesystem::path path = (std::filesystem::absolute(folder) / "").lexically_normal().parent_path();
  const std::string name = path.extension() == ".gguf" ? path.stem() : path.filename();
  const std::optional<std::string>& given = names_repository ? options.push_to_hub : options.hub_model_id;
  return std::make_unique<UploadJob>(std::move(job), kind,
                                     given ? naming("--push-to-hub", [&] { return repository_id(*given); }) : name,
                                     options.hub_private_repo, path, python ? *python : usual_python());
}

}  // namespace pintpot
