/// \file
/// The primitives over which layers are written, in their plain and centred forms.
#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "halp/numerics/engine.hpp"
#include "halp/numerics/kernel.hpp"
#include "halp/numerics/pending_scalars.hpp"

namespace halp {

/// A tensor as a layer sees it. Whether it stands for a plain value, a centre or a delta is the
/// business of the Pass that made it.
class Value {
 public:
  /// No value.
  Value() = default;

  /// Whether there is a value.
  explicit operator bool() const { return id_ != none; }
  /// The dimensions.
  const Shape& shape() const { return shape_; }
  /// Whether it depends on a parameter that is being trained. If not, it needs no gradient.
  bool moves() const { return moves_; }
  /// The same value in another shape. \throws InputError if the sizes differ.
  Value reshaped(const Shape& shape) const;

 private:
  friend class Pass;
  static constexpr std::size_t none = ~std::size_t{0};

  Shape shape_;
  Tensor tensor_;  // The value, or in a delta pass its delta, if it moves.
  Tensor given_;   // Where its centre comes from, if not from the record.
  std::size_t id_ = none;
  Precision working_;  // Of its centre's copy, and of centre plus delta.
  bool moves_ = false;
  bool is_input_ = false;  // Then `given_` is yet to be rounded.
};

/// An input of Pass::map: a value, or one number for all elements.
struct Argument {
  /// A value, which must outlive the call.
  Argument(const Value& source) : value(&source) {}  // NOLINT(google-explicit-constructor)
  /// A number.
  Argument(double constant) : number(constant) {}  // NOLINT(google-explicit-constructor)

  const Value* value = nullptr;  ///< Null for a number.
  double number = 0;             ///< The number.
};

/// The low-precision copies of one batch's centres: what a centre pass leaves for delta passes.
using CenterRecord = std::vector<Tensor>;

/// Where a layer finds one of its tensors in a PassState.
struct Slot {
  std::size_t index = 0;  ///< Its position.
  bool trained = true;    ///< Whether among the parameters, or else the buffers.
};

/// Why a pass is made, which matters to layers that keep running statistics.
enum class Purpose : std::uint8_t {
  step,      ///< The pass of a step: it uses the batch's statistics, and updates the running ones.
  gradient,  ///< Any other on training data: it uses the batch's statistics, and updates nothing.
  evaluation,  ///< It uses the running statistics.
};

/// A model's tensors, as one pass is to see them.
struct PassState {
  /// The parameters, or in a delta pass their deltas.
  std::span<const Tensor> parameters;
  /// In a centre or delta pass, the low-precision copies of their centres.
  std::span<const Tensor> parameter_centers;
  /// The tensors that are not trained, or in a delta pass their deltas.
  std::span<const Tensor> buffers;
  /// In a centre or delta pass, the low-precision copies of their centres.
  std::span<const Tensor> buffer_centers;
  /// Why the pass is made.
  Purpose purpose = Purpose::gradient;
  /// In a plain pass, one number by which every gradient is to be multiplied; or null.
  const Tensor* loss_scale = nullptr;
  /// Whether the solver copes with gradients that overflow, so that they are no divergence.
  bool gradients_may_overflow = false;
  /// For dropout. It is the same in all the passes whose gradients of a batch a solver combines.
  RandomStream masks{};
};

/// A sparse matrix as a pass (with Value) or a graph (with graph::Node) sees it.
template <class T>
struct Sparse {
  T nonzeros;          ///< One column.
  T rows;              ///< The row of each.
  T columns;           ///< Its column.
  std::size_t height;  ///< The rows of the matrix.
  std::size_t width;   ///< Its columns.

  /// The transpose.
  Sparse transposed() const { return {nonzeros, columns, rows, width, height}; }
};

/// One trip, forward and back, through a model.
///
/// A layer calls the same primitives in every kind of pass. A centre pass and the delta passes that
/// follow it therefore make the same values in the same order, which is how a delta pass finds each
/// centre in the record. So a layer's calls may depend on shapes, but never on the kind of pass.
class Pass {
 public:
  /// What a pass computes.
  enum class Kind : std::uint8_t {
    plain,   ///< Every value, in the policy's working formats.
    center,  ///< Every value, in the centre's format; and it records the centres that are needed.
    delta,   ///< The change in every value, in the working formats, from the record.
  };

  /// A pass maker. One object serves any number of passes, one after another.
  explicit Pass(Engine& engine) : engine_(engine) {}

  /// Begins a pass. A centre pass fills `record` and a delta pass reads it. All the arguments must
  /// outlive the pass.
  void begin(Kind kind, const PrecisionPolicy& policy, const PassState& state, RandomStream random,
             CenterRecord* record = nullptr);

  /// Names the layer of the values that follow, and gives them a role.
  void enter(std::string_view owner, Role role);

  /// The precision in which the values that follow are stored.
  Precision precision() const;
  /// Why the pass is made.
  Purpose purpose() const { return state_.purpose; }
  /// Says that this pass's rows are packed sequences, so many to each step. `widths` must outlive
  /// it.
  void set_widths(std::span<const std::size_t> widths) { widths_ = widths; }
  /// The rows of each step, if they are packed sequences; else empty.
  std::span<const std::size_t> widths() const { return widths_; }
  /// Says whether a backward pass will follow, so that layers must keep values for it.
  void set_differentiates(bool differentiates) { differentiates_ = differentiates; }
  /// That. It is true unless it has been set.
  bool differentiates() const { return differentiates_; }
  /// A parameter or a buffer.
  const Value& parameter(Slot slot) const {
    return (slot.trained ? parameters_ : buffers_).at(slot.index);
  }
  /// The same as a product may read it: a buffer that is kept with master weights is rounded.
  Value rounded_parameter(Slot slot);
  /// Examples. They are rounded as activations, unless they are Contents::indices.
  Value input(const Tensor& data);
  /// Exact ones, each with probability `keep`, and else zeros. See PassState::masks.
  Value random_mask(const Shape& shape, double keep);

  /// The `N` results of an element-wise function. Arguments of one row, column or element are
  /// repeated to fill the shape of the others.
  template <std::size_t N>
  std::array<Value, N> map(const Kernel& kernel, std::initializer_list<Argument> arguments) {
    std::array<Value, N> results;
    map(kernel, arguments, results);
    return results;
  }
  /// The one result of an element-wise function.
  Value map(const Kernel& kernel, std::initializer_list<Argument> arguments) {
    return map<1>(kernel, arguments)[0];
  }
  /// The results of an element-wise function over a given shape.
  void map(const Kernel& kernel, const Shape& shape, std::span<const Argument> arguments,
           std::span<Value> results);

  /// a·b, plus `bias` if there is one, rounded once. The bias is one row, or has the result's
  /// shape.
  Value matmul(const Value& a, const Value& b, Transposes transposes = {}, const Value& bias = {});
  /// The products of two stacks of matrices, [count, rows, columns], pair by pair.
  Value matmul_batch(const Value& a, const Value& b, Transposes transposes);
  /// As matmul(), for a sparse a. Only b may be transposed.
  Value matmul_sparse(const Sparse<Value>& a, const Value& b, bool transpose_b = false,
                      const Value& bias = {});
  /// A product of a convolution, plus a row `bias` if there is one, rounded once.
  Value convolve(const Value& a, const Value& b, const Convolution& convolution,
                 ConvolutionProduct product, const Value& bias = {});

  /// `count` entries of the first dimension.
  Value slice(const Value& x, std::size_t first, std::size_t count);
  /// The parts, each seen as `rows` rows, side by side, in this shape. With one row they follow
  /// each other whole.
  Value concatenate(std::span<const Value> parts, const Shape& shape, std::size_t rows = 1);
  /// [a, b, c] to [b, a, c].
  Value swap_axes(const Value& x);
  /// The rows of `table` that the indices `rows`, an input(), name.
  Value gather(const Value& table, const Value& rows);
  /// The same, to give a tensor another layout. Indices stay exact. The centre of a parameter or an
  /// input is moved anew in each pass, so that no batch's record holds a copy of it.
  Value rearrange(const Value& x, const Value& rows);
  /// The gradient of gather(): a table in which each row of `x` is added to the one named for it.
  Value scatter_add(const Value& x, const Value& rows, std::size_t table_rows);

  /// The mean of each window of images. Windows do not overlap.
  Value average_pool(const Value& x, std::size_t window);
  /// The gradient of average_pool(), for an input of shape `images`.
  Value average_unpool(const Value& dy, const Shape& images, std::size_t window);
  /// The result of max_pool().
  struct Maxima {
    Value values;  ///< The greatest of each window.
    Value places;  ///< Where they were: for max_unpool() alone.
  };
  /// The greatest of each window of images. Windows do not overlap.
  Maxima max_pool(const Value& x, std::size_t window);
  /// The gradient of max_pool(), for an input of shape `images`.
  Value max_unpool(const Value& dy, const Value& places, const Shape& images, std::size_t window);

  /// The tensor that `compute` returns, which must not depend on any parameter. A delta pass has no
  /// need of it, and does not call `compute`.
  Value constant(const Shape& shape, const std::function<Tensor()>& compute);
  /// In the pass of a step: buffer += rate·(gain·statistic - buffer).
  void track(Slot buffer, const Value& statistic, double rate, double gain = 1);

  /// The gradient at the model's output, times PassState::loss_scale if there is one. Until this
  /// call, such a pass holds gradients unrounded, so that none is lost before it has been scaled.
  Value scale_gradient(const Value& gradient);
  /// Adds to the gradient of the loss with respect to a parameter, so a weight that is used twice
  /// gets both parts. No value counts as zero. Under a loss scale, call scale_gradient() first.
  void add_gradient(Slot slot, const Value& gradient);
  /// The gradients, or in a delta pass their deltas. One that nothing was added to is null.
  std::span<const Tensor> gradients() const { return gradients_; }

  /// The value itself, whatever the kind of pass: in a delta pass, centre plus delta, rounded.
  Tensor current(const Value& value);
  /// Lets go of what a delta pass has worked out about a value that will not be used again.
  void forget(const Value& value);
  /// The number in a `total`, whatever the kind of pass.
  double read(const Value& total);
  /// The same, to be read later.
  PendingScalars::Entry post(const Value& total, PendingScalars& pending);

  /// The engine, for measurements on current().
  Engine& engine() const { return engine_; }

 private:
  /// What has been worked out about one value during a delta pass.
  struct Memo {
    Tensor center;
    Tensor current;
  };

  void map(const Kernel& kernel, std::span<const Argument> arguments, std::span<Value> results);
  void map_delta(const Kernel::CenteredForm& form, std::span<const Argument> arguments,
                 const Shape& shape, std::span<Value> results);
  template <class Product>
  Value bilinear(const Value& a, const Value& b, const Value& bias, const Shape& shape,
                 const Product& product);

  template <class Operation>
  Value linear(const Value& x, const Shape& shape, const Operation& operation);

  Value make(const Shape& shape, bool moves);
  Tensor storage_for(const Shape& shape, Reduction reduction = Reduction::none);
  Site site();
  Tensor store_sum(const Shape& shape, std::span<const Tensor> terms);
  Tensor settle(const Tensor& tensor);
  Tensor round_input(const Tensor& data, const Precision& precision, RandomStream random);
  Tensor widen(const Tensor& tensor);
  Tensor share(const Tensor& tensor, std::size_t window);
  Tensor indices(const Value& value) const;
  Tensor& recorded(const Value& value);
  void record_center(const Value& value);
  Tensor center(const Value& value);
  Memo& memo(const Value& value);

  Engine& engine_;
  Kind kind_ = Kind::plain;
  PrecisionPolicy policy_;
  PassState state_;
  std::span<const std::size_t> widths_;
  RandomStream random_;
  CenterRecord* record_ = nullptr;
  std::string_view owner_;
  Role role_ = Role::activation;
  Precision working_;          // The policy's for that layer and role.
  bool awaits_scale_ = false;  // See scale_gradient().
  std::size_t values_made_ = 0;
  std::size_t stores_made_ = 0;
  std::size_t masks_made_ = 0;
  bool differentiates_ = true;
  std::vector<Value> parameters_;
  std::vector<Value> buffers_;
  std::vector<Tensor> gradients_;
  std::vector<Tensor> parts_;  // The operands of one call, kept here to spare an allocation.
  std::vector<Memo> memos_;
};

}  // namespace halp
