// A user's own shader, and what it is given.
#pragma once

#include <pumice/layout.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace pumice::ir {

struct UserKernel {
  enum class Scalar : std::uint8_t { Int, UInt, Float, Bool };
  struct Tensor {
    std::string name;
    bool reads = false;
    bool writes = false;
    pumice::Layout layout;
    int rank = 0;  ///< as the user sees it
  };
  struct Constant {
    std::string name;
    Scalar type = Scalar::Int;
    std::uint32_t bits = 0;  ///< of a specialization constant
  };
  struct Block {
    std::string members;
    std::int64_t bytes = 0;
  };

  /// What SPIR-V that comes compiled declares at a binding.
  struct Declared {
    std::string kind;  ///< as in gpu::Reflection; empty if it declares nothing
    std::int64_t bytes = 0;
  };

  std::string glsl;
  std::array<int, 3> workgroup{};
  std::vector<Tensor> tensors;
  std::vector<Block> blocks;
  std::vector<Constant> push;
  std::vector<Constant> specialization;
  /// In place of `glsl`. Its specialization constants have their values as defaults.
  std::vector<std::uint32_t> spirv;
  std::vector<Declared> declared;  ///< for each tensor
};

}  // namespace pumice::ir
