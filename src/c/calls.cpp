#include "c/types.h"

using namespace pumice;     // NOLINT(*-using-namespace)
using namespace pumice::c;  // NOLINT(*-using-namespace)

namespace {

/// Its limits also end a list that contains itself.
class ArgumentReader {
 public:
  Arguments read_list(const pumice_argument* first, std::size_t count, int depth = 0) {
    constexpr int kDeepest = 4;
    if (depth > kDeepest)
      refuse(PUMICE_INVALID_ARGUMENT, "lists are nested more than {} deep", kDeepest);
    Arguments list;
    for (const pumice_argument& argument : take(first, count)) {
      list.push_back(read(argument, depth));
      if (argument.name != nullptr) list.back() = named(argument.name, list.back());
    }
    return list;
  }

 private:
  template <typename T>
  std::span<const T> take(const T* first, std::size_t count) {
    const std::span<const T> list = list_at(first, count, left_, "a list of arguments");
    left_ -= count;
    return list;
  }

  Argument read(const pumice_argument& given, int depth) {
    switch (given.kind) {
      case PUMICE_ARGUMENT_NONE:
        return {};
      case PUMICE_ARGUMENT_TENSOR:
        return get<Tensor>(given.tensor);
      case PUMICE_ARGUMENT_BOOL:
        return given.integer != 0;
      case PUMICE_ARGUMENT_INTEGER:
        return given.integer;
      case PUMICE_ARGUMENT_REAL:
        return given.real;
      case PUMICE_ARGUMENT_COMPLEX:
        return std::complex(given.real, given.imaginary);
      case PUMICE_ARGUMENT_TEXT:
        return std::string(text_at(given.text, "the text of an argument"));
      case PUMICE_ARGUMENT_DTYPE:
        return dtype_from(given.integer);
      case PUMICE_ARGUMENT_INTEGERS: {
        const std::span<const std::int64_t> integers = take(given.integers, given.count);
        return Sizes(integers.begin(), integers.end());
      }
      case PUMICE_ARGUMENT_LIST:
        return read_list(given.list, given.count, depth + 1);
      default:
        refuse(PUMICE_INVALID_ARGUMENT, "{} is no kind of argument", given.kind);
    }
  }

  std::size_t left_ = 65536;
};

Placement placement_from(const pumice_placement& given) {
  Placement placement{.quantization = quantization_from(given.quantization)};
  if (given.layout != nullptr) placement.layout = layout_from(*given.layout);
  if (given.device != nullptr) placement.device = get<Device>(given.device);
  return placement;
}

}  // namespace

pumice_status pumice_call(const char* name, const pumice_argument* arguments, size_t argument_count,
                          const pumice_placement* placement, pumice_tensor* results,
                          size_t capacity, size_t* count) {
  return guarded([&] {
    if (count != nullptr) *count = 0;
    if (results == nullptr && capacity > 0)
      refuse(PUMICE_INVALID_ARGUMENT, "results is null, but has a capacity");
    const std::vector<Tensor> made =
        call(text_at(name, "name"), ArgumentReader().read_list(arguments, argument_count),
             placement != nullptr ? placement_from(*placement) : Placement{});
    if (count != nullptr) *count = made.size();
    if (results != nullptr) give_tensors(made, room_at(results, capacity, made.size(), "results"));
  });
}
