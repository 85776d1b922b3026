/// \file
/// The device-independent front of a back end.
#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "halp/numerics/backend.hpp"

namespace halp {

/// Is shown an Engine's stores. It may use the back end, but must change none of the call's
/// tensors.
class StoreWatcher {
 public:
  virtual ~StoreWatcher() = default;
  /// Called while the operands, and a result that is updated in place, are as they were.
  virtual void before(const MapCall& call) = 0;
  /// Called once the results are stored.
  virtual void after(const MapCall& call) = 0;
};

/// Makes tensors, checks the arguments of each operation and hands it to a back end. Memory is
/// reused, so a loop that repeats its shapes stops allocating. Bad shapes throw InputError.
class Engine {
 public:
  /// An engine on this back end.
  explicit Engine(std::unique_ptr<Backend> backend);

  /// The back end.
  Backend& backend() const { return *backend_; }

  /// Whether this engine made the tensor.
  bool owns(const Tensor& tensor) const { return tensor && tensor.storage().pool_ == pool_; }

  /// A tensor whose elements are yet to be stored.
  Tensor empty(const Shape& shape, const Precision& precision,
               Contents contents = Contents::values);
  /// The same in one byte for each element, if the format is that narrow and the back end can.
  /// It gives the same bits, but is worth it only for a tensor that is large or lives long. Only
  /// map() and Backend::upload() store to it, and never to a slice.
  Tensor compact(const Shape& shape, const Precision& precision);
  /// A compact copy of indices from 0 to 127, or these themselves if the back end has no bytes.
  Tensor compact_indices(const Tensor& indices);
  /// Examples in fp32, to be set by Backend::upload_pixels(). They stay bytes if the back end can.
  Tensor pixels(const Shape& shape);
  /// A tensor of zeros.
  Tensor zeros(const Shape& shape, const Precision& precision);
  /// A tensor for one number, in fp64, that is reported and never fed back.
  Tensor measurement() { return empty({}, {formats::fp64}, Contents::measurement); }
  /// A tensor of these numbers, each rounded to `precision`.
  Tensor from_values(std::span<const double> values, const Shape& shape, const Precision& precision,
                     Contents contents, const Site& site);
  /// The same, where stochastic rounding draws from this thread's stream.
  Tensor from_values(std::span<const double> values, const Shape& shape, const Precision& precision,
                     Contents contents = Contents::values);
  /// The numbers in a tensor, scale included.
  std::vector<double> values(const Tensor& tensor);
  /// The number in a tensor of one element.
  double value(const Tensor& tensor);

  /// Runs a program over `shape`. Op::narrow rounds to `narrowing`.
  void map(const Program& program, const Shape& shape, std::span<const Operand> inputs,
           std::span<const Tensor> outputs, const Precision& narrowing, const Site& site);
  /// Runs a program over the shape of its first input. Op::narrow rounds as the first output does.
  void map(const Program& program, std::initializer_list<Operand> inputs,
           std::initializer_list<Tensor> outputs, const Site& site);
  /// A new tensor of the same numbers, each rounded to `precision`.
  Tensor convert(const Tensor& tensor, const Precision& precision, const Site& site);
  /// The same, into a compact() tensor.
  Tensor convert_compact(const Tensor& tensor, const Precision& precision, const Site& site);
  /// The sum of a tensor's squares, as a measurement().
  Tensor total_squares(const Tensor& tensor);
  /// The same, read back.
  double squared_norm(const Tensor& tensor) { return value(total_squares(tensor)); }

  /// The sums of a matrix product as that accumulator leaves them: see plan_product. They are in
  /// fp64 if a factor is wide. A factor in a
  /// block format whose blocks do not run along the sums is first rounded again, so that they do.
  /// Without `random`, stochastic rounding draws from this thread's stream.
  /// \throws InputError if it cannot take these factors.
  Tensor gemm(const Tensor& a, const Tensor& b, Transposes transposes,
              const Accumulation& accumulation, const std::optional<RandomStream>& random = {});
  /// The same for two stacks of matrices, [count, rows, columns], pair by pair.
  Tensor gemm_batch(const Tensor& a, const Tensor& b, Transposes transposes,
                    const Accumulation& accumulation, const RandomStream& random);
  /// a·b for a sparse a of `height` rows: one column of nonzeros, and the indices of their places.
  /// The sums are in fp32 or fp64, in the order of the nonzeros.
  Tensor gemm_sparse(const Tensor& nonzeros, const Tensor& rows, const Tensor& columns,
                     std::size_t height, const Tensor& b, const Accumulation& accumulation);
  /// As gemm(), for a product of a convolution. Blocks run along the input's channels for the
  /// output, the output's channels for the input's gradient, and the images for the weights'
  /// gradient.
  Tensor convolve(const Tensor& a, const Tensor& b, const Convolution& convolution,
                  ConvolutionProduct product, const Accumulation& accumulation,
                  const std::optional<RandomStream>& random = {});

  /// The greatest element of each window, and its place there.
  struct Maxima {
    Tensor values;  ///< In the source's precision, unless that has blocks.
    Tensor places;  ///< Counted row by row, from 0.
  };
  /// See Move::max_pool.
  Maxima max_pool(const Tensor& images, std::size_t window);
  /// See Move::sum_pool. The sums are not yet rounded.
  Tensor sum_pool(const Tensor& images, std::size_t window);
  /// See Move::unpool, or without `places` Move::spread. The result has the shape `images`.
  Tensor unpool(const Tensor& pooled, const Tensor& places, const Shape& images,
                std::size_t window);
  /// See Move::gather.
  Tensor gather(const Tensor& table, const Tensor& indices);
  /// See Move::scatter_add. The sums are not yet rounded.
  Tensor scatter_add(const Tensor& rows, const Tensor& indices, std::size_t table_rows);
  /// See Move::swap_axes.
  Tensor swap_axes(const Tensor& tensor);
  /// See ConcatenateCall. If the parts have scales or blocks, the result is not yet rounded to the
  /// common one.
  Tensor concatenate(std::span<const Tensor> parts, std::size_t rows);

  /// While it lives, operations are held to the rule that low precision is real: each tensor that
  /// they read or write is declared in one of the policy's working formats, and every element is a
  /// value of that format. A breach throws std::logic_error. This is slow.
  class Check {
   public:
    /// Checks against `policy`, or not at all if that is null.
    Check(Engine& engine, const PrecisionPolicy* policy)
        : engine_(engine), outer_(std::exchange(engine.checked_policy_, policy)) {}
    Check(const Check&) = delete;
    Check& operator=(const Check&) = delete;
    ~Check() { engine_.checked_policy_ = outer_; }

   private:
    Engine& engine_;
    const PrecisionPolicy* outer_;
  };

  /// Shows every later run of a program to `watcher`, or with null to none.
  void watch_stores(StoreWatcher* watcher) { watcher_ = watcher; }

  /// How many times a tensor has passed that check.
  std::size_t checks_passed() const { return checks_passed_; }
  /// The bytes in tensors that are now alive.
  std::size_t bytes_in_use() const;

 private:
  enum class Side : std::uint8_t { left, right };

  Tensor make(const Shape& shape, const Precision& precision, Contents contents, bool compact);
  Tensor copy(const Tensor& from, Tensor to, const Site& site);
  void check(const Tensor& tensor, const Site& site);
  std::optional<std::string> block_breach(const Tensor& tensor, const Format& format);
  void map_to_blocks(const MapCall& call);
  void store_blocks(const Tensor& from, const Tensor& to, const BlockLayout& layout,
                    const Site& site);
  Tensor as_factor(const Tensor& tensor, const BlockLayout& layout, const RandomStream& random,
                   Side side);
  Tensor sums_for(const Tensor& a, const Tensor& b, const Shape& shape, const Format& result);
  Tensor move(const MovePlan& plan, const Tensor& from, const Shape& shape, const Tensor& indices);

  std::unique_ptr<Backend> backend_;
  std::shared_ptr<StoragePool> pool_;
  const PrecisionPolicy* checked_policy_ = nullptr;
  std::size_t checks_passed_ = 0;
  StoreWatcher* watcher_ = nullptr;
};

/// The shape of a matrix product. \throws InputError if the factors do not fit.
Shape product_shape(const Shape& a, const Shape& b, Transposes transposes);
/// The same for two stacks of matrices.
Shape batch_product_shape(const Shape& a, const Shape& b, Transposes transposes);
/// The plan for sums of at most `terms` products of such factors. There is none for plain `fp32`
/// and `fp64`, which the hardware does itself.
///
/// A scale brings a tensor's greatest element near the top of its format, which would overflow a
/// narrow accumulator at once. So, by a power of two that depends on the arguments alone, the
/// accumulator's range is raised: if both factors are scaled, until it holds `terms` of the
/// greatest products; if one is, by that factor's top, so that its elements count as at most 1.
/// Unscaled factors get the format as it is, and so do tensor cores.
///
/// \throws InputError as plan_accumulation does.
std::optional<AccumulationPlan> plan_product(const Accumulation& accumulation, const Precision& a,
                                             const Precision& b, std::size_t terms);
/// The shape of images after pooling. \throws InputError if the window does not fit.
Shape pooled_shape(const Shape& images, std::size_t window);

}  // namespace halp
