// The fields of ExecuTorch's FlatBuffers tables, as far as Pumice reads them.
#pragma once

#include <cstdint>

namespace pumice::formats {

// clang-format off
/// The value of a union comes after its kind. Tables that only wrap a value have it first.
struct UnionField { enum : std::uint8_t { Kind, Value }; };
struct BoxField { enum : std::uint8_t { Content }; };

// schema/program.fbs
struct ProgramField { enum : std::uint8_t { Version, Plans, Buffers, Blobs, Segments, Constants, Mutables, Named }; };
struct PlanField { enum : std::uint8_t { Name, Containers, Values, Inputs, Outputs, Chains, Operators, Delegates, Memories }; };
struct ContainersField { enum : std::uint8_t { InputSpec, OutputSpec }; };
struct TensorField { enum : std::uint8_t { Type, Offset, Sizes, Order, Data = 5, Place, Dynamism = 8, Extra }; };
struct PlaceField { enum : std::uint8_t { Memory, OffsetLow, OffsetHigh }; };
struct ExtraField { enum : std::uint8_t { Segment, Name, Location }; };
struct ChainField { enum : std::uint8_t { Instructions = 2 }; };
struct OperatorField { enum : std::uint8_t { Name, Overload }; };
struct CallField { enum : std::uint8_t { Callee, Arguments }; };
struct MoveField { enum : std::uint8_t { From, To }; };
struct JumpField { enum : std::uint8_t { Condition, Destination }; };
struct DelegateField { enum : std::uint8_t { Backend, Blob }; };
struct BlobReferenceField { enum : std::uint8_t { Location, Index }; };
struct SegmentField { enum : std::uint8_t { Offset, Size }; };
struct SubsegmentsField { enum : std::uint8_t { Segment, Offsets }; };

// extension/flat_tensor/serialize/flat_tensor.fbs; a program's named data has no layout.
struct FlatTensorField { enum : std::uint8_t { Segments = 1, Named }; };
struct NamedField { enum : std::uint8_t { Key, Segment, Layout }; };
struct LayoutField { enum : std::uint8_t { Type, Sizes }; };

// backends/vulkan/serialization/schema.fbs
struct VkGraphField { enum : std::uint8_t { Chain = 1, Values, Inputs, Outputs, Constants }; };
struct VkCallField { enum : std::uint8_t { Name = 1, Arguments }; };
struct VkTensorField { enum : std::uint8_t { Type, Sizes, Constant }; };
struct VkBytesField { enum : std::uint8_t { Offset, Length, Key }; };
// clang-format on

}  // namespace pumice::formats
