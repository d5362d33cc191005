#pragma once

#include <filesystem>

/// The folder tests/data. Only one small file is compiled with its path, which spares caches.
std::filesystem::path test_data();
