#include "mirror.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "halp/emu/names.hpp"
#include "halp/numerics/reference_backend.hpp"

namespace halp {
namespace {

std::string text_of(const Tensor& tensor) {
  return fmt::format("{} {}", format_name(tensor.precision().format), tensor.shape().text());
}

class Mirror final : public Backend {
 public:
  Mirror(Device device, Agreement& agreement)
      : device_(make_backend(device)),
        twin_(device == Device::cpu ? std::make_unique<ReferenceBackend<double>>()
                                    : make_cpu_backend()),
        sums_in_turn_(device == Device::cpu),
        agreement_(agreement) {}

  std::string description() const override { return device_->description(); }
  std::optional<std::size_t> available_memory() const override {
    return device_->available_memory();
  }
  bool takes_plans() const override { return device_->takes_plans(); }
  std::size_t element_bytes(const Precision& precision) const override {
    return device_->element_bytes(precision);
  }
  std::unique_ptr<Storage> allocate(std::size_t capacity, bool wide) override {
    return device_->allocate(capacity, wide);
  }
  int download(const Tensor& from, std::span<double> elements) override {
    return device_->download(from, elements);
  }
  std::optional<std::string> take_overflow() override { return std::exchange(overflow_, {}); }

  void upload(std::span<const double> elements, int scale, const Tensor& to) override {
    device_->upload(elements, scale, to);
    const Tensor expected = blank(to);
    twin_.backend().upload(elements, scale, expected);
    compare("an upload", to, expected);
  }

  void download_numbers(std::span<const Tensor> from, std::span<double> numbers) override {
    device_->download_numbers(from, numbers);
    std::vector<double> one_by_one(numbers.size());
    Backend::download_numbers(from, one_by_one);
    require_same("a batch of numbers that was read back", numbers, one_by_one);
  }

  void map(const MapCall& call) override {
    std::vector<Tensor> copies(call.inputs.size());
    std::vector<Operand> inputs(call.inputs.begin(), call.inputs.end());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].tensor == nullptr) continue;
      inputs[i] = call.program.reads(i) ? Operand(copies[i] = copy(*inputs[i].tensor)) : Operand();
    }
    std::vector<Tensor> outputs;
    for (const Tensor& output : call.outputs) outputs.push_back(blank(output));
    twin_.backend().map({call.program, call.shape, inputs, outputs, call.narrowing, call.site});
    device_->map(call);
    const std::string what = fmt::format("the store of {} {}", call.site.owner, call.site.what);
    for (std::size_t j = 0; j < outputs.size(); ++j) compare(what, call.outputs[j], outputs[j]);
    compare_overflows(what);
  }

  void round_blocks(const BlockCall& call) override {
    const Tensor to = blank(call.to);
    twin_.backend().round_blocks({copy(call.from), to, call.layout, call.site});
    device_->round_blocks(call);
    compare("a store in blocks", call.to, to);
    compare_overflows("a store in blocks");
  }

  void gemm(const GemmCall& call) override {
    device_->gemm(call);
    compare_product("a matrix product", call, call.k, [&](auto& a, auto& b, auto& out) {
      twin_.backend().gemm(
          {a, b, call.transposes, out, call.m, call.n, call.k, call.plan, call.random});
    });
  }

  void gemm_batch(const GemmCall& call) override {
    device_->gemm_batch(call);
    compare_product("a batch of products", call, call.k, [&](auto& a, auto& b, auto& out) {
      twin_.backend().gemm_batch(
          {a, b, call.transposes, out, call.m, call.n, call.k, call.plan, call.random});
    });
  }

  void convolve(const ConvolutionCall& call) override {
    device_->convolve(call);
    const Convolution& convolution = call.convolution;
    const std::array<std::size_t, 3> terms{convolution.weights().rows(),
                                           convolution.weights().size() / convolution.images[3],
                                           convolution.result().rows()};
    compare_product(
        "a convolution", call, terms.at(static_cast<std::size_t>(call.product)),
        [&](auto& a, auto& b, auto& out) {
          twin_.backend().convolve({a, b, convolution, call.product, out, call.plan, call.random});
        });
  }

  void move(const MoveCall& call) override {
    const bool finds_places = call.plan.kind == Move::max_pool;
    const Tensor to = blank(call.to);
    Tensor indices;
    if (call.indices) indices = finds_places ? blank(call.indices) : copy(call.indices);
    twin_.backend().move({call.plan, copy(call.from), to, indices});
    device_->move(call);
    compare("a movement", call.to, to);
    if (finds_places) compare("the places of maxima", call.indices, indices);
  }

  void concatenate(const ConcatenateCall& call) override {
    std::vector<Tensor> parts;
    for (const Tensor& part : call.parts) parts.push_back(copy(part));
    const Tensor to = blank(call.to);
    twin_.backend().concatenate({parts, call.rows, to});
    device_->concatenate(call);
    compare("a concatenation", call.to, to);
  }

 private:
  /// A tensor's elements, and last the exponent of its scale.
  static std::vector<double> numbers_in(Backend& backend, const Tensor& tensor) {
    std::vector<double> numbers(tensor.size() + 1);
    numbers.back() = backend.download(tensor, std::span(numbers).first(tensor.size()));
    return numbers;
  }

  Tensor blank(const Tensor& like) {
    return twin_.empty(like.shape(), like.precision(), like.contents());
  }

  Tensor filled(const Tensor& tensor, std::span<const double> numbers) {
    twin_.backend().upload(numbers.first(tensor.size()), static_cast<int>(numbers.back()), tensor);
    return tensor;
  }

  Tensor copy(const Tensor& tensor) { return filled(blank(tensor), numbers_in(*device_, tensor)); }

  /// Tensor cores align a subnormal factor as if it were the least normal number of its type.
  Tensor magnitudes(const Tensor& factor) {
    const Precision& precision = factor.precision();
    const Format type = precision.format.exponent_bits == 8 ? formats::bf16 : formats::fp16;
    const double least = element_bytes(precision) == 2 ? type.min_normal() : 0;
    std::vector<double> numbers = numbers_in(*device_, factor);
    for (double& x : std::span(numbers).first(factor.size())) {
      x = x == 0 ? 0 : std::max(std::abs(x), least);
    }
    return filled(twin_.empty(factor.shape(), {formats::fp64}), numbers);
  }

  void compare(std::string_view what, const Tensor& found, const Tensor& expected) {
    require_same(fmt::format("{}, {}", what, text_of(found)), numbers_in(*device_, found),
                 numbers_in(twin_.backend(), expected));
    ++agreement_.exact;
  }

  void compare_overflows(std::string_view what) {
    const auto found = device_->take_overflow();
    const auto expected = twin_.backend().take_overflow();
    if (found != expected) {
      throw Mismatch(fmt::format("in {}, {} overflowed, but it should be {}", what,
                                 found.value_or("nothing"), expected.value_or("nothing")));
    }
    if (!overflow_) overflow_ = found;
  }

  // A sum of k terms takes at most 2k roundings: of each term, as it is formed or aligned, and of
  // each partial sum. In any order and direction, each loses under ε·Σ|a·b|, or the least normal
  // number if it underflows. The fp64 oracle's k roundings, to nearest, add at most half of that.
  template <class Call, class Multiply>
  void compare_product(std::string_view what, const Call& call, std::size_t terms,
                       const Multiply& multiply) {
    const bool exact = sums_in_turn_ || call.plan;
    const Tensor out = exact ? blank(call.out) : twin_.empty(call.out.shape(), {formats::fp64});
    const auto product = [&](const Tensor& a, const Tensor& b) {
      multiply(a, b, out);
      return numbers_in(twin_.backend(), out);
    };
    const std::vector<double> expected = product(copy(call.a), copy(call.b));
    if (exact) return compare(what, call.out, out);

    const std::vector<double> sizes = product(magnitudes(call.a), magnitudes(call.b));
    const std::vector<double> found = numbers_in(*device_, call.out);
    const Format& sums = call.out.precision().format;
    require_same(fmt::format("the scale of {}", what), std::span(found).last(1),
                 std::span(expected).last(1));
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (!(sizes[i] <= sums.max())) continue;  // Whether it overflows depends on the order.
      const double bound =
          2.5 * static_cast<double>(terms) * (sums.epsilon() * sizes[i] + sums.min_normal());
      const double share = std::abs(found[i] - expected[i]) / bound;
      if (!(share <= 1)) {
        throw Mismatch(
            fmt::format("in {} of {} and {}, element {} is {}, but should be {} ± {:.2g}", what,
                        text_of(call.a), text_of(call.b), i, found[i], expected[i], bound));
      }
      agreement_.worst = std::max(agreement_.worst, share);
    }
    ++agreement_.bounded;
  }

  std::unique_ptr<Backend> device_;
  Engine twin_;
  bool sums_in_turn_;
  Agreement& agreement_;
  std::optional<std::string> overflow_;
};

}  // namespace

void require_same(std::string_view what, std::span<const double> found,
                  std::span<const double> expected) {
  const auto same = [](double a, double b) {
    return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) ||
           (std::isnan(a) && std::isnan(b));
  };
  const auto [ours, theirs] = std::ranges::mismatch(found, expected, same);
  if (ours == found.end() && theirs == expected.end()) return;
  if (found.size() != expected.size()) {
    throw Mismatch(fmt::format("{} has {} numbers, not {}", what, found.size(), expected.size()));
  }
  throw Mismatch(fmt::format("in {}, number {} is {:a}, but should be {:a}", what,
                             ours - found.begin(), *ours, *theirs));
}

Agreement mirrored(Device device, const std::function<void(Engine&)>& work) {
  Agreement agreement;
  Engine engine(std::make_unique<Mirror>(device, agreement));
  try {
    work(engine);
  } catch (const Mismatch& mismatch) {
    agreement.failure = mismatch.what();
  }
  return agreement;
}

bool can_multiply(Engine& engine, const Format& format) {
  const Tensor one = engine.zeros({1, 1}, {format});
  try {
    engine.gemm(one, one, {}, Accumulation{formats::fp32});
  } catch (const InputError&) {
    return false;
  }
  return true;
}

}  // namespace halp
