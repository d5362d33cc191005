// Graphs, for the torch.compile back end. The package does not offer these.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/strided.h"
#include "bindings.h"

namespace pumice::python {

void bind_graphs(nb::module_& m) {
  nb::class_<Size>(m, "Size").def(nb::init_implicit<std::int64_t>());
  nb::class_<Value>(m, "Value")
      .def_prop_ro("dtype", [](const Value& value) { return dtype_name(value.dtype()); })
      .def_prop_ro("sizes", [](const Value& value) {
        Sizes sizes;
        for (const Size& size : value.sizes()) sizes.push_back(size.fixed().value_or(-1));
        return sizes;
      });
  nb::class_<Graph>(m, "Graph")
      .def(nb::init<>())
      .def("dimension", &Graph::dimension)
      .def("size", api::parse_size)
      .def("input",
           [](const Graph& graph, std::string name, std::string_view dtype,
              const std::vector<Size>& sizes) {
             return graph.input(std::move(name), dtype_from_name(dtype), sizes);
           })
      .def("call",
           [](const Graph& graph, std::string_view name, const nb::list& args,
              const nb::dict& kwargs) { return graph.call(name, to_arguments(args, kwargs)); })
      .def("draw_from",
           [](const Graph& graph, const Value& words) { api::draw_from(graph, words); })
      .def("set_default_float",
           [](const Graph& graph, std::string_view dtype) {
             api::set_default_float(graph, dtype_from_name(dtype));
           })
      .def("output", &Graph::output)
      .def(
          "compile",
          [](const Graph& graph, const Settings& settings) {
            return api::compile_borrowing(graph, options_from(settings));
          },
          Interruptibly());
}

}  // namespace pumice::python
