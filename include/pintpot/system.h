#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "pintpot/size.h"

// What the front ends need from the operating system. Each system implements it in its own folder of src/os.
namespace pintpot {

/// The value of the first of these variables that is set and not empty.
std::optional<std::string> environment_variable(std::initializer_list<const char*> names);

/// `path` with a leading `~` or `~user` replaced by that home folder, as a shell would have done.
std::string expand_home(const std::string& path);

/// The whole of a small file. Throws InputError if it is larger than `limit`.
std::string read_file(const std::filesystem::path& path, uint64_t limit = 16 * kMiB);

/// Like free(), but returns a large block's pages to the kernel, however the heap is tuned.
void free_tightly(void* block);

/// A file with no name, so that it vanishes with the process however that ends. All methods throw Error.
class ScratchFile {
 public:
  /// Creates it in `folder`, or else in the default scratch folder.
  static std::unique_ptr<ScratchFile> create(const std::optional<std::string>& folder);
  virtual ~ScratchFile() = default;

  virtual void read(uint64_t offset, std::span<char> bytes) const = 0;
  virtual void write(uint64_t offset, std::string_view bytes) = 0;
  virtual void drop_cached_pages() const = 0;
};

// The rest is for programs. A library leaves its host's heap, signals and terminal alone.

/// Call first in main(). It makes the heap give back what it frees, lets a signal wait until unfinished files are
/// removed, and keeps later files from taking the place of a closed stdin, stdout or stderr.
void own_process();

/// From now on, SIGINT, SIGTERM and SIGHUP only make stop_was_signalled() true, and SIGPIPE does not end the program.
void catch_stop_signals();
bool stop_was_signalled();

/// From now on, writing to a pipe that has lost its reader fails instead of ending the program.
void outlive_closed_pipes();

/// While it lives, Ctrl-C is recorded and does not end the program.
class CtrlC {
 public:
  CtrlC();
  CtrlC(const CtrlC&) = delete;
  ~CtrlC();

  static bool was_pressed();

 private:
  void (*usual_handler_)(int);
};

enum class StandardStream : uint8_t { kInput, kOutput, kError };

bool is_terminal(StandardStream stream);
/// The width of stderr's terminal, or 80.
size_t terminal_columns();
/// The columns that one UTF-8 character takes on a terminal.
int display_width(std::string_view character);

/// Returns the number of bytes read: 0 at the end of the input, and nothing on a timeout. Throws InputError.
std::optional<size_t> read_stdin(std::span<char> buffer, std::chrono::milliseconds timeout);

/// Turns off line editing and echo on stdin's terminal. A fatal signal is deferred until the settings are restored.
class RawTerminal {
 public:
  /// The user's own settings for what a key does.
  enum class Key : uint8_t { kOther, kEndOfFile, kEraseCharacter, kEraseWord, kEraseLine };

  /// Null if stdin is not a terminal.
  static std::unique_ptr<RawTerminal> open();
  virtual ~RawTerminal() = default;

  /// Turns editing off again, as is needed after Ctrl-Z, when the shell has restored its own settings.
  virtual void refresh() = 0;
  /// Whether the terminal had already cut a long line short when it was opened.
  virtual bool had_overflowed() const = 0;
  virtual Key meaning_of(char key) const = 0;
  /// Writes to the terminal itself, wherever stdout and stderr lead, unless the user had turned echo off.
  virtual void echo(std::string_view text) = 0;
};

}  // namespace pintpot
