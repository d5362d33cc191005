#include "ir/attention.h"

namespace pumice::ir {

std::optional<Value> as_attention(Value value) {
  using Operand = AttentionOperand;
  const Atom* key = value.inner.at(0).as_atom();
  const Atom* depth = value.inner.at(1).as_atom();
  const auto fits = [](const Index& size) {
    return size.is_constant() && size.offset() > 0 && size.offset() <= kMaxHeadSize;
  };
  if (key == nullptr || depth == nullptr || key->a.is(0) || !fits(depth->a)) return {};
  if (value.operands[Operand::Value]->dtype != DType::Float32 ||
      value.operands[Operand::Query]->dtype != DType::Float32)
    return {};
  const auto uses = [&](int operand, int var) { return uses_var(value.operands[operand], var); };
  if (uses(Operand::Query, key->id)) return {};

  value.rows.clear();
  value.columns.clear();
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (uses(Operand::Key, axis)) continue;
    if (!uses(Operand::Value, axis)) {
      value.rows.push_back(axis);
    } else if (!uses(Operand::Query, axis) && !uses(Operand::Score, axis) &&
               fits(value.sizes[axis])) {
      value.columns = {axis};
    }
  }
  if (value.columns.empty()) return {};
  value.primitive = Primitive::Attention;
  return value;
}

}  // namespace pumice::ir
