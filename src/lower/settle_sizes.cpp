// Lowering tells what it requires of sizes, so it is tried until it has nothing more to tell.
#include <algorithm>
#include <set>

#include "ir/analysis.h"
#include "lower/lower.h"

namespace pumice::lower {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

using Meanings = std::map<int, Index>;

class Settler {
 public:
  explicit Settler(ir::Model& model) : model_(model) {
    for (const ir::Range& range : model.symbols) greatest_.push_back(range.hi);
  }

  void run() {
    for (std::set<int> open; !(open = open_symbols()).empty();) {
      const Probe trial = probe(model_);
      Shape slacks = trial.requirements;
      std::erase_if(slacks, [&](const Index& slack) {
        const std::set<int> ids = ir::symbols_in({&slack, 1});
        return ids.empty() || *ids.rbegin() >= count(greatest_) || !holds(slack, greatest_);
      });
      Meanings found = ties(slacks);
      if (found.empty()) found = forced(open, slacks);
      if (found.empty() && !trial.failed_node) return;
      put_in(found.empty() ? needed_by(*trial.failed_node, open) : found);
    }
  }

 private:
  std::set<int> open_symbols() const {
    std::set<int> ids;
    for (const std::string& name : model_.main.inputs)
      ids.merge(ir::symbols_in(model_.main.types.at(name).sizes));
    return ids;
  }

  void put_in(const Meanings& meanings) {
    const ir::AtomMap replace = [&](const ir::Atom& atom) -> std::optional<Index> {
      if (atom.kind != ir::Atom::Kind::Symbol || !meanings.contains(atom.id)) return {};
      return meanings.at(atom.id);
    };
    for (const std::string& name : model_.main.inputs) {
      ir::TensorType& type = model_.main.types.at(name);
      for (Shape* sizes : {&type.sizes, &type.strides})
        for (Index& size : *sizes) size = substitute(size, replace);
    }
  }

  static bool holds(const Index& slack, const std::vector<int64_t>& values) {
    try {
      return ir::evaluate(slack, values) >= 0;
    } catch (const Error&) {
      return false;
    }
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

  /// Some operators need static sizes. With all symbols fixed, this frees each that `node` can do
  /// without. If it fails even then, all stay fixed.
  Meanings needed_by(int node, const std::set<int>& open) {
    Meanings fixed;
    for (const int id : open) fixed[id] = greatest_[id];
    const auto types = model_.main.types;
    for (const int id : open) {
      auto freed = fixed.extract(id);
      put_in(fixed);
      if (probe(model_).failed_node.value_or(node + 1) <= node) fixed.insert(std::move(freed));
      model_.main.types = types;
    }
    return fixed;
  }

  ir::Model& model_;
  std::vector<int64_t> greatest_;
};

}  // namespace

void settle_sizes(ir::Model& model) { Settler(model).run(); }

}  // namespace pumice::lower
