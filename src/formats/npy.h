// NumPy's .npy format, as described in numpy.lib.format.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/platform.h"

namespace pumice::formats {

struct Npy {
  DType dtype = DType::Float32;
  std::vector<std::int64_t> sizes;
  std::span<const std::byte> data;  ///< points into the file
  bool fortran_order = false;
  bool big_endian = false;

  /// Writes the elements in row-major order and in the host's byte order.
  void copy_to(std::span<std::byte> target) const;
};

Npy parse_npy(const Bytes& file);

/// What comes before the elements in a file.
std::string npy_header(DType dtype, std::span<const std::int64_t> sizes);

}  // namespace pumice::formats
