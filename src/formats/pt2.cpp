// The archive around a graph: its weights and its signature.
#include "formats/pt2.h"

#include "formats/limits.h"
#include "formats/pt2_graph.h"
#include "formats/zip.h"

namespace pumice::formats {
namespace {

constexpr int kSchemaMajor = 8;

/// The archive's one graph, which is ROOT/models/NAME.json.
std::string find_graph(const Zip& zip) {
  std::vector<std::string> graphs;
  for (const std::string& name : zip.names()) {
    const std::filesystem::path path = path_of(name);
    // macOS adds a hidden file for each one that it zips.
    if (path.parent_path().filename() != "models" || path.extension() != ".json" ||
        text_of(path.filename()).starts_with('.'))
      continue;
    if (path.stem() == "model") return name;
    graphs.push_back(name);
  }
  if (graphs.empty()) refuse_archive(zip.names());
  if (graphs.size() > 1)
    fail("the archive has {} programs; write the one to run with torch.export.save", graphs.size());
  return graphs[0];
}

class Archive {
 public:
  explicit Archive(const Zip& zip) : zip_(zip) {
    const std::string graph = find_graph(zip_);
    root_ = graph.substr(0, graph.rfind("models/"));
    program_ = text_of(path_of(graph).stem());
    if (contains("byteorder") && zip_.read(root_ + "byteorder").text() == "big")
      unsupported("the archive was written on a big-endian machine");
  }

  /// The name under which the program was saved.
  const std::string& program() const { return program_; }
  std::string full_name(const std::string& name) const { return root_ + name; }
  bool contains(const std::string& name) const { return zip_.contains(root_ + name); }
  Bytes open(const std::string& name) const { return zip_.open(root_ + name); }

  Json json(const std::string& name) const {
    const Bytes text = zip_.read(root_ + name, kMaxJsonBytes, check_json);
    check_json(text.text());
    return Json::parse(text.text());
  }

 private:
  const Zip& zip_;
  std::string root_;
  std::string program_;
};

class ModelReader {
 public:
  ModelReader(const Archive& archive, const Json& program)
      : archive_(archive),
        module_(program.at("graph_module")),
        graph_(program.at("range_constraints"), model_) {}

  ir::Model read() && {
    model_.main = graph_.body(module_.at("graph"));
    list_payloads("data/weights/", archive_.program() + "_weights_config.json");
    list_payloads("data/constants/", archive_.program() + "_constants_config.json");
    const Json& signature = module_.at("signature");
    for (const Json& spec : signature.at("input_specs")) add_input(unpack(spec));
    for (const Json& spec : signature.at("output_specs")) add_output(unpack(spec));
    const Json& call = module_.at("module_call_graph").at(0).at("signature");
    model_.calling_convention = Json{
        {"in_spec", call.at("in_spec").get<std::string>()},
        {"out_spec", call.at("out_spec").get<std::string>()},
        {"argument_names", call.value("forward_arg_names", Json())},
        {"namedtuples", module_.value("treespec_namedtuple_fields", Json::object())},
        {"inputs", inputs_},
        {"outputs", outputs_}}.dump();
    model_.writes_in_order = model_.mutations.empty();
    return std::move(model_);
  }

 private:
  void list_payloads(const std::string& folder, const std::string& config) {
    if (!archive_.contains(folder + config))
      fail("this .pt2 has no {}; export it again with torch 2.9 or later", config);
    const Json listing = archive_.json(folder + config);
    for (const auto& [label, entry] : listing.at("config").items()) {
      payloads_[label] = entry;
      payloads_[label]["path_name"] = folder + entry.at("path_name").get<std::string>();
    }
  }

  void add_weight(const Json& spec, const char* label_key) {
    const auto label = spec.at(label_key).get<std::string>();
    if (!payloads_.contains(label)) fail("the archive has no data for {}", label);
    const Json& payload = payloads_.at(label);
    if (payload.at("use_pickle").get<bool>()) {
      unsupported(
          "{} is stored as a pickle, which Pumice never loads; make it a plain tensor "
          "before exporting",
          label);
    }
    const auto path = payload.at("path_name").get<std::string>();
    const auto [storage, added] = storages_.try_emplace(path, count(model_.storages));
    if (added) model_.storages.push_back({archive_.full_name(path), archive_.open(path)});
    const auto name = spec.at("arg").at("name").get<std::string>();
    model_.weights.push_back(
        {name, label, graph_.tensor_type(payload.at("tensor_meta")), storage->second});
    weight_names_[label] = name;
  }

  /// Notes a leaf of the Python signature, and returns its name unless it is a constant.
  std::optional<std::string> leaf(const Json& json, Json& leaves) {
    const ir::NodeArgument argument = graph_.argument(json);
    if (const auto* name = std::get_if<ir::Name>(&argument)) {
      const bool tensor = model_.main.types.contains(name->text);
      leaves.push_back({{"kind", tensor ? "tensor" : "number"}, {"name", name->text}});
      return name->text;
    }
    Json value;
    if (const auto* flag = std::get_if<bool>(&argument)) value = *flag;
    if (const auto* integer = std::get_if<ir::Index>(&argument)) value = integer->value();
    if (const auto* text = std::get_if<std::string>(&argument)) value = *text;
    const auto* real = std::get_if<double>(&argument);
    if (real != nullptr) value = fmt::to_string(*real);  // JSON has no infinities.
    if (value.is_null() && !std::holds_alternative<std::monostate>(argument))
      unsupported("a model cannot take or return an argument {}", unpack(json).tag);
    leaves.push_back({{"kind", real != nullptr ? "float" : "constant"}, {"value", value}});
    return {};
  }

  void add_input(const Union& spec) {
    if (spec.tag == "parameter") return add_weight(spec.value, "parameter_name");
    if (spec.tag == "buffer") return add_weight(spec.value, "buffer_name");
    if (spec.tag == "tensor_constant") return add_weight(spec.value, "tensor_constant_name");
    if (spec.tag != "user_input" && spec.tag != "constant_input")
      unsupported("the model has an input of the kind {}", spec.tag);
    const Json& argument = spec.value.at(spec.tag == "user_input" ? "arg" : "value");
    if (auto name = leaf(argument, inputs_)) model_.main.inputs.push_back(*name);
  }

  void add_output(const Union& spec) {
    const Json& argument = spec.value.at("arg");
    if (spec.tag == "user_output") {
      if (auto name = leaf(argument, outputs_)) model_.main.outputs.emplace_back(ir::Name{*name});
      return;
    }
    constexpr std::string_view kMutation = "_mutation";
    if (!spec.tag.ends_with(kMutation))
      unsupported("the model has an output of the kind {}", spec.tag);
    const std::string kind = spec.tag.substr(0, spec.tag.size() - kMutation.size());
    const auto target = spec.value.at(kind + "_name").get<std::string>();
    const bool weight = kind != "user_input" && weight_names_.contains(target);
    model_.mutations.emplace_back(weight ? weight_names_[target] : target,
                                  argument.at("name").get<std::string>());
  }

  const Archive& archive_;
  const Json& module_;
  ir::Model model_;
  GraphReader graph_;
  Json payloads_ = Json::object();
  std::map<std::string, int> storages_;
  std::map<std::string, std::string> weight_names_;
  Json inputs_ = Json::array();
  Json outputs_ = Json::array();
};

}  // namespace

ir::Model read_pt2(const Bytes& file) {
  require_zip(file);
  return read_pt2(Zip(file));
}

ir::Model read_pt2(const Zip& zip) {
  const Archive archive(zip);
  try {
    const Json program = archive.json("models/" + archive.program() + ".json");
    const int major = program.at("schema_version").at("major").get<int>();
    if (major != kSchemaMajor) {
      unsupported("the export schema is version {}, and Pumice reads version {}", major,
                  kSchemaMajor);
    }
    ir::Model model = ModelReader(archive, program).read();
    read_guards(program.value("guards_code", Json::array()), model);
    return model;
  } catch (const Json::exception& error) {
    fail("the model's JSON is damaged: {}", error.what());
  }
}

}  // namespace pumice::formats
