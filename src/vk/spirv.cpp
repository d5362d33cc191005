// Comments give the operands that the specification lists.
#include "vk/spirv.h"

#include <algorithm>
#include <spirv-tools/libspirv.hpp>

#include "base/error.h"
#include "base/math.h"

namespace pumice::gpu::spirv {
namespace {

using enum spv::Op;

constexpr std::size_t kHeaderWords = 5;

std::optional<std::uint64_t> on_unsigned(spv::Op op, std::uint64_t a, std::uint64_t b) {
  if (op == OpIAdd) return a + b;
  if (op == OpISub) return a - b;
  if (op == OpIMul) return a * b;
  if (op == OpUDiv && b != 0) return a / b;
  if (op == OpUMod && b != 0) return a % b;
  if (op == OpShiftLeftLogical && b < 64) return a << b;
  if (op == OpShiftRightLogical && b < 64) return a >> b;
  if (op == OpBitwiseAnd || op == OpLogicalAnd) return a & b;
  if (op == OpBitwiseOr || op == OpLogicalOr) return a | b;
  if (op == OpBitwiseXor) return a ^ b;
  if (op == OpIEqual || op == OpLogicalEqual) return a == b;
  if (op == OpINotEqual || op == OpLogicalNotEqual) return a != b;
  if (op == OpULessThan) return a < b;
  if (op == OpULessThanEqual) return a <= b;
  if (op == OpUGreaterThan) return a > b;
  if (op == OpUGreaterThanEqual) return a >= b;
  return {};
}

std::optional<std::int64_t> on_signed(spv::Op op, std::int64_t a, std::int64_t b) {
  const bool divides = b != 0 && (b != -1 || a != std::numeric_limits<std::int64_t>::min());
  if (op == OpSDiv && divides) return a / b;
  if (op == OpSRem && divides) return a % b;
  if (op == OpSMod && divides) return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
  if (op == OpShiftRightArithmetic && b >= 0 && b < 64) return a >> b;
  if (op == OpSLessThan) return a < b;
  if (op == OpSLessThanEqual) return a <= b;
  if (op == OpSGreaterThan) return a > b;
  if (op == OpSGreaterThanEqual) return a >= b;
  return {};
}

}  // namespace

void validate(Words module, int minor) {
  if (module.size() < kHeaderWords || module[0] != spv::MagicNumber)
    fail("it is not SPIR-V, which starts with the word {:#010x}", spv::MagicNumber);
  constexpr std::array kTargets{SPV_ENV_VULKAN_1_1, SPV_ENV_VULKAN_1_2, SPV_ENV_VULKAN_1_3};
  spvtools::SpirvTools tools(kTargets.at(minor - 1));
  std::string complaint;
  tools.SetMessageConsumer([&](spv_message_level_t level, const char* /*file*/,
                               const spv_position_t& /*position*/, const char* message) {
    if (level <= SPV_MSG_ERROR && complaint.empty()) complaint = message;
  });
  if (!tools.Validate(module.data(), module.size()))
    fail("its SPIR-V is not valid: {}", complaint.substr(0, complaint.find('\n')));
}

// A constant has its type, its result, and unless it is a bool its words.
std::vector<std::uint32_t> specialized(Words module, const std::map<Id, std::uint32_t>& values) {
  std::vector<std::uint32_t> words(module.begin(), module.end());
  const Module parsed(module);
  for (const auto& [op, operands] : parsed.instructions()) {
    if (op != OpSpecConstant && op != OpSpecConstantTrue && op != OpSpecConstantFalse) continue;
    const std::optional<Id> id = parsed.decoration(operands[1], spv::Decoration::SpecId);
    if (!id || !values.contains(*id)) continue;
    const std::ptrdiff_t at = operands.data() - module.data();
    if (op != OpSpecConstant) {
      words[at - 1] = (words[at - 1] & ~spv::OpCodeMask) |
                      static_cast<std::uint32_t>(values.at(*id) != 0 ? OpSpecConstantTrue
                                                                     : OpSpecConstantFalse);
    } else if (parsed[operands[0]].operands[1] == 32) {
      words[at + 2] = values.at(*id);
    } else {
      unsupported("the specialization constant {} does not have 32 bits", *id);
    }
  }
  return words;
}

Module::Module(Words words) {
  for (Words rest = words.subspan(kHeaderWords); !rest.empty();) {
    const std::size_t size = rest[0] >> spv::WordCountShift;
    const Instruction added{static_cast<spv::Op>(rest[0] & spv::OpCodeMask),
                            rest.subspan(1, size - 1)};
    rest = rest.subspan(size);
    instructions_.push_back(added);
    const auto& [op, operands] = added;
    if (op == OpDecorationGroup) unsupported("its SPIR-V has groups of decorations");
    if (op == OpDecorate || op == OpMemberDecorate) {
      // The target, perhaps a member, the decoration, its arguments.
      const std::size_t at = op == OpDecorate ? 1 : 2;
      decorations_[{operands[0], static_cast<spv::Decoration>(operands[at]),
                    op == OpDecorate ? -1 : static_cast<int>(operands[1])}] =
          operands.size() > at + 1 ? operands[at + 1] : 0;
    }
    bool has_result = false;
    bool has_type = false;
    spv::HasResultAndType(op, &has_result, &has_type);
    if (has_result) definitions_[operands[has_type ? 1 : 0]] = added;
    if (!has_type || width_of(operands[1]) == 0) continue;
    if (const std::optional<std::uint64_t> bits = evaluate(added))
      bits_[operands[1]] = *bits & (~std::uint64_t{0} >> (64 - width_of(operands[1])));
  }
}

std::optional<std::uint32_t> Module::decoration(Id id, spv::Decoration kind, int member) const {
  const auto found = decorations_.find({id, kind, member});
  return found != decorations_.end() ? std::optional(found->second) : std::nullopt;
}

// A type of integers has its result, its width and its sign.
int Module::width_of(Id id) const {
  const auto& [op, operands] = (*this)[(*this)[id].operands[0]];
  return op == OpTypeInt ? static_cast<int>(operands[1]) : static_cast<int>(op == OpTypeBool);
}

std::int64_t Module::as_signed(Id id) const {
  const int unused = 64 - width_of(id);
  return static_cast<std::int64_t>(bits_.at(id) << unused) >> unused;
}

std::int64_t Module::integer(Id id) const {
  if (!is_known(id)) unsupported("a size cannot be worked out from its constants");
  const Instruction& type = (*this)[(*this)[id].operands[0]];
  return type.op == OpTypeInt && type.operands[2] != 0 ? as_signed(id)
                                                       : static_cast<std::int64_t>(bits_.at(id));
}

std::optional<std::uint64_t> Module::evaluate(const Instruction& constant) const {
  const auto& [op, operands] = constant;
  if (op == OpConstantNull || op == OpConstantFalse || op == OpSpecConstantFalse) return 0;
  if (op == OpConstantTrue || op == OpSpecConstantTrue) return 1;
  if (op == OpConstant || op == OpSpecConstant)
    return (operands.size() > 3 ? std::uint64_t{operands[3]} << 32U : 0) | operands[2];
  if (op != OpSpecConstantOp) return {};
  return operate(static_cast<spv::Op>(operands[2]), operands.subspan(3));
}

std::optional<std::uint64_t> Module::operate(spv::Op op, Words arguments) const {
  if (op == OpCompositeExtract) {
    Id part = arguments[0];
    for (const std::uint32_t index : arguments.subspan(1)) {
      const auto whole = definitions_.find(part);
      if (whole == definitions_.end()) return {};
      const auto& [kind, operands] = whole->second;
      if ((kind != OpConstantComposite && kind != OpSpecConstantComposite) ||
          index >= operands.size() - 2)
        return {};
      part = operands[2 + index];
    }
    return is_known(part) ? std::optional(bits_.at(part)) : std::nullopt;
  }
  if (!std::ranges::all_of(arguments, [&](Id id) { return is_known(id); })) return {};
  const std::uint64_t first = bits_.at(arguments[0]);
  if (op == OpSelect) return bits_.at(arguments[first != 0 ? 1 : 2]);
  if (op == OpUConvert) return first;
  if (op == OpSConvert) return as_signed(arguments[0]);
  if (op == OpSNegate) return ~first + 1;
  if (op == OpNot || op == OpLogicalNot) return ~first;
  if (arguments.size() != 2) return {};
  if (const auto bits = on_unsigned(op, first, bits_.at(arguments[1]))) return bits;
  return on_signed(op, as_signed(arguments[0]), as_signed(arguments[1]));
}

}  // namespace pumice::gpu::spirv
