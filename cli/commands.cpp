#include "commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pumice/pumice.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <random>

#include "base/files.h"
#include "outputs.h"
#include "progress.h"

namespace pumice::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

Options options_of(const Request& request) {
  Options options;
  for (const auto& [name, value] : request.settings) options.set(name, value);
  return options;
}

Program load(const Request& request) {
  return with_progress("loading",
                       [&] { return Program::load(request.model, options_of(request)); });
}

/// Floats from 0.5 to 1 with either sign. Integers are 0, which is a valid index into anything.
Array made_up(const TensorInfo& info) {
  Array array(info.dtype, info.sizes);
  std::ranges::fill(array.bytes(), std::byte{0});
  std::mt19937_64 random(0);  // NOLINT(*-random-generator-seed): the same inputs each time
  const auto fill = [&]<typename Bits>(Bits half, int fraction_bits) {
    const auto sign = static_cast<Bits>(Bits{1} << (sizeof(Bits) * 8 - 1));
    const auto varying = static_cast<Bits>(sign | ((Bits{1} << fraction_bits) - 1));
    for (Bits& bits : array.as<Bits>()) bits = half | (static_cast<Bits>(random()) & varying);
  };
  if (info.dtype == DType::Float16) fill(std::uint16_t{0x3800}, 10);
  if (info.dtype == DType::BFloat16) fill(std::uint16_t{0x3f00}, 7);
  if (info.dtype == DType::Float32) fill(std::uint32_t{0x3f000000}, 23);
  if (info.dtype == DType::Float64) fill(std::uint64_t{0x3fe0000000000000}, 52);
  return array;
}

std::vector<Array> read_inputs(const Request& request) {
  std::vector<Array> inputs;
  for (const std::string& path : request.inputs) inputs.push_back(Array::load(path_of(path)));
  return inputs;
}

std::vector<Array> inputs_or_made_up(const Request& request, const Program& program) {
  std::vector<Array> inputs = read_inputs(request);
  if (inputs.empty()) std::ranges::transform(program.inputs(), std::back_inserter(inputs), made_up);
  return inputs;
}

/// Milliseconds of each call over `span`, sorted; at least three.
template <typename Call>
std::vector<double> time_calls(std::chrono::milliseconds span, const Call& call) {
  std::vector<double> times;
  with_progress("timing", [&] {
    for (const auto end = Clock::now() + span; times.size() < 3 || Clock::now() < end;) {
      const auto start = Clock::now();
      call();
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
  });
  std::ranges::sort(times);
  return times;
}

/// An idle GPU takes about this long under load to reach its full clock.
constexpr std::chrono::milliseconds kWarmUp{300};

std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

void write_trace(const std::filesystem::path& path, const std::vector<DispatchTime>& times) {
  Json events = Json::array();
  double now = 0;
  for (const DispatchTime& time : times) {
    events.push_back({{"name", time.kernel},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", now},
                      {"dur", time.microseconds},
                      {"args",
                       {{"source", time.source},
                        {"flops", time.flops},
                        {"bytes", time.bytes},
                        {"registers", time.registers},
                        {"spills", time.spills}}}});
    now += time.microseconds;
  }
  const std::string text = dump({{"traceEvents", events}}) + '\n';
  write_file(path, {std::as_bytes(std::span(text))});
}

}  // namespace

void list_devices() {
  for (const DeviceInfo& device : devices()) {
    fmt::print("{}: {}\n   {}, {:.1f} GiB, {}\n   kernels: {}\n   features: {}\n", device.index,
               device.name, device.kind, static_cast<double>(device.memory_bytes) / (1 << 30),
               device.driver, device.kernel_path, fmt::join(device.features, ", "));
  }
}

void inspect(const Request& request) {
  const Program program = load(request);
  fmt::print("{}", with_progress("planning", [&] {
               return request.dot ? program.draw() : program.describe();
             }));
}

void run(const Request& request) {
  const std::vector<Array> inputs = read_inputs(request);
  const Program program = load(request);
  const std::vector<Array> outputs = with_progress("running", [&] { return program.run(inputs); });
  with_progress("writing", [&] { save_outputs(outputs, request.output); });
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    fmt::print("{}: {} {}\n", text_of(output_path(request.output, i)),
               dtype_name(outputs[i].dtype()), outputs[i].sizes());
  }
}

void generate(const Request& request) {
  const LanguageModel model = with_progress(
      "loading", [&] { return LanguageModel::load(request.model, options_of(request)); });
  TokenStream stream = model.generate(request.prompt, request.max_new_tokens);
  for (auto token = with_progress("reading the prompt", [&] { return stream.next(); }); token;
       token = stream.next()) {
    fmt::print("{}\n", *token);
    if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
  }
}

void bench(const Request& request) {
  const Program program = load(request);
  const std::vector<Array> on_host = inputs_or_made_up(request, program);
  std::vector<Tensor> on_device;
  for (const Array& array : on_host) on_device.emplace_back(array, program.device());
  const auto call = [&] {
    program.run(on_device);
    program.device().synchronize();
  };
  constexpr std::chrono::milliseconds kSpan{1000};
  time_calls(kWarmUp, call);
  const std::vector<double> resident = time_calls(kSpan, call);
  const std::vector<double> copied = time_calls(kSpan, [&] { program.run(on_host); });
  const Stats stats = program.stats();
  const Json report{{"device", program.device().info().name},
                    {"kernel_path", program.device().info().kernel_path},
                    {"calls", resident.size()},
                    {"median_ms", resident[resident.size() / 2]},
                    {"min_ms", resident.front()},
                    {"median_ms_with_host_copies", copied[copied.size() / 2]},
                    {"dispatches", stats.dispatches},
                    {"barriers", stats.barriers},
                    {"arena_bytes", stats.arena_bytes},
                    {"weight_bytes", stats.weight_bytes}};
  if (request.json) {
    fmt::print("{}\n", dump(report));
    return;
  }
  fmt::print("{}: median {:.3f} ms, least {:.3f} ms over {} calls; {:.3f} ms with host copies\n",
             program.device().info().name, resident[resident.size() / 2], resident.front(),
             resident.size(), copied[copied.size() / 2]);
}

void profile(const Request& request) {
  const Program program = load(request);
  const std::vector<Array> inputs = inputs_or_made_up(request, program);
  const auto calls = static_cast<int>(time_calls(kWarmUp, [&] { program.run(inputs); }).size());
  const std::vector<DispatchTime> times =
      with_progress("profiling", [&] { return program.profile(inputs, std::min(calls, 50)); });
  double total = 0;
  fmt::print("{:>10} {:>9} {:>7} {:>9} {:>6}  {:<72} source\n", "GPU us", "GFLOP/s", "GB/s",
             "registers", "spills", "kernel");
  for (const DispatchTime& time : times) {
    const auto told = [&](int figure) {
      return time.registers != 0 || time.spills != 0 ? fmt::to_string(figure) : "-";
    };
    const double nanoseconds = std::max(time.microseconds * 1000, 1.0);
    fmt::print("{:10.1f} {:9.0f} {:7.0f} {:>9} {:>6}  {:<72} {}\n", time.microseconds,
               time.flops / nanoseconds, time.bytes / nanoseconds, told(time.registers),
               told(time.spills), time.kernel, time.source);
    total += time.microseconds;
  }
  fmt::print("{:10.1f} in all, in {} dispatches on {}\n", total, times.size(),
             program.device().info().name);
  if (!request.trace.empty()) write_trace(request.trace, times);
}

}  // namespace pumice::cli
