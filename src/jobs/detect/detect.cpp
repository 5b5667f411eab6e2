#include <algorithm>

#include "backends/cpu/instruction_set.h"
#include "jobs/detect/drawings.h"
#include "jobs/detect/planned_detector.h"
#include "media/codecs.h"
#include "media/draw.h"
#include "pintpot/model.h"
#include "util/stopwatch.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// What a stream is planned for until a frame needs more: above 1080p, in the shape that DETR sees the most of.
constexpr ImageHeader kPresumedFrame{.height = 1200, .width = 2000, .working_bytes = kMiB};

bool is_stream(const std::string& path) {
  std::error_code absent;
  return path == "-" || std::filesystem::is_fifo(path, absent);
}

std::vector<std::string> images_in(const Path& folder) {
  std::vector<std::string> images;
  std::error_code failure;
  for (const auto& entry : std::filesystem::directory_iterator(folder, failure)) {
    const std::string type = ascii_lower(entry.path().extension().string());
    const bool is_image = type == ".jpg" || type == ".jpeg" || type == ".png" || type == ".ppm";
    if (is_image && !entry.path().filename().string().starts_with('.')) images.push_back(entry.path().string());
  }
  if (failure) throw InputError("cannot list {}: {}", folder.string(), failure.message());
  if (images.empty()) throw InputError("{} holds no .jpg, .jpeg, .png or .ppm file", folder.string());
  std::ranges::sort(images);
  return images;
}

class DetectJob final : public Job {
 public:
  DetectJob(std::shared_ptr<PlannedDetector> detector, const std::vector<ImageInput>& images,
            const DetectionOptions& options, DetectionListener listener)
      : detector_(std::move(detector)), threshold_(options.threshold.get()), listener_(std::move(listener)) {
    if (options.draw) drawings_.emplace(*options.draw, options.overwrite);
    if (images.empty()) throw InputError("give an image, a folder of them, or - for a stream on stdin");
    for (const ImageInput& image : images) std::visit([&](const auto& input) { add(input); }, image);
    // The names, in vectors that may have doubled.
    uint64_t lists = 0;
    for (const Item& item : items_) lists += 4 * sizeof(Item) + 4 * item.name.size() + 2 * item.drawing.size();
    detector_->make_room_for_lists(lists);
    detector_->fit();
  }

  JobPlan plan() const override {
    JobPlan report = detector_->plan(work_);
    report.estimate_basis = std::format("{} image{}{} on {}", items_.size(), items_.size() == 1 ? "" : "s",
                                        has_stream_ ? ", a stream counted as one frame," : "", cpu::instruction_set());
    return report;
  }

  JobSummary run() override {
    if (drawings_) drawings_->begin();
    const uint64_t read_before = detector_->bytes_read();
    detector_->start();
    for (const Item& item : items_) {
      if (!has_stream_) detector_->progress().advance("images", summary_.rows, items_.size(), Progress::Unit::kRows);
      if (item.array) {
        naming(item.name, [&] { detect_array(item); });
      } else {
        detect_files(item);
      }
    }
    if (!has_stream_) detector_->progress().advance("images", items_.size(), items_.size(), Progress::Unit::kRows);
    summary_.passes = summary_.rows;
    summary_.read_bytes = detector_->bytes_read() - read_before;
    return detector_->resources().close(summary_, stopwatch_);
  }

 private:
  struct Item {
    std::string name;
    std::optional<RgbArray> array;
    bool is_stream = false;
    /// Empty if it is not drawn, or is numbered when its turn comes.
    std::string drawing;
  };

  void add(const RgbArray& array) {
    items_.push_back({std::format("array {}", items_.size() + 1), array});
    naming(items_.back().name, [&] {
      check_image_size(array.height, array.width);
      if (array.data == nullptr) throw InputError("it has no data");
      declare({array.height, array.width}, drawings_.has_value());
    });
  }

  void add(const std::string& path) {
    if (is_stream(path)) {
      has_stream_ = true;
      items_.push_back({.name = path, .is_stream = true});
      declare(kPresumedFrame);
    } else if (std::error_code absent; std::filesystem::is_directory(path, absent)) {
      for (const std::string& file : images_in(path)) add_file(file);
    } else {
      add_file(path);
    }
  }

  void add_file(const std::string& path) {
    InputStream input(path);
    Item& item = items_.emplace_back(path);
    naming(path, [&] {
      const ImageHeader header = open_image(input)->header();
      declare(header);
      if (drawings_) item.drawing = drawings_->reserve(path, header.is_jpeg).string();
    });
  }

  void declare(const ImageHeader& header, bool is_copied = true) {
    detector_->make_room(header, is_copied, drawings_.has_value(), work_);
  }

  /// Plans again if an image turns out to need more than was declared, as a stream's may.
  void admit(const ImageHeader& header) {
    declare(header);
    detector_->start();
  }

  void detect_array(const Item& item) {
    const Detection found = detect(item.name, *item.array);
    if (drawings_) {
      Picture copy(*item.array);
      draw(copy, found, false, drawings_->next_frame(false));
    }
    listener_(found);
  }

  void detect_files(const Item& item) {
    InputStream input(item.name);
    if (input.peek().empty()) throw InputError("{} holds no image", input.name());
    do {
      const std::string name = item.is_stream ? std::format("frame {}", ++frames_) : item.name;
      listener_(naming(item.is_stream ? std::format("{}, {}", input.name(), name) : name,
                       [&] { return detect_next(input, name, item.drawing); }));
    } while (item.is_stream && !input.peek().empty());
  }

  Detection detect_next(InputStream& input, const std::string& name, Path drawing) {
    auto decoder = open_image(input);
    admit(decoder->header());
    Picture picture = decoder->decode();
    const ImageHeader header = std::exchange(decoder, nullptr)->header();
    admit(header);
    if (drawings_ && drawing.empty()) drawing = drawings_->next_frame(header.is_jpeg);
    Detection found = detect(name, picture.view());
    if (drawings_) draw(picture, found, header.is_jpeg, drawing);
    return found;
  }

  Detection detect(const std::string& name, const RgbArray& image) {
    Detection found{name, image.height, image.width, detector_->find(image, threshold_)};
    ++summary_.rows;
    return found;
  }

  static void draw(Picture& picture, const Detection& found, bool as_jpeg, const Path& path) {
    draw_objects(picture, found.objects);
    save_image(picture.view(), as_jpeg, path);
  }

  const Stopwatch stopwatch_;
  const std::shared_ptr<PlannedDetector> detector_;
  const double threshold_;
  const DetectionListener listener_;
  std::optional<Drawings> drawings_;
  std::vector<Item> items_;
  bool has_stream_ = false;
  Workload work_;

  size_t frames_ = 0;
  JobSummary summary_{.rows_are_images = true};
};

}  // namespace

std::unique_ptr<Job> make_detect_job(std::shared_ptr<PlannedDetector> detector, const std::vector<ImageInput>& images,
                                     const DetectionOptions& options, DetectionListener listener) {
  return std::make_unique<DetectJob>(std::move(detector), images, options, std::move(listener));
}

std::unique_ptr<Job> Model::detect(const std::vector<ImageInput>& images, const DetectionOptions& options,
                                   const ResourceOptions& resources, DetectionListener listener) {
  return make_detect_job(std::make_shared<PlannedDetector>(*files_, resources), images, options, std::move(listener));
}

}  // namespace pintpot
