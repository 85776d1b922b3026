// Matrix products and convolutions on the GPU.
#pragma once

#include "convolution_phase.hpp"
#include "cuda/cublas.hpp"

namespace halp::cuda {

/// Each product becomes a GEMM: cuBLAS's, or our own under an emulated accumulator. A convolution's
/// windows are copied out first, with their terms in the order that ConvolutionProduct gives.
class Multiplier {
 public:
  explicit Multiplier(const Gpu& gpu) : gpu_(gpu), cublas_(gpu, Cublas::Settings::strict) {}

  void run(const GemmCall& call);
  void run(const ConvolutionCall& call);

 private:
  /// What is common to the GEMMs of one call. The views have no scales.
  struct Job {
    View a, b, out;
    Carrier factors;  // What both are brought to.
    const std::optional<AccumulationPlan>& plan;
    RandomStream random;
  };

  template <class Call>
  Job begin(const Call& call);
  void from_windows(const ConvolutionCall& call, const Job& job);
  void input_gradient(const ConvolutionCall& call, const Job& job);
  void input_gradient(const Convolution& convolution, const Job& job, const Phase& down,
                      const Phase& across, const Rows& pixels);

  View unfold(const Job& job, const Shape& images, const Unfold::Side& down,
              const Unfold::Side& across);
  View widened(const View& view, std::size_t size, Carrier carrier, Scratch& scratch);
  void copy(const View& from, const Rows& from_rows, const View& to, const Rows& to_rows,
            Index length);
  /// With `rows`, the rows of the result go where that says.
  void multiply(MatrixProduct product, const Job& job, const Rows* rows = nullptr);

  const Gpu& gpu_;
  Cublas cublas_;
  Scratch left_, right_, sums_;
};

}  // namespace halp::cuda
