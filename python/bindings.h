// What the files of pumice._core share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <pumice/pumice.h>

#include <map>
#include <string>

#include "base/dtype.h"
#include "base/interrupt.h"
#include "base/strides.h"

namespace pumice::python {

namespace nb = nanobind;

using HostOutput = nb::ndarray<nb::numpy>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using Settings = std::map<std::string, std::string>;

/// Runs Python's signal handlers, and throws what they raise.
void check_signals();

/// For work that leaves all in order if an exception ends it halfway.
struct HeedsSignals : Interruptible {
  HeedsSignals() : Interruptible(check_signals) {}
};
using Interruptibly = nb::call_guard<HeedsSignals, nb::gil_scoped_release>;

template <typename Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

template <typename Work>
auto interruptibly(const Work& work) {
  const HeedsSignals heeding;
  return without_gil(work);
}

/// For each input, its strides and its storage offset at the caller's.
using GivenStrides = std::vector<std::pair<Sizes, std::int64_t>>;
std::vector<HostStrides> host_strides(const GivenStrides& given);

/// A type that NumPy lacks is held as unsigned integers.
HostOutput to_numpy(Array array);
Options options_from(const Settings& settings);

nb::dlpack::dtype dlpack_type(DType dtype);
nb::object to_exception(const Error& error);

/// For None, numbers, strings and PyTorch's enumerations, and nothing for all else.
std::optional<Argument> plain_argument(nb::handle object);
Arguments to_arguments(const nb::list& args, const nb::dict& kwargs);

void bind_builtin_types(nb::module_& m);
void bind_graphs(nb::module_& m);
void bind_kernels(nb::module_& m);
void bind_language_model(nb::module_& m);
void bind_shortcuts(nb::module_& m);

}  // namespace pumice::python
