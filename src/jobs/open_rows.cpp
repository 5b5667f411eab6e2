#include <algorithm>
#include <set>
#include <utility>

#include "checkpoint/data_set.h"
#include "checkpoint/folder.h"
#include "checkpoint/hub/address.h"
#include "checkpoint/repository.h"
#include "data/rows.h"
#include "os/machine.h"
#include "os/memory.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

class OneFile final : public RowFiles {
 public:
  explicit OneFile(std::string path) : path_(std::move(path)) {}
  std::optional<std::string> next_path() override { return std::exchange(path_, std::nullopt); }

 private:
  std::optional<std::string> path_;
};

/// Leaves out the metadata that tools keep beside the data, and .txt files where there are other formats, as those are
/// notes.
std::vector<std::string> holding_rows(std::vector<std::string> names) {
  std::erase_if(names, [](const std::string& name) {
    const std::string file = Path(name).filename();
    return !has_rows_extension(name) || file == "config.json" || file == "state.json" || file == "dataset_dict.json" ||
           file.starts_with("dataset_info") || file.starts_with("~$") ||
           std::ranges::any_of(Path(name), [](const Path& part) {
             return part.string().starts_with('.') || part.string().starts_with("__");
           });
  });
  const auto is_text = [](const std::string& name) { return name.ends_with(".txt"); };
  if (!std::ranges::all_of(names, is_text)) std::erase_if(names, is_text);
  return names;
}

/// A data set often offers one file in several formats, of which the datasets library reads one, in this order.
std::vector<std::string> in_one_format(std::vector<std::string> names) {
  const std::set<std::string> all(names.begin(), names.end());
  std::erase_if(names, [&](const std::string& name) {
    for (const char* format : {".parquet", ".jsonl", ".json", ".csv", ".tsv"}) {
      const std::string form = Path(name).replace_extension(format);
      if (all.contains(form)) return form != name;
    }
    return false;
  });
  return names;
}

class DataSetFiles final : public RowFiles {
 public:
  DataSetFiles(std::shared_ptr<Repository> repository, const std::vector<std::string>& names, const RowFormat& format)
      : repository_(std::move(repository)) {
    const auto card = std::ranges::count(names, kDataSetCard) > 0 ? read_file(repository_->fetch(kDataSetCard)) : "";
    names_ = naming(repository_->describe(""), [&] {
      return in_one_format(files_of_split(holding_rows(names), card, format.split, format.dataset_config));
    });
    // The listing is held twice, and the data set's card as text and as a tree.
    for (const std::string& name : names) listing_bytes_ += 3 * heap_bytes(sizeof(std::string) + name.size());
    card_bytes_ = 32 * card.size();
  }

  DataSetFiles(std::shared_ptr<Repository> repository, const std::string& file)
      : repository_(std::move(repository)), names_{file} {}

  std::optional<std::string> next_path() override {
    if (next_ == names_.size()) return std::nullopt;
    return repository_->fetch(names_[next_++]);
  }

  void close() override { repository_->disconnect(); }

  ReaderMemory memory() const override {
    return {repository_->working_bytes() + listing_bytes_ + card_bytes_,
            repository_->retained_bytes() + listing_bytes_};
  }

 private:
  std::shared_ptr<Repository> repository_;
  std::vector<std::string> names_;
  size_t next_ = 0;
  uint64_t listing_bytes_ = 0;
  uint64_t card_bytes_ = 0;
};

/// A run's output may lie inside its data folder, and its checkpoints are not data.
std::vector<std::string> without_training_runs(std::vector<std::string> files) {
  std::vector<std::string> runs;
  for (const std::string& name : files) {
    const Path file = name;
    const Path run = file.parent_path().parent_path();
    if (file.filename() == "training_state.json" && !run.empty()) runs.push_back(run.string() + '/');
  }
  std::erase_if(files, [&](const std::string& file) {
    return std::ranges::any_of(runs, [&](const std::string& run) { return file.starts_with(run); });
  });
  return files;
}

void refuse_split_of_file(const std::string& name, const RowFormat& format) {
  if (format.split.get() != "train" || format.dataset_config) {
    throw InputError("{} is one file: splits and subsets are for a folder or a Hub data set", name);
  }
}

std::unique_ptr<RowFiles> files_on_hub(const std::string& name, const HubAddress& address, RowFormat format,
                                       Progress& progress) {
  const bool is_file = address.is_file || has_rows_extension(address.path);
  // Rows are also published beside models, but only one file at a time can be meant there.
  const HubKind kind = is_file ? address.kind.value_or(HubKind::kDataSet) : HubKind::kDataSet;
  std::shared_ptr<Repository> repository =
      open_hub_repository(address.id, address.revision.value_or("main"), progress, kind);
  if (is_file) {
    refuse_split_of_file(name, format);
    if (!repository->contains(address.path)) throw InputError("{} is missing", repository->describe(address.path));
    return std::make_unique<DataSetFiles>(repository, address.path);
  }
  if (!address.path.empty()) repository = std::make_shared<Subfolder>(repository, address.path);
  if (!format.split) format.split = address.split;
  if (!format.dataset_config) format.dataset_config = address.subset;
  return std::make_unique<DataSetFiles>(repository, repository->list_below(""), format);
}

std::unique_ptr<RowFiles> find_files(const std::string& name, const RowFormat& format, Progress& progress) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(name, error);
  if (name != "-" && is_directory(status)) {
    return std::make_unique<DataSetFiles>(std::make_shared<FolderRepository>(name),
                                          without_training_runs(files_under(name)), format);
  }
  if (name != "-" && status.type() == std::filesystem::file_type::not_found) {
    // data/train.jsonl has the form of an id, but is a mistyped path.
    const std::optional<HubAddress> address = parse_hub_address(name);
    if (address && (address->kind || !has_rows_extension(name))) return files_on_hub(name, *address, format, progress);
  }
  refuse_split_of_file(name, format);
  return std::make_unique<OneFile>(name);
}

}  // namespace

std::unique_ptr<RowSource> open_rows(const std::string& name, const RowFormat& format, Progress* progress) {
  static Progress silence;
  program_bytes();  // Fixed before a reader loads a library, which the reader counts itself.
  std::unique_ptr<RowFiles> files = find_files(name, format, progress != nullptr ? *progress : silence);
  if (std::error_code absent; std::filesystem::exists(name, absent)) files->local_path = name;
  return read_rows(std::move(files), format);
}

}  // namespace pintpot
