#include "train/run_folder.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <vector>

#include "checkpoint/config.h"
#include "os/file_stream.h"
#include "util/json.h"

namespace pintpot {
namespace {

constexpr size_t kMostPoints = 400;
constexpr double kWidth = 720, kHeight = 420, kLeft = 72, kRight = 692, kTop = 48, kBottom = 364;

struct Point {
  double step = 0;
  double loss = 0;
  size_t count = 0;
};

struct Curve {
  const char* key;
  const char* label;
  const char* colour;
  std::vector<Point> points = std::vector<Point>(kMostPoints);
};

/// Round numbers that cover a range, and where a number lies between two coordinates.
struct Axis {
  Axis(double least, double most, double finest_tick, double start, double end) : from(start), to(end) {
    const double rough = std::max((most - least) / 5, finest_tick);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    tick = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    low = std::floor(least / tick) * tick;
    ticks = std::max(1, static_cast<int>(std::ceil((most - low) / tick)));
  }

  double place(double value) const { return from + (to - from) * (value - low) / (ticks * tick); }

  double from, to, tick, low;
  int ticks;
};

void read_curves(const Path& log, size_t total_steps, std::vector<Curve>& curves) {
  FileStream file(log);
  for (std::string line; std::getline(file, line);) {
    const Config report(parse_json(line, log.string()), log);
    const size_t step = std::min(report.count("step"), total_steps);
    for (Curve& curve : curves) {
      const auto loss = report.find<double>(curve.key);
      Point& point = curve.points[(step - 1) * kMostPoints / total_steps];
      if (loss) point = {point.step + step, point.loss + *loss, point.count + 1};
    }
  }
  for (Curve& curve : curves) {
    std::erase_if(curve.points, [](const Point& point) { return point.count == 0; });
    for (Point& point : curve.points) point = {point.step / point.count, point.loss / point.count, 1};
  }
  std::erase_if(curves, [](const Curve& curve) { return curve.points.empty(); });
}

std::string text_at(double x, double y, std::string_view anchor, std::string_view text) {
  return std::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor, text);
}

std::string line(double x1, double y1, double x2, double y2, std::string_view colour, int width) {
  return std::format("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}' stroke-width='{}'/>\n", x1, y1, x2, y2, colour,
                     width);
}

std::string draw_grid(const Axis& steps, const Axis& losses) {
  constexpr const char* kGrey = "#e3e3e3";
  std::string svg;
  for (int i = 0; i <= losses.ticks; ++i) {
    const double loss = losses.low + i * losses.tick, y = losses.place(loss);
    svg += line(kLeft, y, kRight, y, kGrey, 1) + text_at(kLeft - 8, y + 4, "end", std::format("{:.6g}", loss));
  }
  for (int i = 0; i <= steps.ticks; ++i) {
    const double step = i * steps.tick, x = steps.place(step);
    svg += line(x, kTop, x, kBottom, kGrey, 1) + text_at(x, kBottom + 20, "middle", std::format("{:.0f}", step));
  }
  return svg + text_at((kLeft + kRight) / 2, kHeight - 14, "middle", "step") +
         text_at(kLeft - 8, kTop - 20, "end", "loss");
}

std::string draw_curve(const Curve& curve, const Axis& steps, const Axis& losses) {
  constexpr size_t kMostDots = 40;
  std::string points, dots;
  for (const Point& point : curve.points) {
    const double x = steps.place(point.step), y = losses.place(point.loss);
    points += std::format("{:.1f},{:.1f} ", x, y);
    dots += std::format("<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'/>\n", x, y, curve.colour);
  }
  return std::format("<polyline points='{}' fill='none' stroke='{}' stroke-width='1.6' stroke-linejoin='round'/>\n{}",
                     points, curve.colour, curve.points.size() <= kMostDots ? dots : "");
}

}  // namespace

std::string plot_losses(const Path& log, size_t total_steps) {
  std::vector<Curve> curves = {{"loss", "training", "#0072b2"}, {"eval_loss", "held out", "#d55e00"}};
  read_curves(log, total_steps, curves);
  std::vector<double> all;
  for (const Curve& curve : curves) {
    for (const Point& point : curve.points) all.push_back(point.loss);
  }
  if (all.empty()) all.push_back(0);
  const auto [least, most] = std::ranges::minmax(all);
  const Axis steps(0, total_steps, 1, kLeft, kRight);
  const Axis losses(least, most, std::max(most / 1000, 1e-9), kBottom, kTop);

  std::string svg = std::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' font-family='sans-serif' "
      "font-size='13' fill='#222'>\n<title>Loss by step</title>\n<rect width='{0}' height='{1}' fill='white'/>\n",
      kWidth, kHeight);
  svg += draw_grid(steps, losses);
  double legend = kRight - 100.0 * curves.size();
  for (const Curve& curve : curves) {
    svg += draw_curve(curve, steps, losses) + line(legend, kTop - 24, legend + 22, kTop - 24, curve.colour, 3) +
           text_at(legend + 28, kTop - 20, "start", curve.label);
    legend += 100;
  }
  return svg + "</svg>\n";
}

}  // namespace pintpot
