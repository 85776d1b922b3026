/// \file
/// The seam between the numerics and a device: memory, element-wise programs and products.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "halp/emu/accumulate.hpp"
#include "halp/emu/random.hpp"
#include "halp/numerics/convolution.hpp"
#include "halp/numerics/movement.hpp"
#include "halp/numerics/pixels.hpp"
#include "halp/numerics/program.hpp"
#include "halp/numerics/tensor.hpp"

namespace halp {

/// An input of a program: a tensor, or one number for all elements.
///
/// A tensor has the call's shape, or is one row, one column or one element, repeated to fill it.
struct Operand {
  /// Zero.
  Operand() = default;
  /// A tensor, which must outlive the call.
  Operand(const Tensor& source) : tensor(&source) {}  // NOLINT(google-explicit-constructor)
  /// A number.
  Operand(double value) : number(value) {}  // NOLINT(google-explicit-constructor)

  const Tensor* tensor = nullptr;  ///< Null for a number.
  double number = 0;               ///< The number.
};

/// The identity of a store: its name for error messages, and its own random bits.
struct Site {
  std::string_view owner;     ///< Such as "linear.weight".
  std::string_view what;      ///< Such as "momentum".
  RandomStream random{};      ///< Result j uses `random.fork(j)`.
  bool may_overflow = false;  ///< Keeps the store from Backend::take_overflow.
};

/// One run of a program over a shape. Engine has checked it.
struct MapCall {
  const Program& program;           ///< What to compute.
  Shape shape;                      ///< The elements to compute it for.
  std::span<const Operand> inputs;  ///< One for each of the program's inputs.
  std::span<const Tensor> outputs;  ///< One for each result. An output may also be an input.
  Precision narrowing;              ///< What Op::narrow rounds to.
  Site site;                        ///< Its name and random bits.
};

/// Which factors of a matrix product are transposed first.
struct Transposes {
  bool a = false;  ///< The left one.
  bool b = false;  ///< The right one.
};

/// out = a·b, for an m×k and a k×n matrix. Engine has checked it.
///
/// Each element is one chain of fused multiply-adds, from zero, in order of k, in the format of
/// `out`, which is fp32 or fp64. With a plan it is instead halp::dot_product, from zero, given
/// `random` and its place in `out`, whose format holds the result exactly. The scales take no part:
/// that of `out` becomes their product.
struct GemmCall {
  const Tensor& a;                         ///< The left factor.
  const Tensor& b;                         ///< The right factor.
  Transposes transposes;                   ///< How they are stored.
  const Tensor& out;                       ///< The sums.
  std::size_t m;                           ///< The rows of the product.
  std::size_t n;                           ///< Its columns.
  std::size_t k;                           ///< The length of each sum.
  std::optional<AccumulationPlan> plan{};  ///< The accumulator to emulate, if any.
  RandomStream random{};                   ///< Its random bits.
};

/// One product of a convolution, summed and scaled as in a GemmCall. Engine has checked it.
struct ConvolutionCall {
  const Tensor& a;                         ///< x, or dy for the input's gradient.
  const Tensor& b;                         ///< w, or dy for the weights' gradient.
  const Convolution& convolution;          ///< The geometry.
  ConvolutionProduct product;              ///< Which product.
  const Tensor& out;                       ///< The sums.
  std::optional<AccumulationPlan> plan{};  ///< The accumulator to emulate, if any.
  RandomStream random{};                   ///< Its random bits.
};

/// One movement between tensors of the same carrier. Engine has checked all but the indices'
/// values.
struct MoveCall {
  MovePlan plan;          ///< What to do.
  const Tensor& from;     ///< The source.
  const Tensor& to;       ///< The result.
  const Tensor& indices;  ///< In fp32, if the movement reads or writes any.
};

/// Tensors of the same carrier, each seen as `rows` rows, set side by side. The result takes the
/// greatest of their scales, leaving out parts that are all zeros. Engine has checked it.
struct ConcatenateCall {
  std::span<const Tensor> parts;  ///< From left to right.
  std::size_t rows;               ///< With 1, the parts follow each other whole.
  const Tensor& to;               ///< The result.
};

/// A store to a tensor of a block format, which no MapCall has as a result. Engine has checked it.
///
/// In doubles, each element of `from` is multiplied by its scale and divided by the one that
/// choose_block_scales() gives `to`. It is then rounded as halp/emu/block.hpp defines, element e
/// with `site.random.bits(e)`, and converted to the carrier of `to`.
struct BlockCall {
  const Tensor& from;  ///< In any precision. It may be `to` itself.
  const Tensor& to;    ///< A whole tensor of the same size.
  BlockLayout layout;  ///< The blocks.
  Site site;           ///< Its name and random bits.
};

/// A device's own ways of doing things, which the self-test sets beside the back end's.
class Baseline {
 public:
  virtual ~Baseline() = default;

  /// Copies the bytes of one tensor to another of the same size and precision.
  virtual void copy(const Tensor& from, const Tensor& to) = 0;
  /// Has the vendor's library multiply square matrices of one precision, with its default settings.
  virtual void multiply(const Tensor& a, const Tensor& b, const Tensor& out) = 0;
  /// Runs LowFloat in device code, in fp16 or bf16. From three rows a, b and c it gives nine: a +
  /// b, a - b, a·b, a / b, √a, fma(a, b, c), a·b + c, a·b by way of double, and the sum of 1 if a <
  /// b, 2 if a ≤ b and 4 if a = b.
  virtual void calculate(const Tensor& operands, const Tensor& results) = 0;
};

/// A device. All back ends compute what map_plan.hpp and the calls above define. One thread at a
/// time may use a back end.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Such as "cpu (AVX2, 2 threads)".
  virtual std::string description() const = 0;

  /// The names and versions of the hardware and libraries on which results may depend.
  virtual std::vector<std::pair<std::string, std::string>> versions() const { return {}; }
  /// The bytes that can yet be allocated, if the device has a memory of its own.
  virtual std::optional<std::size_t> available_memory() const { return std::nullopt; }
  /// The device's own peers, if it has any.
  virtual Baseline* baseline() { return nullptr; }

  /// The bytes in which an element of this precision is stored.
  virtual std::size_t element_bytes(const Precision& precision) const {
    return precision.wide() ? sizeof(double) : sizeof(float);
  }
  /// Whether it can hold the values of this format in a compact Storage. If so for `int8`, it
  /// can also hold pixels and small indices there. Every call then takes compact inputs.
  virtual bool has_bytes_for(const Format& /*format*/) const { return false; }
  /// Memory the size of `capacity` doubles if `wide`, and else of as many floats.
  virtual std::unique_ptr<Storage> allocate(std::size_t capacity, bool wide) = 0;
  /// Sets the elements, which must be values of the tensor's format, and the scale's exponent.
  virtual void upload(std::span<const double> elements, int scale, const Tensor& to) = 0;
  /// Sets the elements of a tensor from Engine::pixels(), or of a slice. All slices share a scale.
  virtual void upload_pixels(std::span<const std::uint8_t> bytes, const PixelScale& scale,
                             const Tensor& to);
  /// Gets the elements, and returns the exponent of the scale by which they are to be multiplied.
  virtual int download(const Tensor& from, std::span<double> elements) = 0;
  /// Gets the number in each of some one-element tensors, scale included.
  virtual void download_numbers(std::span<const Tensor> from, std::span<double> numbers);

  /// Runs a program.
  virtual void map(const MapCall& call) = 0;
  /// Stores to a block format. The default does so on the host, and reports no overflow.
  virtual void round_blocks(const BlockCall& call);
  /// Multiplies two matrices.
  virtual void gemm(const GemmCall& call) = 0;
  /// Multiplies the matrices of two stacks, [count, rows, columns], pair by pair. Pair i gets
  /// `random.fork(i)`. The default calls gemm() for each.
  virtual void gemm_batch(const GemmCall& call);
  /// Computes a product of a convolution.
  virtual void convolve(const ConvolutionCall& call) = 0;
  /// Moves elements.
  virtual void move(const MoveCall& call) = 0;
  /// Joins tensors.
  virtual void concatenate(const ConcatenateCall& call) = 0;

  /// The name of the first tensor, since this was last called, that was given an infinity or a NaN.
  virtual std::optional<std::string> take_overflow() = 0;

  /// How many steps are worth queueing before anything is read back. If it is more than 1, the next
  /// two functions tell to which of them an overflow belongs.
  virtual std::size_t steps_ahead() const { return 1; }
  /// How many stores have been queued so far.
  virtual std::uint64_t stores() const { return 0; }
  /// How many came before the one that take_overflow last named.
  virtual std::uint64_t stores_before_overflow() const { return 0; }

  /// Whether gemm() and convolve() may be given a plan. If not, Engine refuses to emulate an
  /// accumulator, rather than let plain sums pass for its.
  virtual bool takes_plans() const { return false; }
};

/// The devices.
enum class Device : std::uint8_t { cpu, cuda };
/// The names of the Device values.
inline constexpr Choices<Device, 2> device_names{"device", {"cpu", "cuda"}};

/// The SIMD back end, on this many threads, or on all cores for 0. The count changes no result.
std::unique_ptr<Backend> make_cpu_backend(int threads = 0);
/// The GPU back end. \throws InputError where there is none.
std::unique_ptr<Backend> make_cuda_backend();
/// Either of those.
std::unique_ptr<Backend> make_backend(Device device, int threads = 0);

}  // namespace halp
