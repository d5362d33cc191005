// With this in LD_PRELOAD, no file grows beyond DISK_BYTES. A write beyond that fails as on a full
// disk, or kills the process if DISK_KILLS is set. RLIMIT_FSIZE would also limit lavapipe's memory.
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

// NOLINTBEGIN(*-mt-unsafe, *-parameter-name)
extern "C" ssize_t write(int file, const void* data, size_t bytes) {
  struct stat status{};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
    return syscall(SYS_write, file, data, bytes);
  const size_t room = std::strtoul(std::getenv("DISK_BYTES"), nullptr, 10) - status.st_size;
  if (room > 0) return syscall(SYS_write, file, data, bytes < room ? bytes : room);
  if (std::getenv("DISK_KILLS") != nullptr) std::raise(SIGKILL);
  errno = ENOSPC;
  return -1;
}

extern "C" ssize_t writev(int file, const iovec* parts, int count) {
  for (int i = 0; i < count; ++i)
    if (parts[i].iov_len > 0) return write(file, parts[i].iov_base, parts[i].iov_len);
  return 0;
}
// NOLINTEND(*-mt-unsafe, *-parameter-name)
