// How the floats among an eager call's arguments reach its shaders.
#pragma once

#include "api/eager.h"

namespace pumice::api {

enum class Floats : std::uint8_t {
  Fixed,   ///< in their text
  Narrow,  ///< at run time, as a float32
  Wide,    ///< at run time, as three float32 whose sum is the float64
};

/// What to try first.
Floats floats_for(const Arguments& arguments, DType default_float);

/// The words that a number takes; 0 if it is fixed.
int words_of(double number, Floats floats);
void add_words(double number, Floats floats, Operands& operands);
/// The number in the `size` symbols from `first` on.
ir::Expr from_words(int first, int size);

}  // namespace pumice::api
