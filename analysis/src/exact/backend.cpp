// The only source that includes Boost.
//
// ReferenceBackend<cpp_bin_float_50> gives the same numbers, but on one thread, with every
// instruction's values in memory at once, and at 100 ns for each term of a product.
#include <algorithm>
#include <atomic>
#include <bit>
#include <boost/math/special_functions/erf.hpp>
#include <boost/multiprecision/cpp_bin_float.hpp>
#include <future>

#include "exact/products.hpp"
#include "exact/work.hpp"
#include "halp/analysis/exact_backend.hpp"
#include "halp/numerics/map_plan.hpp"
#include "halp/numerics/threads.hpp"

namespace halp::exact {
namespace {

using Real = boost::multiprecision::cpp_bin_float_50;
using Float = Real::backend_type;
using Reals = std::vector<Real>;
using Kind = Packed::Kind;
static_assert(Float::bit_count == Packed::bits && sizeof(boost::multiprecision::limb_type) == 8);

Real unpack(const Packed& x) {
  Real result;
  Float& to = result.backend();
  if (x.kind == Kind::normal) {
    to.bits().resize(3, 3);
    std::ranges::copy(x.mantissa, to.bits().limbs());
    to.exponent() = x.exponent;
  } else if (x.kind != Kind::zero) {
    to.exponent() = x.kind == Kind::nan ? Float::exponent_nan : Float::exponent_infinity;
  }
  to.sign() = x.negative;
  return result;
}

Packed pack(const Real& x) {
  const Float& from = x.backend();
  if (from.exponent() == Float::exponent_zero) return {};
  if (from.exponent() == Float::exponent_nan) return {.kind = Kind::nan};
  if (from.exponent() == Float::exponent_infinity) return {{}, 0, Kind::infinite, from.sign()};
  const auto* limbs = from.bits().limbs();
  return {{limbs[0], limbs[1], limbs[2]}, from.exponent(), Kind::normal, from.sign()};
}

/// Boost's conversion is thirty times slower, and every example passes through here.
Packed pack(double x) {
  if (x == 0) return {};
  if (!std::isnormal(x)) return pack(Real(x));
  const auto code = std::bit_cast<std::uint64_t>(x);
  const std::uint64_t mantissa = code << 11 | std::uint64_t{1} << 63;
  return {{0, mantissa << 40, mantissa >> 24},
          static_cast<int>(code >> 52 & 0x7FF) - 1023,
          Kind::normal,
          std::signbit(x)};
}

struct Numbers : Storage {
  std::vector<Packed> elements;
};

std::span<Packed> elements_of(const Tensor& tensor) {
  return std::span(static_cast<Numbers&>(tensor.storage()).elements)
      .subspan(tensor.offset(), tensor.size());
}

/// A diverged run has arguments that Boost cannot reduce. e^±1e6 is far beyond any double's range.
Real bounded(const Real& x) {
  static const Real limit = 1000000;
  return x > limit ? limit : x < -limit ? -limit : x;
}

/// Runs a program over one run of elements after another.
class Interpreter {
 public:
  Interpreter(const MapCall& call, const Runs& runs) : call_(call), runs_(runs) {
    for (const char constant : runs.constant) values_.emplace_back(constant != 0 ? 1 : runs.length);
  }

  /// Stores the results that have an element for each of the run's, and adds to the others' sums.
  void run(std::size_t run, std::span<Reals> sums) {
    const std::size_t first = run * runs_.length;
    const std::size_t length = std::min(runs_.length, call_.shape.size() - first);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      for (std::size_t e = 0; e < std::min(length, values_[i].size()); ++e) {
        values_[i][e] = evaluate(i, first, e);
      }
    }
    for (std::size_t j = 0; j < sums.size(); ++j) {
      const Program::Result& result = call_.program.results()[j];
      const std::span<Packed> out = elements_of(call_.outputs[j]);
      for (std::size_t e = 0; e < length; ++e) {
        const Real& x = value(result.instruction, e);
        switch (result.reduction) {
          case Reduction::none: out[first + e] = pack(x); break;
          case Reduction::columns: sums[j][e] += x; break;
          case Reduction::total: sums[j][0] += x; break;
          case Reduction::total_squares: sums[j][0] += x * x; break;
        }
      }
    }
  }

 private:
  const Real& value(std::size_t instruction, std::size_t e) const {
    return values_[instruction][runs_.constant[instruction] != 0 ? 0 : e];
  }

  Real load(const Operand& operand, std::size_t first, std::size_t e) const {
    if (operand.tensor == nullptr) return unpack(pack(operand.number));
    const std::span<const Packed> elements = elements_of(*operand.tensor);
    if (elements.size() == call_.shape.size()) return unpack(elements[first + e]);
    if (elements.size() == 1) return unpack(elements[0]);
    return unpack(elements[operand.tensor->shape().rows() == 1 ? e : first / runs_.length]);
  }

  template <Op Which>
  Real over_row(std::size_t instruction) const {
    Reals row = values_[instruction];
    row.resize(runs_.length, value(instruction, 0));
    return apply_to_row<Which>(row.data(), row.size());
  }

  Real evaluate(std::size_t position, std::size_t first, std::size_t e) const {
    const Program::Instruction& instruction = call_.program.instructions()[position];
    const auto operand = [&](std::size_t which) -> const Real& {
      return value(which < instruction.arity ? instruction.operands[which] : 0, e);
    };
    const Op op = instruction.op;
    if (op == Op::exp) return exp(bounded(operand(0)));
    if (op == Op::expm1) return expm1(bounded(operand(0)));
    if (op == Op::tanh) return tanh(bounded(operand(0)));
    switch (op) {
      case Op::input:
        return load(call_.inputs[static_cast<std::size_t>(instruction.immediate)], first, e);
      case Op::constant: return unpack(pack(instruction.immediate));
      case Op::column: return e;
      case Op::uniform: return uniform_of(narrowing_stream(call_.site, position).bits(first + e));
      case Op::row_sum: return over_row<Op::row_sum>(instruction.operands[0]);
      case Op::row_max: return over_row<Op::row_max>(instruction.operands[0]);
      case Op::row_argmax: return over_row<Op::row_argmax>(instruction.operands[0]);
      case Op::narrow: return operand(0);
#define HALP_CASE(name, expression) \
  case Op::name: return apply<Op::name>(operand(0), operand(1), operand(2));
        HALP_ELEMENT_OPS(HALP_CASE)
#undef HALP_CASE
      default: throw std::logic_error("a program holds an instruction that cannot run");
    }
  }

  const MapCall& call_;
  const Runs& runs_;
  std::vector<Reals> values_;  // For each instruction.
};

/// Zeros for each result that is a sum.
std::vector<Reals> empty_sums(const MapCall& call) {
  std::vector<Reals> sums;
  for (const Program::Result& result : call.program.results()) {
    sums.emplace_back(result.reduction == Reduction::none ? 0 : call.outputs[sums.size()].size());
  }
  return sums;
}

Reals unpack_all(const Tensor& tensor) {
  Reals result;
  result.reserve(tensor.size());
  for (const Packed& x : elements_of(tensor)) result.push_back(unpack(x));
  return result;
}

class ExactBackend final : public Backend {
 public:
  explicit ExactBackend(int threads)
      : cpu_(make_cpu_backend(threads)), threads_(thread_count(threads)) {}

  std::string description() const override { return "50 digits"; }

  std::unique_ptr<Storage> allocate(std::size_t capacity, bool /*wide*/) override {
    auto storage = std::make_unique<Numbers>();
    storage->elements.resize(capacity);
    return storage;
  }

  void upload(std::span<const double> elements, int scale, const Tensor& to) override {
    std::ranges::transform(elements, elements_of(to).begin(), [scale](double x) {
      Packed packed = pack(x);
      packed.exponent += scale;
      return packed;
    });
  }

  int download(const Tensor& from, std::span<double> elements) override {
    std::ranges::transform(elements_of(from), elements.begin(),
                           [](const Packed& x) { return static_cast<double>(unpack(x)); });
    return 0;
  }

  // The parts depend on the shape alone, and their sums are added in order.
  void map(const MapCall& call) override {
    constexpr std::size_t most_parts = 64;
    constexpr double seconds_worth_a_thread = 5e-4;
    const Runs runs(call);
    const std::size_t parts = std::min(runs.count, most_parts);
    std::vector<std::vector<Reals>> sums(parts, empty_sums(call));
    std::atomic<std::size_t> next = 0;
    const std::function<void()> work = [&] {
      Interpreter interpreter(call, runs);
      for (std::size_t part = next++; part < parts; part = next++) {
        const std::size_t end = runs.count * (part + 1) / parts;
        for (std::size_t run = runs.count * part / parts; run < end; ++run) {
          interpreter.run(run, sums[part]);
        }
      }
    };
    const auto worthwhile = static_cast<std::size_t>(runs.seconds / seconds_worth_a_thread);
    std::vector<std::future<void>> helpers;
    while (helpers.size() + 1 < std::min({threads_, parts, worthwhile})) {
      helpers.push_back(std::async(std::launch::async, work));
    }
    work();
    for (std::future<void>& helper : helpers) helper.get();

    for (std::size_t j = 0; j < call.outputs.size(); ++j) {
      for (std::size_t e = 0; e < sums[0][j].size(); ++e) {
        Real total = 0;
        for (const std::vector<Reals>& part : sums) total += part[j][e];
        elements_of(call.outputs[j])[e] = pack(total);
      }
    }
  }

  void round_blocks(const BlockCall& call) override {
    const std::span<const Packed> from = elements_of(call.from);
    if (&call.from.storage() != &call.to.storage())
      std::ranges::copy(from, elements_of(call.to).begin());
  }

  void gemm(const GemmCall& call) override {
    const BalancedFactors balanced(factor(call.a), factor(call.b), call.transposes);
    const auto product = [&](const Tensor& a, const Tensor& b) {
      return cpu_.gemm(a, b, call.transposes, Accumulation{formats::fp64});
    };
    multiply(cpu_, product, call.k, {balanced.a, call.a.shape()}, {balanced.b, call.b.shape()},
             elements_of(call.out));
    balanced.restore(elements_of(call.out));
  }

  void convolve(const ConvolutionCall& call) override {
    const auto product = [&](const Tensor& a, const Tensor& b) {
      return cpu_.convolve(a, b, call.convolution, call.product, Accumulation{formats::fp64});
    };
    multiply(cpu_, product, terms_of(call), factor(call.a), factor(call.b), elements_of(call.out));
  }

  void move(const MoveCall& call) override {
    const Move kind = call.plan.kind;
    std::vector<double> indices(call.indices ? call.indices.size() : 0);
    if (call.indices && kind != Move::max_pool) download(call.indices, indices);
    if (kind == Move::gather || kind == Move::scatter_add) {
      const std::size_t rows = (kind == Move::gather ? call.from : call.to).shape().rows();
      const auto inside = [&](double i) { return i >= 0 && i < static_cast<double>(rows); };
      if (!std::ranges::all_of(indices, inside)) {
        throw InputError("an index is outside a table of " + std::to_string(rows) + " rows");
      }
    }
    const Reals from = unpack_all(call.from);
    Reals to(call.to.size());
    for (std::size_t item = 0; item < call.plan.items; ++item) {
      move_item(call.plan, item, from.data(), to.data(), indices.data());
    }
    std::ranges::transform(to, elements_of(call.to).begin(), [](const Real& x) { return pack(x); });
    if (kind == Move::max_pool) upload(indices, 0, call.indices);
  }

  void concatenate(const ConcatenateCall& call) override {
    auto to = elements_of(call.to).begin();
    for (std::size_t row = 0; row < call.rows; ++row) {
      for (const Tensor& part : call.parts) {
        const std::size_t width = part.size() / call.rows;
        to = std::ranges::copy(elements_of(part).subspan(row * width, width), to).out;
      }
    }
  }

  std::optional<std::string> take_overflow() override { return std::nullopt; }

 private:
  static Factor factor(const Tensor& x) { return {elements_of(x), x.shape()}; }

  Engine cpu_;
  std::size_t threads_;
};

}  // namespace
}  // namespace halp::exact

namespace halp {

std::unique_ptr<Backend> make_exact_backend(int threads) {
  return std::make_unique<exact::ExactBackend>(threads);
}

std::string exact_digits(const Tensor& number) {
  if (dynamic_cast<exact::Numbers*>(&number.storage()) == nullptr || number.size() != 1) {
    throw InputError("only a tensor of one element on the exact back end has 50 digits");
  }
  return exact::unpack(exact::elements_of(number)[0]).str(49, std::ios_base::scientific);
}

}  // namespace halp
