// Work on tensors as they lie in memory. It is compiled as a graph of its own, for one set of
// shapes or for a size class, and all that may differ between its calls is a symbol.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "api/impl.h"
#include "lower/assembly.h"
#include "runtime/launcher.h"
#include "runtime/runner.h"

namespace pumice::api {

class Gathering;

template <typename T>
  requires std::is_trivially_copyable_v<T>
void append_bytes(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// What one call is given.
class Operands {
 public:
  Operands();

  /// Adds to the key of the cache.
  void note(const auto& value) { append_bytes(key_, value); }
  void note_text(std::string_view text);
  /// Adds a tensor, unless it is there already.
  void add(const Tensor& tensor);
  /// Adds the next symbol. The first has the id kFirstSymbol.
  void add_word(std::int32_t bits) { symbols_.push_back(bits); }

  int index_of(const Tensor& tensor) const;
  const std::vector<const Tensor*>& tensors() const { return tensors_; }
  const std::string& key() const { return key_; }
  const compile::Symbols& symbols() const { return symbols_; }
  /// Whether two of the tensors may share memory.
  bool may_alias() const { return may_alias_; }

  /// The two before it are the seed and the count for random numbers.
  static constexpr int kFirstSymbol = 2;

 private:
  friend std::vector<Tensor> run(const Device&, const Compiled&, Operands&, const QuantizedPtr&,
                                 Gathering*);

  std::string key_;
  std::vector<const Tensor*> tensors_;
  compile::Symbols symbols_;
  bool may_alias_ = false;
};

struct Compiled {
  /// What a caller must change about its call before it asks again.
  enum class Need : std::uint8_t { Nothing, FixedNumbers, FixedSizes };
  struct Result {
    int operand = -1;  ///< if the result is that operand itself
    std::optional<TensorType> type;
    ir::Shape sizes = {};  ///< for a size class, whose `type` is the largest
  };

  Need need = Need::Nothing;
  std::vector<Result> results;
  std::vector<int> mutated;
  bool raw = false;  ///< it sees the integers of quantized tensors
  /// The plan's regions are these, then the operands, the tables of those that are quantized along
  /// an axis, the new results, and the status word.
  std::vector<gpu::ResourcePtr> weights;
  std::shared_ptr<const runtime::Launcher> launcher;
  runtime::Messages errors;
  bool tabled = false;
  /// Its one result is a size that depends on data. The call must be made again with that answer.
  bool asks = false;

  /// The symbols that follow the operands' own, for one set of shapes within a size class.
  compile::Symbols sizes;
  // These two are for a size class as a whole.
  std::vector<ir::Requirement> requirements;
  ir::Shape sizes_in_errors;
};

/// Where the elements of an operand lie, as in Tensor::Impl.
struct Extents {
  struct View {
    ir::Shape sizes;
    ir::Shape strides;
    ir::Index offset;
    std::vector<int> order;
  };
  ir::Shape stored;
  std::optional<View> view = {};
};

/// The operands of a call in terms of symbols, which follow those of Operands.
struct SizeClass {
  std::vector<Extents> operands;
  std::vector<ir::Range> symbols;
};

/// Builds the results from the operands, which may be written to.
using Body =
    std::function<std::vector<ops::Tensor>(ops::Builder&, const std::vector<ops::Tensor>&)>;

struct Request {
  const Operands& operands;
  Body body;
  std::optional<Layout> layout = {};
  QuantizedPtr quantized = {};  ///< for the first result
  bool raw = false;
  const SizeClass* size_class = nullptr;
  bool in_background = false;  ///< for its shaders
  bool tabled = false;
};

Compiled compile_call(Device::Impl& device, const Request& request);

/// What building a request tells, without compiling it.
struct Draft {
  std::vector<ir::Requirement> requirements;
  std::vector<std::pair<ir::Index, int64_t>> better_fixed;
  std::vector<ir::Shape> results;
  ir::Shape depths;             ///< the K of each matmul
  bool multiplies = false;      ///< it has a matmul or attention
  bool is_elementwise = false;  ///< each of its threads has one element, and no loop
  bool failed = false;
};
Draft draft_call(Device::Impl& device, const Request& request);

/// For a model that works on the caller's tensors. `ports` are as in compile::Settings.
compile::Settings settings_in_place(const Capabilities& caps, std::vector<Region> ports);
/// Gives `compiled` the weights and the launcher for such a model, which has one stage.
void compile_in_place(Device::Impl& device, ir::Lowered model, const compile::Settings& settings,
                      bool in_background, Compiled& compiled);

/// The Input for a tensor as it is stored.
ops::Tensor add_port(lower::Assembly& assembly, const TensorType& type, DType dtype);
/// The region that a kernel may touch.
Region reach_of(const Tensor::Impl& tensor);
/// A symbol for any word.
ir::Index word_symbol(int id);

std::vector<Tensor> run(const Device& device, const Compiled& compiled, Operands& operands,
                        const QuantizedPtr& quantized = {}, Gathering* gathering = nullptr);

/// While it lives, this thread's calls all draw the same random numbers.
class SameDraw {
 public:
  explicit SameDraw(Device::Impl& device);
  SameDraw(const SameDraw&) = delete;
  SameDraw& operator=(const SameDraw&) = delete;
  ~SameDraw();

 private:
  bool is_outermost_;
};

/// Copies the stored elements between two tensors of one dtype and shape.
void copy_elements(const Tensor& from, const Tensor& to);

/// ATen's operators that make or unmake its quantized type; nothing for any other name.
std::optional<Tensor> call_on_quantized_type(std::string_view name, const Arguments& arguments,
                                             Placement placement);

}  // namespace pumice::api
