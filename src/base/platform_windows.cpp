#include <windows.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/platform.h"

#ifdef _UCRT
#include <corecrt_startup.h>
#endif

namespace pumice {
namespace {

namespace fs = std::filesystem;

using Handle = std::shared_ptr<void>;

constexpr const wchar_t* kNote = L":pumice";   // An alternate data stream.
constexpr std::size_t kMostAtOnce = 16 << 20;  // Shares of a network fail on much more.
constexpr std::intptr_t kClosed = -1;

std::string narrow(const std::wstring& text) {
  const auto convert = [&](char* to, int room) {
    return ::WideCharToMultiByte(CP_UTF8, 0, text.data(), count(text), to, room, nullptr, nullptr);
  };
  std::string result(convert(nullptr, 0), '\0');
  convert(result.data(), count(result));
  return result;
}

std::wstring wide(const std::string& text) {
  const auto convert = [&](wchar_t* to, int room) {
    return ::MultiByteToWideChar(CP_UTF8, 0, text.data(), count(text), to, room);
  };
  std::wstring result(convert(nullptr, 0), L'\0');
  convert(result.data(), count(result));
  return result;
}

/// The standard library would give it in the user's code page.
std::string last_error() {
  std::array<wchar_t, 512> text{};
  const DWORD code = ::GetLastError();
  const DWORD size = ::FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS,
                                      nullptr, code, 0, text.data(), count(text), nullptr);
  const std::string message = narrow({text.data(), size});
  return fmt::format("{} (error {})", message.substr(0, message.find_last_not_of(". \r\n") + 1),
                     code);
}

void check(BOOL succeeded) {
  if (succeeded == FALSE) throw Error(last_error());
}

// NOLINTNEXTLINE(*-no-int-to-ptr): a handle is a number.
HANDLE handle_of(std::intptr_t handle) { return reinterpret_cast<HANDLE>(handle); }

/// A file or a folder, with which others may do as they like meanwhile.
HANDLE open_shared(const fs::path& path, DWORD access, DWORD creation = OPEN_EXISTING) {
  return ::CreateFileW(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                       nullptr, creation, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
}

/// Null if it could not be opened.
Handle owned(HANDLE handle) {
  return handle == INVALID_HANDLE_VALUE ? Handle() : Handle(handle, ::CloseHandle);
}

OVERLAPPED at_offset(std::uint64_t offset) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32U);
  return place;
}

BOOL delete_when_closed(HANDLE file, bool deletes) {
  FILE_DISPOSITION_INFO disposition{static_cast<BOOLEAN>(deletes)};
  return ::SetFileInformationByHandle(file, FileDispositionInfo, &disposition, sizeof disposition);
}

/// In one step, even if `to` is open. It takes NTFS and Windows 10.
bool rename_as_posix(const fs::path& from, const fs::path& to) {
  constexpr auto kRenameInfoEx = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  struct Request {
    DWORD flags = 3;  // FILE_RENAME_FLAG_REPLACE_IF_EXISTS and FILE_RENAME_FLAG_POSIX_SEMANTICS
    HANDLE root = nullptr;
    DWORD bytes = 0;
    std::array<wchar_t, 32768> name{};
  };
  const auto request = std::make_unique<Request>();
  const DWORD size =
      ::GetFullPathNameW(to.c_str(), count(request->name), request->name.data(), nullptr);
  request->bytes = size * sizeof(wchar_t);
  const Handle file = owned(open_shared(from, DELETE));
  return file && size < request->name.size() &&
         ::SetFileInformationByHandle(file.get(), kRenameInfoEx, request.get(), sizeof(Request));
}

/// An open file cannot be replaced elsewhere, but it can be renamed, and deleted once it is closed.
bool rename_in_two_steps(const fs::path& from, const fs::path& to) {
  const DWORD attributes = ::GetFileAttributesW(to.c_str());
  if ((attributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_READONLY)) != 0) return false;
  const fs::path aside = fs::path(to) += fmt::format(".{:08x}.tmp", std::random_device{}());
  if (!::MoveFileW(to.c_str(), aside.c_str())) return false;
  const bool moved = ::MoveFileW(from.c_str(), to.c_str()) != FALSE;
  moved ? ::DeleteFileW(aside.c_str()) : ::MoveFileW(aside.c_str(), to.c_str());
  return moved;
}

bool rename_patiently(const fs::path& from, const fs::path& to) {
  // Virus scanners and indexers keep a new file to themselves for a moment.
  for (DWORD milliseconds = 1;; milliseconds *= 2) {
    if (::MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH))
      return true;
    const DWORD reason = ::GetLastError();
    if (reason != ERROR_ACCESS_DENIED && reason != ERROR_SHARING_VIOLATION) return false;
    if (rename_as_posix(from, to) || rename_in_two_steps(from, to)) return true;
    ::SetLastError(reason);
    if (milliseconds > 1000) return false;
    ::Sleep(milliseconds);
  }
}

Bytes anonymous(std::size_t size, DWORD kind, DWORD protection) {
  if (size == 0) return {};
  void* address = ::VirtualAlloc(nullptr, size, kind, protection);
  if (address == nullptr) fail("cannot map {} bytes: {}", size, last_error());
  return {Handle(address, [](void* start) { ::VirtualFree(start, 0, MEM_RELEASE); }),
          {static_cast<const std::byte*>(address), size}};
}

}  // namespace

std::string text_of(const fs::path& path) { return narrow(path.native()); }

fs::path path_of(std::string_view text) { return wide(std::string(text)); }

File::File(const fs::path& path, Use use) : draft_(use == Use::Draft ? path : fs::path()) {
  const HANDLE file = use == Use::Draft
                          ? open_shared(path, GENERIC_WRITE | DELETE, CREATE_NEW)
                          : open_shared(path, use == Use::Read ? GENERIC_READ : GENERIC_WRITE);
  check(file != INVALID_HANDLE_VALUE);
  handle_ = reinterpret_cast<std::intptr_t>(file);
  // So Ctrl-C, or any other end of the process, leaves nothing behind.
  if (use == Use::Draft) delete_when_closed(file, true);
}

File::~File() {
  if (handle_ != kClosed) ::CloseHandle(handle_of(handle_));
  if (!draft_.empty()) ::DeleteFileW(draft_.c_str());
}

File::Stamp File::stamp() const {
  BY_HANDLE_FILE_INFORMATION found{};
  check(::GetFileInformationByHandle(handle_of(handle_), &found));
  const auto joined = [](DWORD high, DWORD low) { return std::uint64_t{high} << 32U | low; };
  const FILETIME written = found.ftLastWriteTime;
  return {joined(found.nFileSizeHigh, found.nFileSizeLow),
          static_cast<std::int64_t>(joined(written.dwHighDateTime, written.dwLowDateTime))};
}

std::size_t File::read(std::uint64_t offset, std::span<std::byte> to) const {
  OVERLAPPED place = at_offset(offset);
  DWORD got = 0;
  const auto wanted = static_cast<DWORD>(std::min(to.size(), kMostAtOnce));
  check(::ReadFile(handle_of(handle_), to.data(), wanted, &got, &place) ||
        ::GetLastError() == ERROR_HANDLE_EOF);
  return got;
}

void File::write(std::span<const std::byte> bytes) {
  for (DWORD done = 0; !bytes.empty(); bytes = bytes.subspan(done)) {
    const auto wanted = static_cast<DWORD>(std::min(bytes.size(), kMostAtOnce));
    check(::WriteFile(handle_of(handle_), bytes.data(), wanted, &done, nullptr));
  }
}

void File::seek(std::uint64_t offset) {
  LARGE_INTEGER place{};
  place.QuadPart = static_cast<LONGLONG>(offset);
  check(::SetFilePointerEx(handle_of(handle_), place, nullptr, FILE_BEGIN));
}

void File::keep_as(const fs::path& path) {
  check(delete_when_closed(handle_of(handle_), false));
  check(::CloseHandle(handle_of(std::exchange(handle_, kClosed))));
  check(rename_patiently(draft_, path));
  draft_.clear();
}

void rename_file(const fs::path& from, const fs::path& to) {
  if (!rename_patiently(from, to)) {
    const std::string reason = last_error();
    fail("cannot write {}: {}", text_of(to), reason);
  }
}

void sync_to_disk(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return;  // Renaming has written the names through.
  with_context([&] { return "cannot write " + text_of(path); },
               [&] {
                 const Handle file = owned(open_shared(path, GENERIC_WRITE));
                 check(file && ::FlushFileBuffers(file.get()));
               });
}

// A folder cannot be locked, and a file in it would be in the way. So each folder stands for one
// byte of an empty file, which all processes of this user share.
std::shared_ptr<void> lock_folder(const fs::path& folder, FolderLock kind, void (*poll)()) {
  BY_HANDLE_FILE_INFORMATION found{};
  if (!::GetFileInformationByHandle(owned(open_shared(folder / ".", 0)).get(), &found)) return {};
  const std::uint64_t byte =
      hash_mix(hash_mix(found.dwVolumeSerialNumber, found.nFileIndexHigh), found.nFileIndexLow) / 4;
  std::error_code error;
  const Handle locks =
      owned(open_shared(fs::temp_directory_path(error) / "pumice.lock", GENERIC_READ, OPEN_ALWAYS));
  const DWORD flags =
      LOCKFILE_FAIL_IMMEDIATELY | (kind == FolderLock::Shared ? 0 : LOCKFILE_EXCLUSIVE_LOCK);
  OVERLAPPED place = at_offset(byte);
  while (!::LockFileEx(locks.get(), flags, 0, 1, 0, &place)) {
    if (::GetLastError() != ERROR_LOCK_VIOLATION) return {};
    if (poll != nullptr) poll();
    ::Sleep(5);
  }
  return {nullptr, [locks, byte](void*) {
            OVERLAPPED same = at_offset(byte);
            ::UnlockFileEx(locks.get(), 0, 1, 0, &same);
          }};
}

void set_file_note(const fs::path& path, std::string_view note) {
  // Writing to any of its streams changes the file's time.
  FILETIME written{};
  const Handle file = owned(open_shared(path, FILE_READ_ATTRIBUTES | FILE_WRITE_ATTRIBUTES));
  if (!::GetFileTime(file.get(), nullptr, nullptr, &written)) return;
  DWORD done = 0;
  ::WriteFile(owned(open_shared(fs::path(path) += kNote, GENERIC_WRITE, CREATE_ALWAYS)).get(),
              note.data(), count(note), &done, nullptr);
  ::SetFileTime(file.get(), nullptr, nullptr, &written);
}

std::string file_note(const fs::path& path) {
  std::array<char, 256> note{};
  DWORD got = 0;
  ::ReadFile(owned(open_shared(fs::path(path) += kNote, GENERIC_READ)).get(), note.data(),
             count(note), &got, nullptr);
  return {note.data(), got};
}

Bytes map_zeros(std::size_t size) {
  return anonymous(size, MEM_RESERVE | MEM_COMMIT, PAGE_READONLY);
}

Bytes reserve_addresses(std::size_t size) { return anonymous(size, MEM_RESERVE, PAGE_NOACCESS); }

// Large pages take a privilege here.
void prefer_huge_pages(std::span<std::byte> /*memory*/) {}

std::int64_t free_host_bytes() {
  MEMORYSTATUSEX status{.dwLength = sizeof(MEMORYSTATUSEX)};
  check(::GlobalMemoryStatusEx(&status));
  return static_cast<std::int64_t>(status.ullAvailPhys);
}

// The C library has its own copy of them, which misses what other modules set.
std::string environment(const char* name) {
  const std::wstring key = wide(name);
  std::wstring value(::GetEnvironmentVariableW(key.c_str(), nullptr, 0), L'\0');
  if (!value.empty())
    value.resize(::GetEnvironmentVariableW(key.c_str(), value.data(), count(value)));
  return narrow(value);
}

fs::path default_cache_directory() {
  const std::string local = environment("LOCALAPPDATA");
  return local.empty() ? fs::path() : path_of(local) / "pumice" / "cache";
}

bool errors_go_to_terminal() {
  DWORD mode = 0;
  return ::GetConsoleMode(::GetStdHandle(STD_ERROR_HANDLE), &mode) != FALSE;
}

// A DLL's own atexit() runs its handlers after the other threads have been killed, with whatever
// locks they held. The table of the shared C library runs before that.
void call_at_exit([[maybe_unused]] void (*handler)()) {
#if defined(_UCRT) && (defined(_DLL) || defined(__MINGW32__))
  constexpr DWORD kNeverUnload =
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
  HMODULE own = nullptr;
  if (::GetModuleHandleExW(kNeverUnload, kNote, &own)) ::_crt_atexit(handler);
#endif
}

void call_in_forks(void (* /*handler*/)()) {}

void skip_inherited_exit_handlers() {}

}  // namespace pumice
