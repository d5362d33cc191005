// Changing bytes seldom leaves JSON whole, so most mutations change a value within it instead.
#include "formats/pt2.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

#include "formats/zip.h"
#include "planning.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

using Json = nlohmann::json;
using Members = std::vector<std::pair<std::string, std::string>>;

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::size_t below(std::size_t end) { return random_() % end; }

  void mutate(Json& root) {
    values_.clear();
    // Arguments and sizes are a small part of a file, but matter most.
    gather(root, "", below(4) == 0);
    if (values_.empty()) return;
    const auto [key, value] = values_[below(values_.size())];
    if (below(8) == 0) {
      forget_types(root);
    } else if (below(4) == 0) {
      std::erase_if(values_, [&](const auto& other) { return other.first != key; });
      *value = Json(*values_[below(values_.size())].second);
    } else {
      change(*value);
    }
  }

 private:
  void gather(Json& value, const std::string& key, bool wanted) {
    wanted = wanted || key.starts_with("as_") || key == "arg" || key == "dtype" || key == "sizes" ||
             key == "target" || key.ends_with("_val");
    if (wanted) values_.emplace_back(key, &value);
    if (!value.is_structured()) return;
    for (const auto& item : value.items())
      gather(item.value(), value.is_array() ? key + "[]" : item.key(), wanted);
  }

  /// The recorded types of results would refuse most changes before the Plan sees them.
  static void forget_types(Json& root) {
    Json& graph = root.at("graph_module").at("graph");
    for (const Json& node : graph.at("nodes")) {
      for (const Json& leaf : node.at("outputs").flatten())
        if (leaf.is_string()) graph.at("tensor_values").erase(leaf.get<std::string>());
    }
  }

  std::int64_t integer() {
    const auto step = static_cast<std::int64_t>(below(3)) - 1;
    if (below(3) != 0) return static_cast<std::int64_t>(below(13)) - 3;
    if (below(4) == 0) return below(2) == 0 ? INT64_MAX : INT64_MIN;
    constexpr std::array kBits = {7, 12, 16, 24, 30, 31, 32, 40, 62};
    return ((std::int64_t{1} << kBits.at(below(kBits.size()))) + step) * (below(4) == 0 ? -1 : 1);
  }

  void change(Json& value) {
    if (value.is_number_integer() || value.is_null()) {
      value = integer();
    } else if (value.is_number()) {
      const Json odd = {0.0, -1.5, 1e-30, 1e300, "NaN", "Infinity", "-Infinity", integer()};
      value = odd[below(odd.size())];
    } else if (value.is_boolean()) {
      value = !value.get<bool>();
    } else if (value.is_string()) {
      auto& text = value.get_ref<std::string&>();
      if (below(4) == 0) text += pumice::testing::kMarkedName;
      const std::size_t size = text.size();
      text.resize(size + 16);
      text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, size + 16));
    } else if (value.is_object() && below(2) == 0) {
      const Json kinds = {{"as_none", true},
                          {"as_int", integer()},
                          {"as_float", 0.5},
                          {"as_bool", true},
                          {"as_ints", {integer(), integer()}}};
      const auto kind = std::next(kinds.begin(), static_cast<int>(below(kinds.size())));
      value = {{kind.key(), *kind}};
    } else if (value.is_array() && below(2) == 0) {
      value.push_back(value.empty() ? Json(integer()) : Json(value.back()));
    } else if (!value.empty()) {
      value.erase(std::next(value.begin(), static_cast<int>(below(value.size()))));
    }
  }

  std::mt19937 random_;
  std::vector<std::pair<std::string, Json*>> values_;
};

Members mutated(const pumice::Bytes& file, Mutator& mutator) {
  const pumice::formats::Zip zip(file);
  const std::string_view target = mutator.below(8) == 0 ? "_config.json" : "/model.json";
  Members members;
  for (const std::string& name : zip.names()) {
    std::string& text = members.emplace_back(name, zip.read(name, 1 << 20).text()).second;
    if (!name.ends_with(target)) continue;
    Json root = Json::parse(text);
    for (std::size_t changes = 1 + mutator.below(3); changes > 0; --changes) mutator.mutate(root);
    text = root.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  return members;
}

std::string zipped(const Members& members) {
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / std::to_string(std::random_device{}());
  std::vector<std::string> names;
  for (const auto& member : members) names.push_back(member.first);
  auto next = members.begin();
  pumice::formats::write_zip(path, names,
                             [&](const std::string&) { return pumice::Bytes::of(next++->second); });
  const pumice::Bytes file = pumice::open_file(path);
  std::filesystem::remove(path);
  return std::string(file.in_memory().text());
}

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  Mutator mutator(seed);
  if (mutator.below(8) == 0) return LLVMFuzzerMutate(data, size, most);
  try {
    const std::string bytes = zipped(mutated(pumice::testing::borrowed(data, size), mutator));
    if (bytes.size() > most) return size;
    std::ranges::copy(bytes, data);
    return bytes.size();
  } catch (const std::exception&) {
    return LLVMFuzzerMutate(data, size, most);
  }
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const pumice::Bytes file = pumice::testing::borrowed(data, size);
  pumice::testing::plan_or_refuse([&] { return pumice::formats::read_pt2(file); }, size);
  return 0;
}
