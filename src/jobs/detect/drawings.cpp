#include "jobs/detect/drawings.h"

#include "media/codecs.h"
#include "os/paths.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {

Path Drawings::reserve(const Path& file, bool is_jpeg) {
  std::error_code absent;
  for (const Path& place : {std::filesystem::absolute(file), std::filesystem::canonical(file, absent)}) {
    if (std::filesystem::equivalent(place.parent_path(), folder_, absent)) {
      throw InputError("--draw {} is the folder that holds it: choose another", folder_.string());
    }
  }
  std::string extension = file.extension().string();
  if (const std::string lower = ascii_lower(extension);
      is_jpeg ? lower != ".jpg" && lower != ".jpeg" : lower != ".png") {
    extension = is_jpeg ? ".jpg" : ".png";
  }
  std::string name = file.stem().string() + extension;
  for (size_t copy = 2; !taken_.insert(name).second; ++copy) {
    name = std::format("{}-{}{}", file.stem().string(), copy, extension);
  }
  return vacant(name);
}

Path Drawings::next_frame(bool is_jpeg) {
  for (;;) {
    const std::string name = std::format("frame-{:06}.{}", ++frames_, is_jpeg ? "jpg" : "png");
    if (!taken_.contains(name)) return vacant(name);
  }
}

Path Drawings::vacant(const std::string& name) const {
  Path path = folder_ / name;
  if (!is_taken(path)) return path;
  if (!is_drawing(path)) {
    throw InputError("{} is in the way of its drawing, and is not one: choose another folder for --draw",
                     path.string());
  }
  if (!overwrite_) {
    throw InputError("its drawing {} exists already: add --overwrite to replace it", path.string());
  }
  return path;
}

void Drawings::begin() const {
  try {
    std::filesystem::create_directories(resolved_path(folder_));
    File::temporary(folder_);
  } catch (const std::runtime_error& error) {
    throw InputError("--draw: cannot write in {}: {}", folder_.string(), error.what());
  }
}

}  // namespace pintpot
