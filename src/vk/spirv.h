// The words of a SPIR-V module: their validation, their instructions and their constants.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#define SPV_ENABLE_UTILITY_CODE
#include <glslang/SPIRV/spirv.hpp11>

namespace pumice::gpu::spirv {

using Id = std::uint32_t;
using Words = std::span<const std::uint32_t>;

/// Throws unless Vulkan 1.`minor` takes the module. All else here relies on that.
void validate(Words module, int minor);

/// With these defaults for its specialization constants, by their ids.
std::vector<std::uint32_t> specialized(Words module, const std::map<Id, std::uint32_t>& values);

struct Instruction {
  spv::Op op{};
  Words operands;
};

/// It refers to the words that it is made from.
class Module {
 public:
  explicit Module(Words words);

  const std::vector<Instruction>& instructions() const { return instructions_; }
  const Instruction& operator[](Id id) const { return definitions_.at(id); }

  /// The argument of a decoration, which is 0 if it takes none.
  std::optional<std::uint32_t> decoration(Id id, spv::Decoration kind, int member = -1) const;
  /// Whether integer() can work it out, from the defaults of specialization constants.
  bool is_known(Id id) const { return bits_.contains(id); }
  std::int64_t integer(Id id) const;

 private:
  std::optional<std::uint64_t> evaluate(const Instruction& constant) const;
  std::optional<std::uint64_t> operate(spv::Op op, Words arguments) const;
  std::int64_t as_signed(Id id) const;
  int width_of(Id id) const;

  std::vector<Instruction> instructions_;
  std::unordered_map<Id, Instruction> definitions_;
  std::map<std::tuple<Id, spv::Decoration, int>, std::uint32_t> decorations_;
  std::unordered_map<Id, std::uint64_t> bits_;  ///< of the integers and bools that are constants
};

}  // namespace pumice::gpu::spirv
