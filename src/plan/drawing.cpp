#include "plan/drawing.h"

#include <map>
#include <set>

namespace pumice::plan {
namespace {

/// Text from a model, for use between the quotes of a label.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    if (c == '&') result += "amp;";
  }
  return result;
}

/// Which node last wrote each place. A plan has only byte ranges, which tensors take in turn.
class Writers {
 public:
  void read(const Place& place, std::set<std::string>& sources) {
    for (auto at = first(place); at != written_.end() && at->second.place.overlaps(place); ++at) {
      sources.insert(at->second.node);
      at->second.read = true;
    }
  }

  /// Nothing is computed in vain, so to write over what nobody has read is to update it in place.
  void write(const Place& place, const std::string& node, std::set<std::string>& sources) {
    if (place.bytes == 0) return;
    for (auto at = first(place); at != written_.end() && at->second.place.overlaps(place);) {
      if (!at->second.read && at->second.node != node) sources.insert(at->second.node);
      at = written_.erase(at);
    }
    written_[{place.region, place.end()}] = {place, node};
  }

  /// An input may be in vain.
  void provide(const Place& place, const std::string& node) {
    if (place.bytes > 0) written_[{place.region, place.end()}] = {place, node, true};
  }

 private:
  struct Entry {
    Place place;
    std::string node;
    bool read = false;
  };
  using ByEnd = std::map<std::pair<int, int64_t>, Entry>;

  ByEnd::iterator first(const Place& place) {
    return written_.upper_bound({place.region, place.offset});
  }

  ByEnd written_;
};

std::string draw_one(const Sketch& sketch, int number) {
  const Plan& plan = sketch.plan;
  std::string text =
      fmt::format("  subgraph cluster{} {{\n    label=\"{}\";\n", number, escaped(sketch.title));
  const auto add = [&](const std::string& node, std::string_view shape, const std::string& label,
                       const std::set<std::string>& sources) {
    text += fmt::format("    {} [shape={}, label=\"{}\"];\n", node, shape, label);
    for (const std::string& source : sources) text += fmt::format("    {} -> {};\n", source, node);
  };
  Writers writers;
  for (int i = 0; i < count(sketch.inputs); ++i) {
    const std::string node = fmt::format("input{}_{}", number, i);
    writers.provide(plan.inputs.at(i), node);
    add(node, "ellipse", escaped(sketch.inputs[i]), {});
  }
  for (int i = 0; i < count(plan.steps); ++i) {
    const Step& step = plan.steps[i];
    const std::string node = fmt::format("step{}_{}", number, i);
    std::set<std::string> sources;
    for (const Binding& binding : step.dispatch.bindings)
      if (!binding.writes) writers.read(binding.place, sources);
    for (const Binding& binding : step.dispatch.bindings)
      if (binding.writes && !binding.shared_status) writers.write(binding.place, node, sources);
    add(node, "box",
        fmt::format("{}: {}\\n{}", i, escaped(step.dispatch.label), escaped(step.origin)), sources);
  }
  for (int i = 0; i < count(sketch.outputs); ++i) {
    std::set<std::string> sources;
    writers.read(plan.outputs.at(i), sources);
    add(fmt::format("output{}_{}", number, i), "ellipse", escaped(sketch.outputs[i]), sources);
  }
  return text + "  }\n";
}

}  // namespace

std::string draw(std::span<const Sketch> sketches) {
  std::string text = "digraph plan {\n";
  for (int i = 0; i < count(sketches); ++i) text += draw_one(sketches[i], i);
  return text + "}\n";
}

}  // namespace pumice::plan
