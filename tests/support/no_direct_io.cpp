// Preloaded into a program, makes every file system look like one that has no direct transfers.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>

extern "C" int fcntl(int descriptor, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  const long argument = va_arg(arguments, long);
  va_end(arguments);
  if (command == F_SETFL && (argument & O_DIRECT) != 0) {
    errno = EINVAL;
    return -1;
  }
  return syscall(SYS_fcntl, descriptor, command, argument);
}
