// Awkward work for every kernel. The mirror does the judging.
#include <algorithm>
#include <cmath>
#include <limits>

#include "halp/emu/names.hpp"
#include "halp/numerics/normal.hpp"
#include "mirror.hpp"

namespace halp {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr Precision fp16{formats::fp16};
constexpr Precision fp32{formats::fp32};
constexpr Precision fp64{formats::fp64};
constexpr Precision scaled{formats::e4m3, Rounding::stoc, Scaling::tensor};
/// One for each way of storing a tensor.
constexpr std::array<Precision, 5> precisions{{fp16, {formats::bf16}, fp32, fp64, scaled}};

/// Makes operands, and gives every store its own random bits.
class Bench {
 public:
  explicit Bench(Engine& on) : engine(on) {}

  RandomStream random() { return RandomStream(++draws_); }
  Site site() { return {"a test", "result", random()}; }

  Tensor tensor(std::span<const double> values, const Shape& shape, const Precision& precision) {
    return engine.from_values(values, shape, precision, Contents::values, site());
  }
  Tensor normal(const Shape& shape, const Precision& precision, double deviation = 1) {
    std::vector<double> values = random_normal(shape.size(), random());
    for (double& x : values) x *= deviation;
    return tensor(values, shape, precision);
  }
  Tensor indices(std::size_t count, std::size_t limit) {
    std::vector<double> values(count);
    for (double& x : values) x = static_cast<double>(random().bits(0) % limit);
    return engine.from_values(values, {count}, fp32, Contents::indices);
  }

  /// Runs a program over `shape`, to new tensors.
  void map(const Program& program, const Shape& shape, std::initializer_list<Operand> inputs,
           const Precision& precision) {
    std::vector<Tensor> outputs;
    for (const Program::Result& result : program.results()) {
      const std::array<Shape, 4> shapes{{shape, {shape.columns()}, {}, {}}};
      outputs.push_back(
          engine.empty(shapes.at(static_cast<std::size_t>(result.reduction)), precision));
    }
    engine.map(program, shape, inputs, outputs, precision, site());
  }

  Engine& engine;

 private:
  std::uint64_t draws_ = 0;
};

/// Some of a format's values and midpoints, with their neighbours among doubles and floats.
std::vector<double> hard_cases(const Format& format) {
  std::vector<double> values{0.0, -0.0, format.max() * 1.5, -format.max() * 1.01};
  const std::uint64_t last = format.max_code() - 1;
  for (std::uint64_t i = 0; i <= 40; ++i) {
    const std::uint64_t code = i < 4 || last < 37 ? std::min(i, last) : last - last / 37 * (40 - i);
    const double low = format.magnitude_value(code);
    const double middle = low + (format.magnitude_value(code + 1) - low) / 2;
    for (const double nudge : {0.0, 0x1p-52, -0x1p-52, 0x1p-23, -0x1p-23}) {
      values.insert(values.end(), {low * (1 + nudge), middle * (1 + nudge), -middle * (1 + nudge)});
    }
  }
  return values;
}

void rounding(Bench& bench) {
  for (const char* name :
       {"fp16", "bf16", "fp16:sat", "fp16:ftz", "tf32", "fp32", "e9m20", "e5m2", "e4m3fn",
        "e4m3fnuz", "e2m1fn", "binary8p4se", "e6m3:nosub", "int8", "int12", "int16"}) {
    const Format format = parse_format(name);
    std::vector<double> values = hard_cases(format);
    const Tensor finite = bench.tensor(values, {values.size()}, fp64);
    values.insert(values.end(), {infinity, -infinity, std::nan("")});
    const Tensor doubles = bench.tensor(values, {values.size()}, fp64);
    const Tensor floats = bench.tensor(values, {values.size()}, fp32);
    for (const char* mode :
         {"near", "away", "zero", "up", "down", "odd", "stoc", "stoc-a2", "stoc-b3", "stoc-c4"}) {
      const Precision precision{format, parse_rounding(mode)};
      bench.engine.convert(doubles, precision, bench.site());
      bench.engine.convert(floats, precision, bench.site());
      bench.engine.convert(finite, {format, precision.rounding, Scaling::tensor}, bench.site());
    }
  }
}

/// Each cause of an overflow is alone in its tensor, where no other can raise the flag for it.
void overflows(Bench& bench) {
  for (const char* name : {"fp16", "fp16:sat", "e4m3fn", "int8"}) {
    const Format format = parse_format(name);
    for (const double x : {format.max(), format.max() * 2, infinity, std::nan("")}) {
      const Tensor one = bench.tensor({&x, 1}, {}, fp32);
      bench.engine.convert(one, {format}, bench.site());
      bench.engine.convert(one, {format}, {.may_overflow = true});
    }
  }
}

void read_back(Bench& bench) {
  std::vector<Tensor> tensors(150);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    tensors[i] = bench.normal({}, precisions.at(i % precisions.size()));
  }
  std::vector<double> numbers(tensors.size());
  bench.engine.backend().download_numbers(tensors, numbers);
}

void signals(Bench& bench) {
  overflows(bench);
  read_back(bench);
}

void arithmetic(Bench& bench) {
  const std::array programs{
      Program::trace([](auto a, auto b) {
        return std::array{a + b,     a - b,           a * b,    a / b,       -a,
                          abs(a),    a < b,           a <= b,   equal(a, b), min(a, b),
                          max(a, b), select(a, b, 3), a * b + a};
      }),
      Program::trace([](auto a, auto b) {
        return std::array{sqrt(a), exp(a), expm1(a), log(a), log1p(a), tanh(a), narrow(a * b) - a};
      }),
      Program::trace([](auto a, auto b) {
        return std::array{erfc(a), uniform() - b};
      })};
  const std::array edges{0.0,    -0.0, 1.0,    -1.0,     1e-40,     3e-8,        88.7,
                         -104.0, 7e4,  1e-310, infinity, -infinity, std::nan("")};
  std::vector<double> left = random_normal(1021, bench.random());
  std::vector<double> right = random_normal(left.size(), bench.random());
  for (std::size_t i = 0; i < edges.size() * edges.size(); ++i) {
    left[i] = edges.at(i / edges.size());
    right[i] = edges.at(i % edges.size());
  }
  const Shape shape{left.size()};
  for (const Precision& precision : precisions) {
    for (const Program& program : programs) {
      bench.map(program, shape,
                {bench.tensor(left, shape, precision), bench.tensor(right, shape, precision)},
                precision);
      // Scales that fit float registers, and scales that do not.
      for (const double size : {1e-9, 1e-25, 1e-60}) {
        bench.map(program, shape, {bench.normal(shape, scaled, size), size}, precision);
      }
    }
    // In place, and from a place that no vector load could start at.
    const Tensor x = bench.normal({40003}, precision);
    bench.engine.map(Program::trace([](auto a) { return a * a - 1; }), {x}, {x}, bench.site());
    bench.engine.convert(x.slice(1, 999), precision, bench.site());
  }
}

void rows_and_sums(Bench& bench) {
  const std::array programs{
      Program::trace([](auto x, auto row, auto label, auto one) {
        return std::array{softmax(x) * one, row_argmax(x + row) - column(),
                          total(row_sum(x) * label)};
      }),
      Program::trace([](auto x, auto row, auto label, auto one) {
        return std::array{column_sums(x * row), total_squares(x - label), x * one};
      })};
  // The last has rows too long for a GPU's shared memory.
  for (const Shape& shape :
       {Shape{1, 1}, Shape{100, 10}, Shape{2900, 3}, Shape{37, 516}, Shape{3, 6151}}) {
    for (const Precision& precision : {fp16, fp64, scaled}) {
      for (const Program& program : programs) {
        bench.map(program, shape,
                  {bench.normal(shape, precision), bench.normal({shape.columns()}, precision),
                   bench.normal({shape.rows(), 1}, precision), bench.normal({}, precision)},
                  precision);
      }
    }
  }
  bench.engine.squared_norm(bench.normal({300001}, fp32));
  // More sums of bands than a GPU adds up at a time.
  bench.map(Program::trace([](auto x) { return column_sums(x); }), {150, 300},
            {bench.normal({150, 300}, fp16)}, scaled);
}

void movements(Bench& bench) {
  Engine& engine = bench.engine;
  for (const Precision& precision : precisions) {
    for (const auto& [images, window] :
         {std::pair<Shape, std::size_t>{{3, 7, 9, 6}, 2}, {{2, 8, 8, 16}, 4}, {{1, 3, 3, 1}, 3}}) {
      const Tensor x = bench.normal(images, precision);
      const auto [values, places] = engine.max_pool(x, window);
      engine.unpool(values, places, images, window);
      engine.unpool(engine.sum_pool(x, window), {}, images, window);
    }
    for (const std::size_t length : {std::size_t{1}, std::size_t{7}, std::size_t{32}}) {
      const Tensor indices = bench.indices(300, 50);
      engine.scatter_add(engine.gather(bench.normal({50, length}, precision), indices), indices,
                         61);
      engine.swap_axes(bench.normal({5, 3, length}, precision));
    }
    for (const std::size_t count : {std::size_t{1}, std::size_t{3001}}) {
      engine.scatter_add(bench.normal({count, 2}, precision), bench.indices(count, 700), 700);
    }
    std::vector<Tensor> parts{engine.zeros({3, 2}, precision)};
    for (std::size_t i = 1; i < 70; ++i) {
      parts.push_back(
          bench.normal({3, i % 9 + 1}, precision, std::ldexp(1.0, -static_cast<int>(i % 13) - 9)));
    }
    engine.concatenate(parts, 1);
    engine.concatenate(parts, 3);
    engine.concatenate(std::span(parts).first(1), 1);
  }
}

/// Two precisions, and how their products are summed.
struct Factors {
  Precision a, b;
  const char* accumulation = "fp32";
};

/// Matrix products of these m, n and k, and the three products of each convolution.
void multiply(Bench& bench, const Factors& factors,
              std::initializer_list<std::array<std::size_t, 3>> sizes,
              std::initializer_list<Convolution> convolutions) {
  const auto& [left, right, name] = factors;
  const Accumulation accumulation = parse_accumulation(name);
  for (const auto& [m, n, k] : sizes) {
    for (const Transposes& turn : {Transposes{}, {true, false}, {false, true}, {true, true}}) {
      bench.engine.gemm(bench.normal(turn.a ? Shape{k, m} : Shape{m, k}, left),
                        bench.normal(turn.b ? Shape{n, k} : Shape{k, n}, right), turn, accumulation,
                        bench.random());
    }
  }
  for (const Convolution& convolution : convolutions) {
    const auto run = [&](const Shape& a, const Shape& b, ConvolutionProduct product) {
      bench.engine.convolve(bench.normal(a, left), bench.normal(b, right), convolution, product,
                            accumulation, bench.random());
    };
    run(convolution.images, convolution.weights(), ConvolutionProduct::output);
    run(convolution.result(), convolution.weights(), ConvolutionProduct::input_gradient);
    run(convolution.images, convolution.result(), ConvolutionProduct::weight_gradient);
  }
}

void multiply(Bench& bench, const Factors& factors) {
  // The short sums have bounds so tight that a factor cut to TF32, or an fp16 sum, breaks them.
  multiply(bench, factors, {{1, 1, 1}, {33, 17, 3}, {16, 24, 64}, {5, 3, 333}},
           {{{2, 7, 6, 3}, 4, 3, 1, 1},
            {{2, 6, 7, 4}, 5, 3, 2, 1},
            {{1, 5, 5, 8}, 2, 1, 2, 0},
            {{1, 9, 8, 1}, 3, 5, 3, 4}});
  for (const Transposes& turn : {Transposes{}, {true, false}, {false, true}, {true, true}}) {
    bench.engine.gemm_batch(bench.normal(turn.a ? Shape{3, 9, 5} : Shape{3, 5, 9}, factors.a),
                            bench.normal(turn.b ? Shape{3, 7, 9} : Shape{3, 9, 7}, factors.b), turn,
                            parse_accumulation(factors.accumulation), bench.random());
  }
}

void products(Bench& bench) {
  for (const Precision& precision : precisions) {
    if (can_multiply(bench.engine, precision.format)) multiply(bench, {precision, precision});
  }
  for (const Factors& factors :
       {Factors{fp16, {formats::bf16}}, {fp32, scaled}, {fp32, fp64}, {fp16, fp16, "fp64"}}) {
    multiply(bench, factors);
  }
}

void accumulators(Bench& bench) {
  const Precision e4m3fn{formats::e4m3fn};
  for (const Factors& factors : {Factors{fp16, fp16, "fp16"},
                                 {scaled, fp32, "bf16,stoc,unfused"},
                                 {fp16, e4m3fn, "e6m9,zero,chunk=8,outer=fp32"},
                                 {fp16, fp16, "v100"},
                                 {{formats::bf16}, {formats::bf16}, "a100"},
                                 {e4m3fn, {formats::e5m2}, "h100"}}) {
    multiply(bench, factors);
  }
}

void blocks(Bench& bench) {
  std::vector<double> values = random_normal(std::size_t{9} * 75, bench.random());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = i / 75 == 4 ? 0 : std::ldexp(values[i], static_cast<int>(i / 75) * 37 - 170);
  }
  const Tensor far_apart = bench.tensor(values, {9, 75}, fp64);
  values[300] = infinity;
  for (const char* name :
       {"mxfp8_e5m2", "mxfp6_e2m3", "mxfp4:scale=up:block=5", "mxint8", "nvfp4"}) {
    const Format format = parse_format(name);
    for (const Precision& precision :
         {Precision{format}, {format, Rounding::stoc, Scaling::tensor}}) {
      for (const Tensor& from :
           {far_apart, bench.tensor(values, {9, 75}, fp32), bench.normal({3, 40}, scaled, 1e-30)}) {
        const Tensor x = bench.engine.convert(from, precision, bench.site());
        bench.engine.map(Program::trace([](auto a) { return a; }), {x}, {x}, bench.site());
      }
    }
  }
  // In place, over several of a GPU's blocks, from a scale that the store has to change. A block
  // that read it too late shows only in some orders, and only if the new scale is at its limit.
  const Precision scaled_blocks{formats::mxfp8_e4m3, Rounding::near, Scaling::tensor};
  const Tensor x = bench.engine.empty({40, 75}, scaled_blocks);
  std::vector<double> elements = random_normal(x.size(), bench.random());
  for (double& element : elements) element = round(element, formats::e4m3fn);
  for (const int scale : {5, -9, 515, -515, 520, -520, 525, -525, 530, -530}) {
    bench.engine.backend().upload(elements, scale, x);
    bench.engine.map(Program::trace([](auto a) { return a; }), {x}, {x}, bench.site());
  }
  multiply(bench, {{formats::mxfp8_e4m3}, {formats::nvfp4, Rounding::stoc, Scaling::tensor}});
}

/// So many elements that a GPU cannot start a thread for each pack, and its blocks must loop. That
/// takes 32768 for each multiprocessor, so the size follows the memory, up to what 400 need.
void large(Bench& bench) {
  Engine& engine = bench.engine;
  const std::size_t memory = engine.backend().available_memory().value_or(std::size_t{1} << 28);
  const Shape shape{std::clamp<std::size_t>(memory >> 18, 1, 1 << 17), 100};
  const Tensor x = bench.normal(shape, fp16);
  const Program program = Program::trace([](auto a) {
    return std::array{a - row_max(a), column_sums(a)};
  });
  bench.map(program, shape, {x}, scaled);
  engine.swap_axes(x.reshaped({shape[0], 5, 20}));
  // Products that are worth padding, with rows of odd lengths.
  multiply(bench, {fp16, scaled}, {{205, 203, 207}}, {{{5, 25, 25, 35}, 33, 3, 2, 1}});
}

struct Group {
  std::string_view name;
  void (*run)(Bench&);
};

constexpr std::array groups{
    Group{"rounding", rounding},  Group{"arithmetic", arithmetic},
    Group{"sums", rows_and_sums}, Group{"movements", movements},
    Group{"products", products},  Group{"accumulators", accumulators},
    Group{"blocks", blocks},      Group{"signals", signals},
    Group{"large", large},
};

}  // namespace

std::vector<std::string_view> kernel_groups() {
  std::vector<std::string_view> names(groups.size());
  std::ranges::transform(groups, names.begin(), &Group::name);
  return names;
}

Agreement check_kernels(Device device, std::string_view group) {
  return mirrored(device, [run = find_row("group", group, groups).run](Engine& engine) {
    Bench bench(engine);
    run(bench);
  });
}

}  // namespace halp
