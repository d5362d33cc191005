#include "data.h"

#include "base/files.h"

std::filesystem::path test_data() { return pumice::path_of(PUMICE_TEST_DATA); }
