// With this in LD_PRELOAD, the process is killed before it renames or removes a file under
// KILL_FOLDER for the KILL_STEP-th time.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// NOLINTBEGIN(*-mt-unsafe, *-parameter-name)
namespace {

void step(const char* path) {
  static long steps = 0;
  if (std::strstr(path, std::getenv("KILL_FOLDER")) == nullptr) return;
  if (++steps == std::strtol(std::getenv("KILL_STEP"), nullptr, 10)) std::raise(SIGKILL);
}

}  // namespace

extern "C" int rename(const char* from, const char* to) noexcept {
  step(to);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

extern "C" int remove(const char* path) noexcept {
  step(path);
  return unlink(path) == 0 ? 0 : rmdir(path);
}
// NOLINTEND(*-mt-unsafe, *-parameter-name)
