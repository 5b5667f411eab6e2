// detect_probe MODEL HEIGHT WIDTH: takes RGB bytes on stdin, and prints the scores of each of three layouts of them.
#include <iostream>
#include <iterator>

#include "pintpot/model.h"

int main(int /*argc*/, char** argv) {
  using namespace pintpot;
  const size_t height = std::stoul(argv[2]);
  const size_t width = std::stoul(argv[3]);
  const auto line = static_cast<ptrdiff_t>(width);
  const std::vector<uint8_t> rgb(std::istreambuf_iterator<char>(std::cin), {});
  std::vector<uint8_t> planes(rgb.size());
  std::vector<uint8_t> bottom_up_bgra(4 * height * width);
  for (size_t i = 0; i < rgb.size(); ++i) {
    const size_t pixel = i / 3;
    planes[i % 3 * height * width + pixel] = rgb[i];
    bottom_up_bgra[4 * ((height - 1 - pixel / width) * width + pixel % width) + 2 - i % 3] = rgb[i];
  }
  const std::vector<ImageInput> arrays{
      RgbArray{rgb.data(), height, width, 3 * line},
      RgbArray{planes.data(), height, width, line, 1, std::ssize(planes) / 3},
      RgbArray{&bottom_up_bgra[4 * (height - 1) * width + 2], height, width, -4 * line, 4, -1}};

  Progress progress;
  Model model({.model = argv[1]}, progress);
  const auto print = [](const Detection& found) {
    std::string scores;
    for (const DetectedObject& object : found.objects)
      scores += std::format("{}{}", scores.empty() ? "" : ",", object.score);
    std::cout << '[' << scores << "]\n";
  };
  DetectionOptions options;
  options.threshold = 0;
  model.detect(arrays, options, {}, print)->run();
}
