#pragma once

#include <deque>

#include "call.h"

namespace pintpot::python {

/// Rows from _inputs.py: a path, or an iterator of JSON objects that must outlive this. Construct it with the GIL.
class GivenRows {
 public:
  explicit GivenRows(nb::handle rows);

  bool is_none() const { return rows_.is_none(); }
  const std::optional<std::string>& path() const { return path_; }
  /// Null for None. `name` is what messages call a row.
  std::unique_ptr<RowSource> open(const RowFormat& format, Progress& progress, const char* name = "row") const;

 private:
  nb::handle rows_;
  std::optional<std::string> path_;
};

/// Paths, and buffer views that pin their arrays while this lives. Construct and destroy it with the GIL.
class GivenImages {
 public:
  /// Throws InputError for an array that is not an image.
  explicit GivenImages(nb::handle images);

  const std::vector<ImageInput>& inputs() const { return inputs_; }

 private:
  struct View {
    explicit View(nb::handle array);
    View(const View&) = delete;
    ~View() { PyBuffer_Release(&buffer); }

    Py_buffer buffer{};
  };

  std::deque<View> views_;
  std::vector<ImageInput> inputs_;
};

}  // namespace pintpot::python
