// What the dev preset parses once, instead of once for each folder.
#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <format>
#include <fstream>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <sstream>
#include <thread>
#include <variant>
#include <vector>

// Using the heaviest templates here instantiates them once for all.
inline nlohmann::ordered_json instantiate_templates() {
  return nlohmann::ordered_json::parse(std::format("[{}, {}]", 1.0, nlohmann::ordered_json().dump()));
}
