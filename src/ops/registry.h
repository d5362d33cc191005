#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "builder/call.h"

namespace pumice::ops {

/// What an operator does where an argument is complex. It also gets the builder for reals.
using ComplexRule = std::function<Item(const Call&, const Build&)>;

struct Operator {
  std::vector<Parameter> parameters;
  Build build;
  /// Without one, `build` is tried, which serves if it only makes views and copies.
  ComplexRule for_complex = {};
};

/// An operator together with the way its result is used.
struct Form {
  enum class Kind : std::uint8_t {
    Plain,
    InPlace,  ///< add_: the result is written to the first argument
    Out,      ///< add.out: the result is written to the argument `out`
    Copy,     ///< view_copy: the result does not alias
  };
  const Operator* op = nullptr;
  Kind kind = Kind::Plain;

  /// Those of a call that the operator itself takes.
  Given own_arguments(Given given) const;
};

class Registry {
 public:
  /// Defines an operator by a short form of its schema:
  ///
  ///     add.Tensor|Scalar(self, other, alpha=1)
  ///
  /// Parameters have PyTorch's names, order and defaults. One that cannot change the result is
  /// marked `~name`; any other that the builder leaves unread must have its default. With no
  /// overload, "default" is meant. A name outside `aten` is given in full, after a colon:
  /// `:_operator.add(a, b)`. In-place, out= and _copy forms come for free.
  ///
  /// Where only the kinds of the arguments tell two overloads apart, one has `int`, `bool`,
  /// `tensor` or `list` before a name, or Python's `*`. A default, and the names dtype and
  /// generator, tell a kind too.
  void def(std::string_view schema, const Build& build);

  /// Gives a rule to all overloads of the operators in `names`, which has spaces between them.
  void def_complex(std::string_view names, const ComplexRule& rule);

  /// `arguments` are the names that a call uses, which choose among the forms with out=.
  std::optional<Form> find(const std::string& target,
                           const std::vector<std::string>& arguments) const;

  /// By target, such as "aten.add.Tensor".
  const std::map<std::string, Operator>& operators() const { return operators_; }

 private:
  const Operator* exact(const std::string& target) const;

  std::map<std::string, Operator> operators_;
};

/// The registry with every built-in operator.
const Registry& builtin_operators();

// These three know the operators that users have added, too. Threads may call them at once.

std::optional<Form> find_operator(const std::string& target,
                                  const std::vector<std::string>& arguments);
/// The targets that may exist for a name such as "aten.add_".
std::vector<std::string> overloads_of(const std::string& name);
void add_operator(const std::string& target, std::string_view parameters, const Build& build);

/// Runs an operator's builder and applies its form.
Item apply(Builder& builder, const Form& form, const Given& given);

/// For an operator that is defined over another, whose first argument and result are tensors.
Tensor apply_builtin(const std::string& target, const List& arguments);

}  // namespace pumice::ops
