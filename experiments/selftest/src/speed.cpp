// The back end's speed, against the device's own copy and its vendor's GEMM.
#include <fmt/format.h>

#include <chrono>

#include "halp/emu/names.hpp"
#include "halp/numerics/normal.hpp"
#include "mirror.hpp"

namespace halp {
namespace {

using Task = std::function<void()>;

/// A task that takes this long is timed as it is: a launch, of some microseconds, is then under 1%.
constexpr double long_enough = 2e-3;

class Timer {
 public:
  explicit Timer(Engine& engine) : engine_(engine), marker_(engine.zeros({}, {})) {}

  /// The seconds that one run takes in a full queue: the least of three trials, after a first run.
  double operator()(const Task& task) {
    const int runs = static_cast<int>(std::clamp(0.02 / time(task, 1), 1.0, 50.0));
    return std::min({time(task, runs), time(task, runs), time(task, runs)});
  }

 private:
  double time(const Task& task, int runs) {
    engine_.value(marker_);  // Reading anything waits for the queue.
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < runs; ++i) task();
    engine_.value(marker_);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
  }

  Engine& engine_;
  Tensor marker_;
};

/// Normal numbers, as a GPU's power, and so its clock, depends on the data.
Tensor square(Engine& engine, std::size_t side, const Precision& precision) {
  static const Program spread = Program::trace([](auto row, auto column) { return row * column; });
  const auto line = [&](const Shape& shape) {
    return engine.from_values(random_normal(side, RandomStream(shape.rank())), shape, {});
  };
  Tensor result = engine.empty({side, side}, precision);
  engine.map(spread, result.shape(), std::array<Operand, 2>{line({side}), line({side, 1})},
             {&result, 1}, precision, {});
  return result;
}

/// Doubles the side of the operands until they are large enough to time, or take a sixteenth of the
/// free memory each. `measure` fills in a rate, and returns the seconds that ours took.
template <class Measure>
Rate on_growing_squares(Engine& engine, const Measure& measure) {
  const std::size_t room = engine.backend().available_memory().value_or(std::size_t{1} << 32) / 16;
  Rate rate;
  std::size_t side = 64;
  while (measure(side, rate) < long_enough && side < 8192 && 4 * side * side * 8 <= room) side *= 2;
  return rate;
}

/// Work on a square that is limited by memory. It returns the bytes that it must read and write:
/// each once, even where a scale or a sum makes for a second pass.
using Streaming = std::function<std::size_t(const Tensor& x, const Tensor& y)>;

std::size_t bytes_of(Engine& engine, std::initializer_list<Tensor> tensors) {
  std::size_t bytes = 0;
  for (const Tensor& x : tensors) bytes += x.size() * engine.backend().element_bytes(x.precision());
  return bytes;
}

Rate bandwidth(Engine& engine, std::string_view name, const Precision& operands,
               const Streaming& work) {
  return on_growing_squares(engine, [&](std::size_t side, Rate& rate) {
    Timer timer(engine);
    const Tensor x = square(engine, side, operands);
    const Tensor y = square(engine, side, operands);
    std::size_t bytes = 0;
    const double ours = timer([&] { bytes = work(x, y); });
    const double theirs = timer([&] { engine.backend().baseline()->copy(x, y); });
    rate = {fmt::format("{}, {} x {}", name, side, side), "GB/s",
            1e-9 * static_cast<double>(bytes) / ours, "device copy",
            1e-9 * static_cast<double>(bytes_of(engine, {x, y})) / theirs};
    return ours;
  });
}

Rate update_rate(Engine& engine, std::string_view name, const Precision& precision) {
  static const Program update = Program::trace([](auto w, auto g) { return w - 0.125 * g; });
  return bandwidth(engine, fmt::format("w - a·g, {}", name), precision, [&](auto& x, auto& y) {
    const Tensor z = engine.empty(x.shape(), precision);
    engine.map(update, {x, y}, {z}, {});
    return bytes_of(engine, {x, y, z});
  });
}

Rate rounding_rate(Engine& engine, const Precision& to) {
  const std::string name =
      fmt::format("rounding fp32 to {}, {}", format_name(to.format), rounding_name(to.rounding));
  return bandwidth(engine, name, {}, [&](auto& x, auto& /*y*/) {
    return bytes_of(engine, {x, engine.convert(x, to, {})});
  });
}

/// Rows of 64, as in the first layers of ResNet-18.
Rate sum_rate(Engine& engine, std::string_view name, const Program& program, const Shape& result) {
  return bandwidth(engine, name, {formats::fp16}, [&](auto& x, auto& /*y*/) {
    engine.map(program, {x.reshaped({x.size() / 64, 64})}, {engine.empty(result, {})}, {});
    return bytes_of(engine, {x});
  });
}

/// Images of 8 × 8 pixels and 64 channels, under a 3 × 3 kernel.
Rate convolution_rate(Engine& engine, std::string_view name, ConvolutionProduct product) {
  const Precision fp16{formats::fp16};
  const Tensor weights = square(engine, 192, fp16).reshaped({3, 3, 64, 64});
  return bandwidth(engine, name, fp16, [&](auto& x, auto& y) {
    const Convolution shapes{{x.size() / 4096, 8, 8, 64}, 64, 3, 1, 1};
    const Tensor b =
        product == ConvolutionProduct::weight_gradient ? y.reshaped(shapes.images) : weights;
    return bytes_of(engine,
                    {x, b, engine.convolve(x.reshaped(shapes.images), b, shapes, product, {})});
  });
}

Rate product_rate(Engine& engine, const Format& format) {
  return on_growing_squares(engine, [&](std::size_t side, Rate& rate) {
    Timer timer(engine);
    const Tensor a = square(engine, side, {format});
    const Tensor sums = engine.gemm(a, a, {}, Accumulation{formats::fp32});
    const double work = 2e-12 * static_cast<double>(side * side * side);
    const double ours = timer([&] { engine.gemm(a, a, {}, Accumulation{formats::fp32}); });
    const double theirs = timer([&] { engine.backend().baseline()->multiply(a, a, sums); });
    rate = {fmt::format("GEMM, {}, {} x {}", format_name(format), side, side), "TFLOP/s",
            work / ours, "plain cuBLAS", work / theirs};
    return ours;
  });
}

}  // namespace

void measure_rates(Engine& engine, const std::function<void(const Rate&)>& report) {
  if (engine.backend().baseline() == nullptr) return;
  report(update_rate(engine, "fp32", {formats::fp32}));
  report(update_rate(engine, "fp16", {formats::fp16}));
  report(update_rate(engine, "fp16 scaled", {formats::fp16, Rounding::near, Scaling::tensor}));
  report(update_rate(engine, "e4m3 stoc", {formats::e4m3, Rounding::stoc}));
  report(rounding_rate(engine, {formats::e4m3fn}));
  report(rounding_rate(engine, {formats::bf16, Rounding::stoc}));
  report(rounding_rate(engine, {formats::mxfp8_e4m3}));
  const Program squares = Program::trace([](auto x) { return total_squares(x); });
  const Program columns = Program::trace([](auto x) { return column_sums(x); });
  report(sum_rate(engine, "sum of squares, fp16", squares, {}));
  report(sum_rate(engine, "column sums, fp16", columns, {64}));
  report(convolution_rate(engine, "convolution, fp16", ConvolutionProduct::output));
  report(convolution_rate(engine, "its input's gradient", ConvolutionProduct::input_gradient));
  report(convolution_rate(engine, "its weights' gradient", ConvolutionProduct::weight_gradient));
  for (const Format& format : {formats::fp16, formats::bf16, formats::fp32, formats::fp64}) {
    if (can_multiply(engine, format)) report(product_rate(engine, format));
  }
}

}  // namespace halp
