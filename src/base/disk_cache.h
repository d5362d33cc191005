// Files that save time and may be lost. Nothing here throws: a cache that cannot be read or
// written is just a cache that misses.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/files.h"

namespace pumice {

/// PUMICE_CACHE_LIMIT, in bytes. Beyond it the entries that were used least recently go. This alone
/// throws, if the variable is no size.
std::int64_t cache_limit();

/// 128 bits of hash as hexadecimal digits, the same in every process.
std::string fingerprint(std::string_view text);

/// The contents of the entry `name`, if it is there and whole.
std::optional<Bytes> read_cached(const std::string& name);

void write_cached(const std::string& name, std::span<const std::byte> contents);
void remove_cached(const std::string& name);

/// Waits until no other process has this lock, which lasts as long as the result. Reading and
/// writing need none.
std::shared_ptr<void> lock_cache(void (*poll)());

}  // namespace pumice
