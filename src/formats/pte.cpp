// What lies around an ExecuTorch method: the file's segments, the .ptd files, and the signature.
#include "formats/pte.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/files.h"
#include "formats/pte_graph.h"

namespace pumice::formats {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

// Each file's own header follows the FlatBuffer's eight bytes, and tells where segments start.
constexpr int kHeader = 8;
constexpr int kPteSegments = 24;
constexpr int kPtdSegments = 32;

/// A file with no segments has the `base` 0.
Bytes before_segments(const Bytes& file, std::uint64_t base) {
  return base == 0 ? file : file.part(0, std::min<std::uint64_t>(base, file.data.size()));
}

std::vector<Bytes> segments_of(const Bytes& file, const std::vector<Record>& records,
                               std::uint64_t base) {
  const Bytes all =
      checked_part(file, base, file.data.size() - std::min<std::uint64_t>(base, file.data.size()));
  std::vector<Bytes> segments;
  for (const Record& record : records) {
    segments.push_back(checked_part(all, record.number<std::uint64_t>(SegmentField::Offset),
                                    record.number<std::uint64_t>(SegmentField::Size)));
  }
  return segments;
}

/// Data by key. The .ptd files are opened only if the program itself lacks a key.
class NamedData {
 public:
  NamedData(fs::path program, fs::path given)
      : program_(std::move(program)), given_(std::move(given)) {}

  void add(const fs::path& file, const std::vector<Record>& named,
           const std::vector<Bytes>& segments) {
    for (const Record& one : named) {
      const Bytes& bytes =
          entry(segments, one.number<std::uint32_t>(NamedField::Segment), "segment");
      entries_[one.text(NamedField::Key)].push_back(
          {file, bytes, file == program_ ? Record() : one.child(NamedField::Layout)});
    }
  }

  Bytes find(const std::string& key, const ir::TensorType& type) {
    if (!entries_.contains(key) && !std::exchange(opened_, true))
      for (const fs::path& file : candidates())
        with_context([&] { return text_of(file); }, [&] { open(file); });
    if (!entries_.contains(key)) {
      fail("the weight {} is kept in a .ptd file, but {}; name that file with the option data", key,
           given_.empty() ? "none beside the model has it" : "not in " + text_of(given_));
    }
    const std::vector<Entry>& found = entries_[key];
    for (const Entry& other : found) {
      if (found[0].file == program_ || &other == found.data() ||
          other.bytes.in_memory().text() == found[0].bytes.in_memory().text())
        continue;
      fail("both {} and {} have a weight {}; name one with the option data", text_of(found[0].file),
           text_of(other.file), key);
    }
    if (const Record& layout = found[0].layout) {
      const auto sizes = layout.numbers<std::int32_t>(LayoutField::Sizes);
      const ir::Shape shape(sizes.begin(), sizes.end());
      const DType dtype = scalar_type(layout.number<std::int8_t>(LayoutField::Type));
      if (dtype != type.dtype || ir::product(shape) != ir::product(type.sizes)) {
        fail("{} has the weight {} as {} {}, but the model needs {} {}", text_of(found[0].file),
             key, dtype, ir::to_string(shape), type.dtype, ir::to_string(type.sizes));
      }
    }
    return found[0].bytes;
  }

  const std::vector<fs::path>& files() const { return files_; }

 private:
  struct Entry {
    fs::path file;
    Bytes bytes;
    Record layout;
  };

  std::vector<fs::path> candidates() const {
    std::error_code error;
    if (given_.empty() && program_.empty()) return {};
    if (!given_.empty() && !fs::is_directory(given_, error)) return {given_};
    const fs::path namesake = fs::path(program_).replace_extension(".ptd");
    if (given_.empty() && fs::exists(namesake, error)) return {namesake};
    const fs::path folder = given_.empty() ? fs::absolute(program_, error).parent_path() : given_;
    std::vector<fs::path> files;
    for (const auto& file : fs::directory_iterator(folder, error))
      if (file.path().extension() == ".ptd") files.push_back(file.path());
    std::ranges::sort(files);
    return files;
  }

  void open(const fs::path& path) {
    const Bytes file = open_file(files_.emplace_back(path));
    const bool has_header = tag_at(file, kHeader) == "FH01";
    const std::uint64_t base = has_header ? number_at<std::uint64_t>(file, kPtdSegments) : 0;
    const Record root(before_segments(file, base), "FT01");
    if (!has_header) fail("its header is not FH01");
    add(path, root.children(FlatTensorField::Named),
        segments_of(file, root.children(FlatTensorField::Segments), base));
  }

  fs::path program_;
  fs::path given_;
  bool opened_ = false;
  std::vector<fs::path> files_;
  std::map<std::string, std::vector<Entry>> entries_;
};

/// By name. With none `wanted`, all.
std::map<std::string, Record> find_methods(const Record& program,
                                           const std::vector<std::string>& wanted) {
  std::map<std::string, Record> all;
  for (const Record& plan : program.children(ProgramField::Plans))
    all.emplace(plan.text(PlanField::Name), plan);
  if (all.empty()) fail("it has no methods");
  std::map<std::string, Record> found;
  for (std::string name : wanted) {
    if (name.empty()) name = all.size() == 1 ? all.begin()->first : "forward";
    if (!all.contains(name))
      fail("it has no method {}; choose among {} with the option method", name,
           std::views::keys(all));
    found[name] = all[name];
  }
  return wanted.empty() ? all : found;
}

/// The leaves of one of PyTorch's serialized tree specs. Some builds of ExecuTorch write a notation
/// of their own instead, for which this gives nothing.
std::optional<int> leaves_in(const std::string& spec) {
  constexpr int kMaxDepth = 256;
  int leaves = 0;
  bool in_type = false;
  const auto note = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth > kMaxDepth) fail("the signature nests over {} deep", kMaxDepth);
    leaves += static_cast<int>(in_type && event == Json::parse_event_t::value && parsed.is_null());
    in_type = event == Json::parse_event_t::key && parsed == "type";
    return true;
  };
  return Json::parse(spec, note, false).is_discarded() ? std::nullopt : std::optional(leaves);
}

Json tree(const char* type, const Json& children, const char* context = "null") {
  return {{"type", type}, {"context", context}, {"children_spec", children}};
}

Json leaf() { return {{"type", nullptr}, {"context", nullptr}, {"children_spec", Json::array()}}; }
Json flat_tree(std::size_t leaves) { return tree("builtins.tuple", Json(leaves, leaf())); }
std::string as_spec(const Json& root) { return Json::array({1, root}).dump(); }

Json describe(const std::vector<Passed>& leaves) {
  Json all = Json::array();
  for (const auto& [argument, dtype] : leaves) {
    if (const auto* name = std::get_if<ir::Name>(&argument)) {
      all.push_back({{"kind", dtype ? "tensor" : "number"}, {"name", name->text}});
      continue;
    }
    if (std::holds_alternative<NodeArguments>(argument))
      unsupported("a method cannot take or return a list as one value");
    Json value;
    if (const auto* flag = std::get_if<bool>(&argument)) value = *flag;
    if (const auto* integer = std::get_if<ir::Index>(&argument)) value = integer->value();
    if (const auto* text = std::get_if<std::string>(&argument)) value = *text;
    const auto* real = std::get_if<double>(&argument);
    if (real != nullptr) value = fmt::to_string(*real);
    all.push_back({{"kind", real != nullptr ? "float" : "constant"}, {"value", value}});
  }
  return all;
}

void add_signature(ir::Model& model, const Record& containers, Leaves leaves) {
  std::string in_spec = containers.text(ContainersField::InputSpec);
  if (leaves_in(in_spec) != count(leaves.inputs)) {
    const Json keywords = tree("builtins.dict", Json::array(), "[]");
    in_spec = as_spec(tree("builtins.tuple", {flat_tree(leaves.inputs.size()), keywords}));
  }
  // The inputs that a method writes to come back ahead of its results.
  std::string out_spec = containers.text(ContainersField::OutputSpec);
  const int ahead = count(leaves.outputs) - leaves_in(out_spec).value_or(INT32_MAX);
  if (ahead >= 0)
    leaves.outputs.erase(leaves.outputs.begin(), leaves.outputs.begin() + ahead);
  else
    out_spec = as_spec(leaves.outputs.size() == 1 ? leaf() : flat_tree(leaves.outputs.size()));
  for (const Passed& output : leaves.outputs)
    if (std::holds_alternative<ir::Name>(output.value)) model.main.outputs.push_back(output.value);
  model.calling_convention = Json{
      {"in_spec", in_spec},
      {"out_spec", out_spec},
      {"argument_names", nullptr},
      {"namedtuples", Json::object()},
      {"inputs", describe(leaves.inputs)},
      {"outputs",
       describe(leaves.outputs)}}.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

bool is_pte(const Bytes& file) {
  const Bytes start = file.in_memory(kHeader);
  const std::string_view text = start.text();
  return text.size() >= kHeader && (text.substr(4, 2) == "ET" || text.substr(4, 4) == "FT01") &&
         !text.starts_with("PK\3\4");
}

std::vector<ir::Model> read_pte(const Bytes& file, const fs::path& path,
                                const std::vector<std::string>& methods, const fs::path& data) {
  if (tag_at(file, 4).starts_with("FT"))
    fail("this is a .ptd file, which has weights but no graph; load its .pte");
  const std::uint64_t base = tag_at(file, kHeader) == "eh00"
                                 ? number_at<std::uint64_t>(file, kPteSegments)
                                 : file.data.size();
  const Record program(before_segments(file, base), "ET12");
  if (const auto version = program.number<std::uint32_t>(ProgramField::Version); version != 0)
    unsupported("the schema is version {}, and Pumice reads version 0", version);
  NamedData named(path, data);
  const PteData outside{segments_of(file, program.children(ProgramField::Segments), base),
                        std::bind_front(&NamedData::find, &named)};
  named.add(path, program.children(ProgramField::Named), outside.segments);

  std::vector<ir::Model> models;
  for (const auto& [name, plan] : find_methods(program, methods)) {
    PteGraph graph;
    graph.model.name = name;
    add_signature(graph.model, plan.child(PlanField::Containers),
                  read_method(graph, outside, program, plan));
    models.push_back(std::move(graph.model));
  }
  for (ir::Model& model : models) model.data_files = named.files();
  return models;
}

}  // namespace pumice::formats
