#include <pumice/handle.h>

#include "base/error.h"

namespace pumice::detail {

void throw_moved_from(const char* class_name) {
  fail("this {} was moved from, and cannot be used until it is assigned to", class_name);
}

}  // namespace pumice::detail
