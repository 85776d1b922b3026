#include "cuda/products.hpp"

#include <fmt/format.h>

namespace halp::cuda {
namespace {

View unscaled(View view) {
  view.scale = nullptr;
  return view;
}

/// cuBLAS takes factors of one type, which for fp64 sums must be fp64. Widening changes no value.
Carrier common_carrier(const View& a, const View& b, const View& out) {
  if (std::max({a.carrier, b.carrier, out.carrier}) == Carrier::f64) return Carrier::f64;
  return a.carrier == b.carrier ? a.carrier : Carrier::f32;
}

int to_int(std::size_t count) { return static_cast<int>(to_index(count)); }

}  // namespace

template <class Call>
Multiplier::Job Multiplier::begin(const Call& call) {
  to_index(std::max({call.a.size(), call.b.size(), call.out.size()}));
  const View a = view_of(call.a);
  const View b = view_of(call.b);
  const Carrier factors = common_carrier(a, b, view_of(call.out));
  if (factors == Carrier::bf16 && !call.plan && gpu_.capability() < 80) {
    throw InputError(fmt::format(
        "{} cannot multiply bf16 matrices: that takes compute capability 8.0. Use --format fp16, "
        "or emulate a later GPU's tensor cores with --accumulate a100",
        gpu_.name()));
  }
  const View out = target(call.out, a.scale != nullptr || b.scale != nullptr);
  if (out.scale != nullptr) gpu_.run(AddScales{a, b, out}, {1, 32});
  return {unscaled(a), unscaled(b), unscaled(out), factors, call.plan, call.random};
}

void Multiplier::run(const GemmCall& call) {
  const Job job = begin(call);
  multiply({widened(job.a, call.a.size(), job.factors, left_),
            widened(job.b, call.b.size(), job.factors, right_), job.out, call.transposes,
            to_index(call.m), to_index(call.n), to_index(call.k)},
           job);
}

void Multiplier::run(const ConvolutionCall& call) {
  if (call.product == ConvolutionProduct::input_gradient) {
    input_gradient(call, begin(call));
  } else {
    from_windows(call, begin(call));
  }
}

// With X the matrix that has a row for each window: y = X·w, and dw = Xᵀ·dy.
void Multiplier::from_windows(const ConvolutionCall& call, const Job& job) {
  const Convolution& convolution = call.convolution;
  const Shape result = convolution.result();
  const auto side = [&](std::size_t axis) {
    return Unfold::Side{to_index(convolution.images[axis]), to_index(result[axis]),
                        to_index(convolution.kernel),       -to_int(convolution.padding),
                        to_int(convolution.stride),         1};
  };
  const View x = unfold(job, convolution.images, side(1), side(2));
  const View b = widened(job.b, call.b.size(), job.factors, right_);
  const Index windows = to_index(result.rows());
  const Index taps = to_index(convolution.weights().rows());
  const Index outputs = to_index(convolution.outputs);
  multiply(call.product == ConvolutionProduct::output
               ? MatrixProduct{x, b, job.out, {}, windows, outputs, taps}
               : MatrixProduct{x, b, job.out, {.a = true}, taps, outputs, windows},
           job);
}

void Multiplier::input_gradient(const ConvolutionCall& call, const Job& job) {
  const auto& [images, outputs, kernel, stride, padding] = call.convolution;
  if (kernel < stride) gpu_.clear(job.out.first, images.size() * size_of(job.out.carrier));
  const std::size_t line = images[2] * images[3];
  for (std::size_t y = 0; y < std::min(stride, images[1]); ++y) {
    for (std::size_t x = 0; x < std::min(stride, images[2]); ++x) {
      const Phase down(call.convolution, images[1], y, 0);
      const Phase across(call.convolution, images[2], x, 0);
      if (down.taps == 0 || across.taps == 0) continue;
      input_gradient(
          call.convolution, job, down, across,
          {{to_index(images[0]), to_index(down.pixels), to_index(across.pixels)},
           {to_index(images[1] * line), to_index(stride * line), to_index(stride * images[3])},
           to_index(y * line + x * images[3])});
    }
  }
}

// One phase's pixels: dx = DY·Wᵀ, where a row of DY is the outputs that reach a pixel, and a row of
// W is one channel's weights at the taps through which they do.
void Multiplier::input_gradient(const Convolution& convolution, const Job& job, const Phase& down,
                                const Phase& across, const Rows& pixels) {
  const auto& [images, outputs, kernel, stride, padding] = convolution;
  const Shape result = convolution.result();
  const auto side = [&](std::size_t axis, const Phase& phase) {
    return Unfold::Side{to_index(result[axis]),
                        to_index(phase.pixels),
                        to_index(phase.taps),
                        to_int(phase.first_output),
                        1,
                        -1};
  };
  const View dy = unfold(job, result, side(1, down), side(2, across));
  const Index channels = to_index(images[3]);
  const Index length = to_index(outputs);
  const std::size_t tap = images[3] * outputs;
  const Rows picked{{channels, to_index(down.taps), to_index(across.taps)},
                    {length, to_index(stride * kernel * tap), to_index(stride * tap)},
                    to_index((down.first_tap * kernel + across.first_tap) * tap)};
  const View w = right_.view(std::size_t{picked.count()} * length, job.factors);
  copy(job.b, picked, w, Rows::dense(picked.count(), length), length);
  multiply(
      {dy, w, job.out, {.b = true}, pixels.count(), channels, picked.count() / channels * length},
      job, stride > 1 ? &pixels : nullptr);
}

View Multiplier::unfold(const Job& job, const Shape& images, const Unfold::Side& down,
                        const Unfold::Side& across) {
  const std::size_t rows = images[0] * down.windows * across.windows * down.taps * across.taps;
  const View to = left_.view(rows * images[3], job.factors);
  const Index channels = to_index(images[3]);
  gpu_.run(Unfold{job.a, to, to_index(images[0]), channels, down, across},
           gpu_.grid_for(to_index(rows), channels));
  return to;
}

View Multiplier::widened(const View& view, std::size_t size, Carrier carrier, Scratch& scratch) {
  if (view.carrier == carrier) return view;
  const View to = scratch.view(size, carrier);
  copy(view, Rows::dense(1, 0), to, Rows::dense(1, 0), to_index(size));
  return to;
}

void Multiplier::copy(const View& from, const Rows& from_rows, const View& to, const Rows& to_rows,
                      Index length) {
  gpu_.run(CopyRows{from, to, from_rows, to_rows, length}, gpu_.grid_for(to_rows.count(), length));
}

void Multiplier::multiply(MatrixProduct product, const Job& job, const Rows* rows) {
  auto& [a, b, out, transposes, m, n, k] = product;
  const Rows dense = Rows::dense(m, n);
  if (job.plan) {
    return gpu_.run(Accumulate{a, b, out, transposes, rows != nullptr ? *rows : dense, m, n, k,
                               *job.plan, job.random},
                    gpu_.grid_for(m * n));
  }
  if (rows != nullptr) out = sums_.view(std::size_t{m} * n, out.carrier);
  cublas_.multiply(product);
  if (rows != nullptr) copy(out, dense, job.out, *rows, n);
}

}  // namespace halp::cuda
