#include "base/platform.h"
#include "c/types.h"

using namespace pumice;     // NOLINT(*-using-namespace)
using namespace pumice::c;  // NOLINT(*-using-namespace)

namespace {

std::vector<pumice_port> ports_of(const std::vector<TensorInfo>& infos) {
  std::vector<pumice_port> ports;
  for (const TensorInfo& info : infos)
    ports.push_back({info.name.c_str(), info.shape.c_str(), type_of(info.dtype, info.sizes),
                     info.mutated ? 1 : 0});
  return ports;
}

std::vector<Tensor> tensors_for(const std::vector<TensorInfo>& ports, const pumice_tensor* handles,
                                std::size_t count, std::string_view name) {
  if (count != ports.size())
    refuse(PUMICE_INVALID_ARGUMENT, "the program has {} {}, but got {}", ports.size(), name, count);
  std::vector<Tensor> tensors = get_all<Tensor>(list_at(handles, count, count, name));
  for (std::size_t i = 0; i < count; ++i) {
    if (tensors[i].dtype() != ports[i].dtype && tensors[i].quantization() == nullptr) {
      refuse(PUMICE_WRONG_DTYPE, "{}[{}] must be {}, but is {}", name, i,
             dtype_name(ports[i].dtype), dtype_name(tensors[i].dtype()));
    }
  }
  return tensors;
}

}  // namespace

pumice_status pumice_program_load(const char* path, const pumice_option* options,
                                  size_t option_count, pumice_program* program) {
  return created(program, [&] {
    return Program::load(path_of(text_at(path, "path")), options_from(options, option_count));
  });
}

pumice_status pumice_program_load_memory(const void* contents, size_t bytes,
                                         const pumice_option* options, size_t option_count,
                                         pumice_program* program) {
  return created(program, [&] {
    return Program::load(
        list_at(static_cast<const std::byte*>(contents), bytes, PTRDIFF_MAX, "contents"),
        options_from(options, option_count));
  });
}

pumice_status pumice_program_device(pumice_program program, pumice_device* device) {
  return created(device, [&] { return Device(get<Program>(program).device()); });
}

pumice_status pumice_program_inputs(pumice_program program, pumice_port* ports, size_t capacity,
                                    size_t* count) {
  return guarded([&] {
    give_list(ports_of(get<Program>(program).inputs()), ports, capacity, count, "ports");
  });
}

pumice_status pumice_program_outputs(pumice_program program, pumice_port* ports, size_t capacity,
                                     size_t* count) {
  return guarded([&] {
    give_list(ports_of(get<Program>(program).outputs()), ports, capacity, count, "ports");
  });
}

pumice_status pumice_program_describe(pumice_program program, char* text, size_t capacity,
                                      size_t* count) {
  return guarded([&] {
    const std::string description = get<Program>(program).describe() + '\0';
    give_list(std::vector(description.begin(), description.end()), text, capacity, count, "text");
  });
}

pumice_status pumice_program_run(pumice_program program, const pumice_tensor* inputs,
                                 size_t input_count, pumice_tensor* outputs, size_t capacity) {
  return guarded([&] {
    const auto model = get<Program>(program);
    const std::vector<Tensor> given = tensors_for(model.inputs(), inputs, input_count, "inputs");
    const std::span<pumice_tensor> room =
        room_at(outputs, capacity, model.outputs().size(), "outputs");
    give_tensors(model.run(given), room);
  });
}

pumice_status pumice_program_run_into(pumice_program program, const pumice_tensor* inputs,
                                      size_t input_count, const pumice_tensor* outputs,
                                      size_t output_count) {
  return guarded([&] {
    const auto model = get<Program>(program);
    model.run(tensors_for(model.inputs(), inputs, input_count, "inputs"),
              tensors_for(model.outputs(), outputs, output_count, "outputs"));
  });
}
