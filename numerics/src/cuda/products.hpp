// Matrix products and convolutions on the GPU.
#pragma once

#include "convolution_phase.hpp"
#include "cuda/cublas.hpp"
#include "cuda/scratch.hpp"

namespace halp::cuda {

/// Each product becomes a GEMM: cuBLAS's, or our own under an emulated accumulator. A convolution's
/// windows are copied out first, with their terms in the order that ConvolutionProduct gives.
class Multiplier {
 public:
  explicit Multiplier(Queue& queue) : queue_(queue), cublas_(queue, Cublas::Settings::strict) {}

  void run(const GemmCall& call);
  void run(const ConvolutionCall& call);
  /// Does Backend::gemm_batch, without a plan, in one call of cuBLAS.
  void run_batch(const GemmCall& call);

 private:
  /// What is common to the GEMMs of one call. The views have no scales.
  struct Job {
    View a, b, out;
    Carrier factors;  // What both are brought to.
    const std::optional<AccumulationPlan>& plan;
    RandomStream random;
    bool pads;  // Whether every row is to start on 16 bytes.

    /// The stride for rows of `length` elements of this carrier.
    Index stride(Index length, Carrier carrier) const;
  };

  template <class Call>
  Job begin(const Call& call, std::size_t multiplications);
  void from_windows(const ConvolutionCall& call, const Job& job);
  void input_gradient(const ConvolutionCall& call, const Job& job);
  void input_gradient(const Convolution& convolution, const Job& job, const Phase& down,
                      const Phase& across, const Rows& pixels);

  Matrix unfold(const Job& job, const Shape& images, const Unfold::Side& down,
                const Unfold::Side& across);
  /// A dense matrix as a factor: itself, or a copy in `scratch` with the job's carrier and stride.
  Matrix factor(const Job& job, const View& view, Index rows, Index length, Scratch& scratch);
  void copy(const View& from, const Rows& from_rows, const View& to, const Rows& to_rows,
            Index length);
  /// The product has `n` columns, and its rows go where `rows` says.
  void multiply(const Job& job, const Matrix& a, const Matrix& b, Transposes transposes,
                const Rows& rows, Index n, Index k);

  Queue& queue_;
  Cublas cublas_;
  Scratch left_{queue_}, right_{queue_}, sums_{queue_};
};

}  // namespace halp::cuda
