// Lowering tells what it requires of sizes, so it is tried until it has nothing more to tell.
#include "ops/settle_sizes.h"

#include <algorithm>
#include <set>

#include "ops/assembly.h"
#include "ops/lower.h"

namespace pumice::ops {
namespace {

using Meanings = std::map<int, Index>;

std::set<int> symbols_in(const Shape& sizes) {
  std::set<int> ids;
  for (const Index& size : sizes) {
    ir::for_each_atom(size, [&](const ir::Atom& atom) {
      if (atom.kind == ir::Atom::Kind::Symbol) ids.insert(atom.id);
    });
  }
  return ids;
}

class Settler {
 public:
  explicit Settler(ir::Model& model) : model_(model) {
    for (const ir::Range& range : model.symbols) greatest_.push_back(range.hi);
  }

  void run() {
    for (std::set<int> open; !(open = open_symbols()).empty();) {
      const Trial trial = try_lowering();
      Meanings found = ties(trial.slacks);
      if (found.empty()) found = forced(open, trial.slacks);
      if (found.empty() && trial.error.empty()) return;
      put_in(found.empty() ? culprits(open, trial.error) : found);
    }
  }

 private:
  struct Trial {
    Shape slacks;  ///< must not be negative
    std::string error;
  };

  std::set<int> open_symbols() const {
    std::set<int> ids;
    for (const std::string& name : model_.main.inputs)
      ids.merge(symbols_in(model_.main.types.at(name).sizes));
    return ids;
  }

  void put_in(const Meanings& meanings) {
    const ir::AtomMap replace = [&](const ir::Atom& atom) -> std::optional<Index> {
      if (atom.kind != ir::Atom::Kind::Symbol || !meanings.contains(atom.id)) return {};
      return meanings.at(atom.id);
    };
    for (const std::string& name : model_.main.inputs) {
      ir::TensorType& type = model_.main.types.at(name);
      for (Shape* sizes : {&type.sizes, &type.strides}) {
        for (Index& size : *sizes) size = substitute(size, replace);
      }
    }
  }

  static bool holds(const Index& slack, const std::vector<int64_t>& values) {
    try {
      return ir::evaluate(slack, values) >= 0;
    } catch (const Error&) {
      return false;
    }
  }

  Trial try_lowering() const {
    Trial trial;
    Assembly assembly;
    try {
      lower_within(assembly, model_, [&](const Port& port) { return assembly.add_input(port); });
    } catch (const Error& error) {
      trial.error = error.what();
    }
    assembly.builder().add_host_step();
    for (const ir::HostStep& step : assembly.builder().host_steps()) {
      for (const ir::Requirement& requirement : step.requirements) {
        const std::set<int> ids = symbols_in({requirement.size});
        const bool of_inputs = !ids.empty() && *ids.rbegin() < count(greatest_);
        if (of_inputs && holds(requirement.size, greatest_))
          trial.slacks.push_back(requirement.size);
      }
    }
    return trial;
  }

  /// A symbol that must equal another, or a multiple of it plus a constant.
  Meanings ties(const Shape& slacks) const {
    const auto is_symbol = [](const ir::Term& term) {
      return term.factors.size() == 1 && term.factors[0]->kind == ir::Atom::Kind::Symbol;
    };
    for (const Index& slack : slacks) {
      if (slack.terms().size() != 2 || !std::ranges::all_of(slack.terms(), is_symbol)) continue;
      if (std::ranges::count(slacks, -slack) == 0) continue;
      const Index zero = slack / slack.terms_gcd();
      for (const int i : {1, 0}) {
        const ir::Term& term = zero.terms()[i];
        if (std::abs(term.coefficient) != 1) continue;
        return {{term.factors[0]->id, Index(term.factors[0]) - zero * term.coefficient}};
      }
    }
    return {};
  }

  /// The symbols for which no lower value will do.
  Meanings forced(const std::set<int>& open, const Shape& slacks) const {
    constexpr int64_t kNear = 256;
    Meanings found;
    for (const int id : open) {
      std::vector<int64_t> values = greatest_;
      const auto allows = [&](int64_t value) {
        values[id] = value;
        return std::ranges::all_of(slacks,
                                   [&](const Index& slack) { return holds(slack, values); });
      };
      bool varies = false;
      for (int64_t less = 1; less < std::min(greatest_[id], kNear) && !varies; ++less)
        varies = allows(greatest_[id] - less) ||
                 allows(std::max<int64_t>(greatest_[id] / (less + 1), 1));
      if (!varies) found[id] = greatest_[id];
    }
    return found;
  }

  /// Some operators need a fixed size. If none alone makes a difference, all are fixed.
  Meanings culprits(const std::set<int>& open, const std::string& error) {
    const auto types = model_.main.types;
    Meanings all;
    for (auto id = open.rbegin(); id != open.rend(); ++id) {
      Meanings one{{*id, greatest_[*id]}};
      put_in(one);
      const bool helps = try_lowering().error != error;
      model_.main.types = types;
      if (helps) return one;
      all.merge(one);
    }
    return all;
  }

  ir::Model& model_;
  std::vector<int64_t> greatest_;
};

}  // namespace

void settle_sizes(ir::Model& model) { Settler(model).run(); }

}  // namespace pumice::ops
