#include "formats/guard_expression.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "formats/scanner.h"

namespace pumice::formats {
namespace {

using Step = ir::Guard::Step;

constexpr int kMaxGuardNesting = 256;

/// Python's levels of precedence, from the loosest.
enum class Level : std::uint8_t {
  Or,
  And,
  Not,
  Comparison,
  BitOr,
  BitXor,
  BitAnd,
  Sum,
  Term,
  Sign,
  Power
};

struct Infix {
  std::string_view token;
  Level level;
};

// A token comes before those that it starts with.
constexpr std::array<Infix, 18> kInfixes{{{"or", Level::Or},
                                          {"and", Level::And},
                                          {"==", Level::Comparison},
                                          {"!=", Level::Comparison},
                                          {"<=", Level::Comparison},
                                          {">=", Level::Comparison},
                                          {"<", Level::Comparison},
                                          {">", Level::Comparison},
                                          {"|", Level::BitOr},
                                          {"^", Level::BitXor},
                                          {"&", Level::BitAnd},
                                          {"+", Level::Sum},
                                          {"-", Level::Sum},
                                          {"**", Level::Power},
                                          {"*", Level::Term},
                                          {"//", Level::Term},
                                          {"/", Level::Term},
                                          {"%", Level::Term}}};

class GuardParser final : Scanner {
 public:
  GuardParser(std::string_view text, const SourceLookup& lookup) : Scanner(text), lookup_(lookup) {}

  std::vector<Step> whole() && {
    conditional();
    if (!rest_.empty()) malformed();
    return std::move(steps_);
  }

 private:
  [[noreturn]] void malformed() const override {
    unsupported("it cannot be read at '{}'", rest_.substr(0, 20));
  }

  std::string quoted() {
    const char quote = rest_[0];
    std::string text;
    for (rest_.remove_prefix(1); !rest_.empty() && rest_[0] != quote; rest_.remove_prefix(1)) {
      if (rest_[0] == '\\' && rest_.size() > 1) {
        // Other escapes stay as they are written, and then match no key.
        if (rest_[1] == '\\' || rest_[1] == quote) rest_.remove_prefix(1);
      }
      text += rest_[0];
    }
    expect({&quote, 1});
    return text;
  }

  void add(const Step& step) {
    waiting_ += 1 - step.operands;
    if (waiting_ > ir::Guard::kMaxOperands)
      unsupported("it has over {} operands at a time", ir::Guard::kMaxOperands);
    steps_.push_back(step);
  }

  void apply(std::string_view name, int operands) {
    const auto step = guard_function(name, operands);
    if (!step) unsupported("it calls {} with {} arguments", name, operands);
    add(*step);
  }

  void conditional() {
    int choices = 0;
    for (operation(Level::Or); accept("if"); ++choices) {
      operation(Level::Or);
      expect("else");
      operation(Level::Or);
    }
    while (choices-- > 0) apply("if", 3);
  }

  /// Reads operators of `lowest` or tighter.
  void operation(Level lowest) {
    if (++nesting_ > kMaxGuardNesting) unsupported("it nests over {} deep", kMaxGuardNesting);
    if (accept("not")) {
      operation(Level::Not);
      apply("not", 1);
    } else if (accept("-")) {
      operation(Level::Sign);
      apply("-", 1);
    } else {
      primary();
    }
    for (bool compared = false;;) {
      const auto infix =
          std::ranges::find_if(kInfixes, [&](const Infix& one) { return is_next(one.token); });
      if (infix == kInfixes.end() || infix->level < lowest) break;
      // Python would chain two comparisons, and PyTorch prints none that way.
      if (infix->level == Level::Comparison && std::exchange(compared, true)) malformed();
      expect(infix->token);
      const auto tighter = static_cast<Level>(static_cast<int>(infix->level) + 1);
      operation(infix->level == Level::Power ? Level::Sign : tighter);
      apply(infix->token, 2);
    }
    --nesting_;
  }

  void primary() {
    if (accept("(")) {
      conditional();
      return expect(")");
    }
    if (is_at_digit()) return add({.number = number<double>()});
    std::string name(word());
    if (name == "L" || name == "G") return source(name == "L");
    while (accept(".")) name.append(".").append(word());
    if (name == "True" || name == "False") return add({.number = name == "True" ? 1.0 : 0.0});
    if (name == "math.inf" || name == "inf" || name == "int_oo") return add({.number = INFINITY});
    if (!accept("(")) unsupported("it has the unknown name {}", name);
    int operands = 1;
    for (conditional(); accept(","); ++operands) conditional();
    expect(")");
    apply(name, operands);
  }

  void source(bool local) {
    GuardSource found;
    while (found.kind == Step::Kind::Integer) {
      if (accept(".size()[") || is_next(".stride()[")) {
        found.kind = accept(".stride()[") ? Step::Kind::Stride : Step::Kind::Size;
        found.axis = number<int>();
        expect("]");
      } else if (accept(".storage_offset()")) {
        found.kind = Step::Kind::Offset;
      } else if (accept(".")) {
        found.path.emplace_back(std::string(word()));
      } else if (accept("[")) {
        const bool text = is_next("'") || is_next("\"");
        found.path.push_back(text ? GuardSource::Key(quoted()) : number<std::int64_t>());
        expect("]");
      } else {
        break;
      }
    }
    if (!local) found.path.clear();
    add(lookup_(found));
  }

  const SourceLookup& lookup_;
  std::vector<Step> steps_;
  int nesting_ = 0;
  int waiting_ = 0;
};

}  // namespace

std::vector<Step> parse_guard(std::string_view text, const SourceLookup& lookup) {
  return GuardParser(text, lookup).whole();
}

}  // namespace pumice::formats
