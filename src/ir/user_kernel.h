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

  std::string glsl;
  std::array<int, 3> workgroup{};
  std::vector<Tensor> tensors;
  std::vector<Block> blocks;
  std::vector<Constant> push;
  std::vector<Constant> specialization;
};

}  // namespace pumice::ir
