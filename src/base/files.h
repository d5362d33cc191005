// Whole files, read and written.
#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <span>

#include "base/bytes.h"
#include "base/platform.h"

namespace pumice {

/// A whole file, which stays open. It verifies until the file is written to.
Bytes open_file(const std::filesystem::path& path);

/// Has `write` fill a new file, which then takes the name, so that nobody sees a part of it.
void replace_file(const std::filesystem::path& path, const std::function<void(File&)>& write);
void write_file(const std::filesystem::path& path,
                std::initializer_list<std::span<const std::byte>> parts);

}  // namespace pumice
