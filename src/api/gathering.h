#pragma once

#include <unordered_map>

#include "api/eager.h"

namespace pumice::api {

/// Eager calls that wait to be launched together, such as an optimizer's for each parameter.
class Gathering {
 public:
  explicit Gathering(Device::Impl& device) : device_(device) {}

  /// Comes before each call. It launches what has gathered, if the call must follow any of that.
  void order_before(const Compiled& compiled, const Operands& operands);
  void add(runtime::Job job);
  void launch();

 private:
  struct Touch {
    std::int64_t begin;
    std::int64_t end;
    bool writes;
  };

  Device::Impl& device_;
  std::vector<runtime::Job> jobs_;
  std::unordered_map<std::uint64_t, std::vector<Touch>> touched_;  ///< by memory
};

}  // namespace pumice::api
