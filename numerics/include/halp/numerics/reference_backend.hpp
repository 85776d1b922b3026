/// \file
/// The plain-loop back end, against which the others are tested.
#pragma once

#include <cmath>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "halp/emu/error.hpp"
#include "halp/numerics/map_plan.hpp"
#include "halp/numerics/reference_products.hpp"

namespace halp {

/// Slow and obvious. With `double` it is the twin of the other back ends and gives their bits. With
/// a multiprecision `Number` it computes everything in that type and rounds nothing.
template <class Number>
class ReferenceBackend final : public Backend {
 public:
  std::string description() const override { return "reference"; }
  bool takes_plans() const override { return true; }

  std::unique_ptr<Storage> allocate(std::size_t capacity, bool /*wide*/) override {
    auto storage = std::make_unique<Numbers>();
    storage->elements.resize(capacity);
    return storage;
  }

  void upload(std::span<const double> elements, int scale, const Tensor& to) override {
    std::copy(elements.begin(), elements.end(), data(to));
    numbers(to).scale = scale;
  }

  int download(const Tensor& from, std::span<double> elements) override {
    std::transform(data(from), data(from) + from.size(), elements.begin(),
                   [](const Number& x) { return static_cast<double>(x); });
    return numbers(from).scale;
  }

  /// The elements of a tensor in all their digits, before the scale.
  std::span<const Number> elements(const Tensor& tensor) const {
    return {data(tensor), tensor.size()};
  }

  void map(const MapCall& call) override {
    if constexpr (twin) {
      const bool wide = needs_double(call, [](const Tensor& x) { return numbers(x).scale; });
      if (!wide) return run<float>(call);
    }
    run<Number>(call);
  }

  void round_blocks(const BlockCall& call) override {
    if constexpr (twin) {
      Backend::round_blocks(call);
      const bool finite =
          std::ranges::all_of(elements(call.to), [](double x) { return std::isfinite(x); });
      if (!finite && !overflow_ && !call.site.may_overflow) {
        overflow_ = store_name(call.site, call.to);
      }
    } else {
      using std::ldexp;
      for (std::size_t e = 0; e < call.to.size(); ++e) {
        data(call.to)[e] = ldexp(data(call.from)[e], numbers(call.from).scale);
      }
      numbers(call.to).scale = 0;
    }
  }

  void gemm(const GemmCall& call) override {
    const Number* const a = data(call.a);
    const Number* const b = data(call.b);
    for (std::size_t element = 0; element < call.m * call.n; ++element) {
      const std::size_t i = element / call.n;
      const std::size_t j = element % call.n;
      data(call.out)[element] = sum_of(
          call, element, call.k,
          [&](std::size_t p) -> const Number& {
            return a[call.transposes.a ? p * call.m + i : i * call.k + p];
          },
          [&](std::size_t p) -> const Number& {
            return b[call.transposes.b ? j * call.k + p : p * call.n + j];
          });
    }
    numbers(call.out).scale = numbers(call.a).scale + numbers(call.b).scale;
  }

  void convolve(const ConvolutionCall& call) override {
    const Number padding = 0;
    std::vector<std::pair<const Number*, const Number*>> terms;
    for (std::size_t element = 0; element < call.out.size(); ++element) {
      terms.clear();
      detail::for_each_term(call.convolution, call.product, element,
                            [&](std::optional<std::size_t> in_a, std::size_t in_b) {
                              terms.emplace_back(in_a ? data(call.a) + *in_a : &padding,
                                                 data(call.b) + in_b);
                            });
      data(call.out)[element] = sum_of(
          call, element, terms.size(),
          [&](std::size_t p) -> const Number& { return *terms[p].first; },
          [&](std::size_t p) -> const Number& { return *terms[p].second; });
    }
    numbers(call.out).scale = numbers(call.a).scale + numbers(call.b).scale;
  }

  void move(const MoveCall& call) override {
    if (call.plan.kind == Move::gather) require_rows(call.indices, call.from.shape().rows());
    if (call.plan.kind == Move::scatter_add) require_rows(call.indices, call.to.shape().rows());
    if constexpr (twin) {
      if (!call.to.precision().wide()) return move_in<float>(call);
    }
    move_in<Number>(call);
  }

  void concatenate(const ConcatenateCall& call) override {
    using std::ldexp;
    const int scale = common_scale(call.parts, [](const Tensor& part) {
      const bool zero =
          std::count(data(part), data(part) + part.size(), 0) == std::ptrdiff_t(part.size());
      return zero ? std::nullopt : std::optional(numbers(part).scale);
    });
    Number* to = data(call.to);
    for (std::size_t row = 0; row < call.rows; ++row) {
      for (const Tensor& part : call.parts) {
        const std::size_t width = part.size() / call.rows;
        const Number factor = ldexp(Number(1), std::min(numbers(part).scale - scale, 0));
        for (std::size_t i = 0; i < width; ++i) {
          *to = -Number(0);  // The identity of addition, which keeps the sign of a zero.
          accumulate(*to++, data(part)[row * width + i], factor, call.to);
        }
      }
    }
    numbers(call.to).scale = scale;
  }

  std::optional<std::string> take_overflow() override { return std::exchange(overflow_, {}); }

 private:
  static constexpr bool twin = std::is_same_v<Number, double>;

  struct Numbers : Storage {
    std::vector<Number> elements;
    int scale = 0;
  };

  static Numbers& numbers(const Tensor& tensor) { return static_cast<Numbers&>(tensor.storage()); }
  static Number* data(const Tensor& tensor) {
    return numbers(tensor).elements.data() + tensor.offset();
  }

  static void accumulate(Number& sum, const Number& a, const Number& b, const Tensor& out) {
    if constexpr (twin) {
      const auto narrow = [](double x) { return static_cast<float>(x); };
      sum = out.precision().wide() ? std::fma(a, b, sum)
                                   : std::fma(narrow(a), narrow(b), narrow(sum));
    } else {
      sum += a * b;
    }
  }

  /// One element of a GemmCall or a ConvolutionCall.
  template <class Call, class A, class B>
  static Number sum_of(const Call& call, std::size_t element, std::size_t count, const A& a,
                       const B& b) {
    if constexpr (twin) {
      if (call.plan) return dot_product(*call.plan, count, a, b, 0, call.random, element);
    }
    Number sum = 0;
    for (std::size_t p = 0; p < count; ++p) accumulate(sum, a(p), b(p), call.out);
    return sum;
  }

  static void require_rows(const Tensor& indices, std::size_t rows) {
    for (const Number& index : std::span(data(indices), indices.size())) {
      if (!(index >= 0 && index < static_cast<Number>(rows))) {
        throw InputError("an index is outside a table of " + std::to_string(rows) + " rows");
      }
    }
  }

  template <class T>
  static void move_in(const MoveCall& call) {
    const std::vector<T> from(data(call.from), data(call.from) + call.from.size());
    std::vector<T> to(call.to.size());
    for (std::size_t item = 0; item < call.plan.items; ++item) {
      move_item(call.plan, item, from.data(), to.data(),
                call.indices ? data(call.indices) : nullptr);
    }
    std::copy(to.begin(), to.end(), data(call.to));
    numbers(call.to).scale = numbers(call.from).scale;
    if (call.plan.kind == Move::max_pool) numbers(call.indices).scale = 0;
  }

  template <class T>
  void run(const MapCall& call) {
    std::vector<std::vector<T>> values;
    for (std::size_t i = 0; i < call.program.instructions().size(); ++i) {
      std::vector<T> value(call.shape.size());
      const bool by_rows = is_row_op(call.program.instructions()[i].op);
      for (std::size_t e = 0; e < value.size(); ++e) {
        const bool repeats = by_rows && e % call.shape.columns() != 0;
        value[e] = repeats ? value[e - 1] : evaluate(call, values, i, e);
      }
      values.push_back(std::move(value));
    }
    for (std::size_t j = 0; j < call.outputs.size(); ++j) {
      const Program::Result& result = call.program.results()[j];
      if (result.reduction == Reduction::none) {
        store(values[result.instruction], call, j);
      } else {
        store(reduce(values[result.instruction], result.reduction, Tiling(call)), call, j);
      }
    }
  }

  /// Element `e` of instruction `i`.
  template <class T>
  static T evaluate(const MapCall& call, const std::vector<std::vector<T>>& values, std::size_t i,
                    std::size_t e) {
    const Program::Instruction& instruction = call.program.instructions()[i];
    const std::size_t columns = call.shape.columns();
    const auto operand = [&](std::size_t which) {
      return which < instruction.arity ? values[instruction.operands[which]][e] : T(0);
    };
    const auto row = [&] { return &values[instruction.operands[0]][e - e % columns]; };
    switch (instruction.op) {
      case Op::input:
        return load<T>(call.inputs[static_cast<std::size_t>(instruction.immediate)], call.shape, e);
      case Op::constant: return static_cast<T>(instruction.immediate);
      case Op::column: return static_cast<T>(e % columns);
      case Op::uniform: return uniform_of(narrowing_stream(call.site, i).bits(e));
      case Op::row_sum: return apply_to_row<Op::row_sum>(row(), columns);
      case Op::row_max: return apply_to_row<Op::row_max>(row(), columns);
      case Op::row_argmax: return apply_to_row<Op::row_argmax>(row(), columns);
      case Op::narrow:
        if constexpr (twin) {
          return static_cast<T>(round(operand(0), narrowing_format(call.narrowing, sizeof(T) == 8),
                                      call.narrowing.rounding,
                                      narrowing_stream(call.site, i).bits(e)));
        }
        return operand(0);
/// \cond
#define HALP_CASE(name, expression) \
  case Op::name: return apply<Op::name>(operand(0), operand(1), operand(2));
        HALP_ELEMENT_OPS(HALP_CASE)
#undef HALP_CASE
        /// \endcond
      default: throw std::logic_error("a program holds an instruction that cannot run");
    }
  }

  template <class T>
  static T load(const Operand& operand, const Shape& shape, std::size_t e) {
    using std::ldexp;
    if (operand.tensor == nullptr) return static_cast<T>(operand.number);
    const std::array<std::size_t, 4> places{e, e % shape.columns(), e / shape.columns(), 0};
    const auto place = places.at(static_cast<std::size_t>(spread_of(operand, shape).value()));
    return ldexp(static_cast<T>(data(*operand.tensor)[place]), numbers(*operand.tensor).scale);
  }

  template <class T>
  static std::vector<Number> reduce(const std::vector<T>& values, Reduction reduction,
                                    const Tiling& tiling) {
    std::vector<Number> sums(reduction == Reduction::columns ? tiling.columns : 1, Number(0));
    for (std::size_t first = 0; first < tiling.size; first += tiling.band) {
      std::vector<Number> places(tiling.tile, Number(0));
      for (std::size_t e = first; e < std::min(first + tiling.band, tiling.size); ++e) {
        const Number& x = values[e];
        places[e % tiling.tile] += reduction == Reduction::total_squares ? Number(x * x) : x;
      }
      fold_rows(places.data(), tiling.tile / tiling.columns, tiling.columns);
      if (reduction != Reduction::columns) fold_rows(places.data(), tiling.columns, 1);
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += places[i];
    }
    return sums;
  }

  template <class T>
  void store(const std::vector<T>& values, const MapCall& call, std::size_t result) {
    const Tensor& out = call.outputs[result];
    if constexpr (twin) {
      const Precision& precision = out.precision();
      double largest = 0;
      for (const T x : values) largest = apply<Op::max, double>(largest, std::abs(x), 0);
      const int scale = choose_scale(largest, precision, sizeof(T) == 8);
      bool finite = std::isfinite(largest);
      for (std::size_t e = 0; e < values.size(); ++e) {
        data(out)[e] = round(std::ldexp(values[e], -scale), precision.format, precision.rounding,
                             call.site.random.fork(result).bits(e));
        finite = finite && std::isfinite(data(out)[e]);
      }
      numbers(out).scale = scale;
      if (!finite && !overflow_ && !call.site.may_overflow) overflow_ = store_name(call.site, out);
    } else {
      std::copy(values.begin(), values.end(), data(out));
      numbers(out).scale = 0;
    }
  }

  std::optional<std::string> overflow_;
};

}  // namespace halp
