#pragma once

#include <pumice/export.h>

#include <stdexcept>

namespace pumice {

/// Every failure that Pumice reports. The message names the cause.
class PUMICE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  /// Whether the cause is a lack of memory, or a tensor that is too large for the device.
  bool out_of_memory = false;
};

/// The request is valid, but Pumice or this device cannot run it.
class PUMICE_API UnsupportedError : public Error {
 public:
  using Error::Error;
};

}  // namespace pumice
