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

Index Multiplier::Job::stride(Index length, Carrier carrier) const {
  return pads ? to_index(aligned(length, 16 / size_of(carrier))) : length;
}

template <class Call>
Multiplier::Job Multiplier::begin(const Call& call, std::size_t multiplications) {
  to_index(std::max({call.a.size(), call.b.size(), call.out.size()}));
  const View a = view_of(call.a);
  const View b = view_of(call.b);
  const Carrier factors = common_carrier(a, b, view_of(call.out));
  if (factors == Carrier::bf16 && !call.plan && queue_.gpu().capability() < 80) {
    throw InputError(fmt::format(
        "{} cannot multiply bf16 matrices: that takes compute capability 8.0. Use --format fp16, "
        "or emulate a later GPU's tensor cores with --accumulate a100",
        queue_.gpu().name()));
  }
  const View out = target(call.out, a.scale != nullptr || b.scale != nullptr);
  if (out.scale != nullptr) queue_.add(AddScales{a, b, out}, {1, 32});
  // cuBLAS's fastest kernels for 16-bit factors need aligned rows. A small product takes less time
  // on any kernel than the launch of a copy would.
  const bool pads = !call.plan && size_of(factors) == 2 && multiplications >= 1 << 23;
  return {unscaled(a), unscaled(b), unscaled(out), factors, call.plan, call.random, pads};
}

void Multiplier::run(const GemmCall& call) {
  const Job job = begin(call, call.m * call.n * call.k);
  const Index m = to_index(call.m);
  const Index n = to_index(call.n);
  const Index k = to_index(call.k);
  const Transposes turn = call.transposes;
  const Matrix a = factor(job, job.a, turn.a ? k : m, turn.a ? m : k, left_);
  const Matrix b = factor(job, job.b, turn.b ? n : k, turn.b ? k : n, right_);
  multiply(job, a, b, turn, Rows::dense(m, n), n, k);
}

void Multiplier::run_batch(const GemmCall& call) {
  const Job job = begin(call, 0);
  const auto stack = [&](const View& view, const Shape& shape, Scratch& scratch) {
    return factor(job, view, to_index(shape.rows()), to_index(shape.columns()), scratch);
  };
  const Matrix a = stack(job.a, call.a.shape(), left_);
  const Matrix b = stack(job.b, call.b.shape(), right_);
  const Index n = to_index(call.n);
  cublas_.multiply({a,
                    b,
                    {job.out, n},
                    call.transposes,
                    to_index(call.m),
                    n,
                    to_index(call.k),
                    to_index(call.out.shape()[0])});
}

void Multiplier::run(const ConvolutionCall& call) {
  const Convolution& convolution = call.convolution;
  const Job job = begin(call, convolution.result().rows() * convolution.weights().size());
  if (call.product == ConvolutionProduct::input_gradient) {
    input_gradient(call, job);
  } else {
    from_windows(call, job);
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
  const Index windows = to_index(result.rows());
  const Index taps = to_index(convolution.weights().rows());
  const Index outputs = to_index(convolution.outputs);
  const bool forward = call.product == ConvolutionProduct::output;
  const Index terms = forward ? taps : windows;
  const Matrix b = factor(job, job.b, terms, outputs, right_);
  const Matrix x = unfold(job, convolution.images, side(1), side(2));
  multiply(job, x, b, {.a = !forward}, Rows::dense(forward ? windows : taps, outputs), outputs,
           terms);
}

void Multiplier::input_gradient(const ConvolutionCall& call, const Job& job) {
  const auto& [images, outputs, kernel, stride, padding] = call.convolution;
  if (kernel < stride) queue_.clear(job.out.first, images.size() * size_of(job.out.carrier));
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
  const Index channels = to_index(images[3]);
  const Index length = to_index(outputs);
  const std::size_t tap = images[3] * outputs;
  const Rows picked{{channels, to_index(down.taps), to_index(across.taps)},
                    {length, to_index(stride * kernel * tap), to_index(stride * tap)},
                    to_index((down.first_tap * kernel + across.first_tap) * tap)};
  const Index terms = picked.count() / channels * length;
  const Index line = job.stride(terms, job.factors);
  const View w = right_.view(std::size_t{channels} * line, job.factors);
  copy(job.b, picked, w, {picked.counts, {line, picked.counts[2] * length, length}}, length);
  const Matrix dy = unfold(job, result, side(1, down), side(2, across));
  multiply(job, dy, {w, line}, {.b = true},
           stride > 1 ? pixels : Rows::dense(pixels.count(), channels), channels, terms);
}

Matrix Multiplier::unfold(const Job& job, const Shape& images, const Unfold::Side& down,
                          const Unfold::Side& across) {
  const std::size_t windows = images[0] * down.windows * across.windows;
  const std::size_t taps = std::size_t{down.taps} * across.taps;
  const Index stride = job.stride(to_index(taps * images[3]), job.factors);
  const View to = left_.view(windows * stride, job.factors);
  const Index channels = to_index(images[3]);
  queue_.run(Unfold{job.a, to, to_index(images[0]), channels, stride, down, across},
             queue_.gpu().grid_for(to_index(windows * taps), channels));
  return {to, stride};
}

Matrix Multiplier::factor(const Job& job, const View& view, Index rows, Index length,
                          Scratch& scratch) {
  const Index stride = job.stride(length, job.factors);
  if (view.carrier == job.factors && stride == length) return {view, stride};
  const View to = scratch.view(std::size_t{rows} * stride, job.factors);
  copy(view, Rows::dense(rows, length), to, Rows::dense(rows, stride), length);
  return {to, stride};
}

void Multiplier::copy(const View& from, const Rows& from_rows, const View& to, const Rows& to_rows,
                      Index length) {
  queue_.add(CopyRows{from, to, from_rows, to_rows, length},
             queue_.gpu().grid_for(to_rows.count(), length));
}

void Multiplier::multiply(const Job& job, const Matrix& a, const Matrix& b, Transposes transposes,
                          const Rows& rows, Index n, Index k) {
  const Index m = rows.count();
  if (job.plan) {
    return queue_.run(
        Accumulate{a.view, b.view, job.out, transposes, rows, m, n, k, *job.plan, job.random},
        queue_.gpu().grid_for(m * n));
  }
  const Index stride = job.stride(n, job.out.carrier);
  if (rows == Rows::dense(m, stride) && stride == n) {
    return cublas_.multiply({a, b, {job.out, n}, transposes, m, n, k});
  }
  const View sums = sums_.view(std::size_t{m} * stride, job.out.carrier);
  cublas_.multiply({a, b, {sums, stride}, transposes, m, n, k});
  copy(sums, Rows::dense(m, stride), job.out, rows, n);
}

}  // namespace halp::cuda
