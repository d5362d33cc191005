#pragma once

#include <pumice/export.h>
#include <pumice/handle.h>
#include <pumice/layout.h>
#include <pumice/tensor.h>
#include <pumice/value.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace pumice {

/// The values of one dispatch of a Kernel. Pumice declares each in the shader, under its name.
struct Launch {
  struct Constant {
    std::string name;
    /// An int, uint, float or bool in GLSL. A Size is an int.
    std::variant<std::int32_t, std::uint32_t, float, bool, Size> value;
  };
  struct Block {
    std::string members;               ///< GLSL, such as "mat4 turn; vec4 shift;"
    std::span<const std::byte> bytes;  ///< laid out by std140; they are copied
  };

  /// Invocations along x, y and z, or the first of these. They are rounded up to whole workgroups.
  std::vector<Size> threads;
  std::vector<Constant> push;
  /// Specialization constants. Each set of values makes a pipeline of its own.
  std::vector<Constant> specialization;
  std::vector<Block> uniforms;
  /// In place of the Kernel's own. Each size makes a pipeline of its own.
  std::optional<std::array<int, 3>> workgroup;
};

/// A compute shader of your own. docs/cpp.md lists the functions that it gets for each tensor.
class PUMICE_API Kernel {
 public:
  enum class Use : std::uint8_t { Read, Write, ReadWrite };

  struct Parameter {
    std::string name;
    Use use = Use::Read;
    /// The layout that the shader relies on, if any. A Graph gives the tensor this layout, or else
    /// a row-major buffer. In run(), a tensor in another layout is an error.
    std::optional<Layout> layout;
  };

  /// `glsl` has a main() and declares no bindings or push constants. When it is first used, it is
  /// compiled and checked against the device.
  Kernel(std::string glsl, std::vector<Parameter> parameters,
         std::array<int, 3> workgroup = {64, 1, 1});

  /// A compiled shader with the entry point "main". Its bindings in set 0 are the parameters and
  /// then the uniform blocks. Constants are matched by their order, and not by their names.
  static Kernel from_spirv(std::span<const std::uint32_t> words, std::vector<Parameter> parameters);

  /// Queues a dispatch, with a tensor for each parameter.
  void run(const std::vector<Tensor>& tensors, const Launch& launch) const;

  struct Impl;

 private:
  friend struct Access;
  explicit Kernel(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "Kernel"> impl_;
};

}  // namespace pumice
