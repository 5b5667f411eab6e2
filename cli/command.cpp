#include "command.h"

#include "jobs/watched_rows.h"
#include "os/environment.h"
#include "os/mpi/mpiexec.h"
#include "pintpot/error.h"
#include "pintpot/processes.h"
#include "pintpot/report.h"
#include "setup/files/path_options.h"
#include "setup/files/stats_file.h"
#include "util/ascii.h"

namespace pintpot::cli {

std::string flags_for(std::string_view names) {
  std::string flags = "--";
  for (const char c : names) flags += c == ',' ? ",--" : std::string(1, c == '_' ? '-' : c);
  return flags;
}

Command::Command(CLI::App& program, Console& console, const std::string& name, const std::string& description)
    : app_(*program.add_subcommand(name, description)), console_(console) {
  app_.add_option("MODEL", model_.model, "A folder, a weights file or a Hub id")->required();
  bind(model_, "MODEL");
  bind(resources_, "RESOURCES");
  app_.add_flag("--plan", plan_, "Print what would live where, the smallest budget and the time; run nothing");
  app_.add_flag("--json", json_, "Print JSON Lines");
  app_.add_flag("--quiet", console.quiet, "No progress and no closing line");
  app_.add_option("--stats", stats_path_, "Write the job's counts, times and peak memory to this JSON file");
}

void Command::watch_paths() {
  for (CLI::Option* option : app_.get_options()) {
    std::string name = ascii_lower(option->get_single_name());
    std::ranges::replace(name, '-', '_');
    if (!names_a_path(name)) continue;
    option->transform([this, name](const std::string& typed) {
      std::string path = expand_home(typed);
      files_.add(name, path);
      return path;
    });
  }
}

std::optional<int> Command::execute() {
  std::exception_ptr failure;
  try {
    prepare();
  } catch (const Error&) {
    // A launcher's other ranks would wait for this one to join.
    if (!can_share_its_rows() || processes_to_start(resources_) > 0) throw;
    failure = std::current_exception();
  }
  if (!can_share_its_rows()) {
    run();
  } else if (const size_t count = processes_to_start(resources_)) {
    return run_as_ranks(count);
  } else {
    on_every_rank(resources_, [&](size_t rank) {
      console_.is_mute = rank > 0;
      if (rank > 0) stats_path_.clear();
      if (failure) std::rethrow_exception(failure);
      run();
    });
  }
  return std::nullopt;
}

std::unique_ptr<RowSource> Command::rows_named(const std::string& name, const RowFormat& format) const {
  // Often enough to show life, but never in the way of a few rows that are typed.
  constexpr uint64_t kRowsBetweenCounts = 64;
  const std::shared_ptr<RowSource> rows = can_share_its_rows()
                                              ? open_rows_on_every_rank(name, format, resources_, &console_)
                                              : open_rows(name, format, &console_);
  return std::make_unique<WatchedRows>(*rows, [this, owned = rows, count = uint64_t{0}](const Row& /*row*/) mutable {
    if (++count % kRowsBetweenCounts == 0) console_.count("reading rows", count);
  });
}

void Command::bind_upload(UploadOptions& options) {
  bind(options, "HUB");
  app_.get_option("--push-to-hub")->expected(0, 1)->type_name("ID");
}

void Command::carry_out(Job& job) {
  if (plan_) return console_.print(json_ ? plan_as_json(job.plan()) : plan_as_text(job.plan()));
  std::optional<StatsFile> stats;
  if (!stats_path_.empty()) stats.emplace(stats_path_, files_);
  const JobSummary summary = job.run();
  if (stats) stats->write(summary_as_json(summary));
  if (summary.update) console_.print(json_ ? survival_as_json(*summary.update) : survival_as_text(*summary.update));
  console_.tell(closing_line(summary));
}

}  // namespace pintpot::cli
