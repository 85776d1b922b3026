#include "array.hpp"

#include <memory>

#include "conversions.hpp"
#include "halp/emu/array_arithmetic.hpp"
#include "halp/emu/names.hpp"

using namespace nb::literals;

namespace halp::python {
namespace {

/// Flag counts that can be joined with others for good: a disjoint-set forest, under the GIL.
class Tally {
 public:
  FlagCounts& counts() { return root()->counts; }

  void join(Tally& other) {
    std::shared_ptr<Node> high = root();
    std::shared_ptr<Node> low = other.root();
    if (high == low) return;
    if (high->rank < low->rank) high.swap(low);
    if (high->rank == low->rank) ++high->rank;
    high->counts += low->counts;
    low->parent = high;
  }

 private:
  struct Node {
    FlagCounts counts;
    std::shared_ptr<Node> parent;
    int rank = 0;
  };

  const std::shared_ptr<Node>& root() {
    while (node_->parent) node_ = std::shared_ptr(node_->parent);
    return node_;
  }

  std::shared_ptr<Node> node_ = std::make_shared<Node>();
};

/// A format and a mode, parsed once, since parsing takes far longer than one operation.
struct Arithmetic {
  Format format;
  Rounding mode;

  /// The bits that element 0 of an array gets under this seed.
  std::uint32_t first_word(std::uint64_t seed) const {
    return is_stochastic(mode) ? RandomStream(seed).bits(0) : 0;
  }
};

// The two functions on numbers work in integers, so they need no DefaultFloatEnvironment.

double round_number(const Arithmetic& self, double x, std::uint64_t seed) {
  return round(x, self.format, self.mode, self.first_word(seed));
}

double compute_number(const Arithmetic& self, int operation, double a, double b, std::uint64_t seed,
                      Tally& tally) {
  return compute(static_cast<ArrayOperation>(operation), {a, b, 0}, self.format, self.mode,
                 self.first_word(seed), tally.counts());
}

/// The result of a function, which runs while other Python threads do.
template <class Function>
auto unlocked(const Function& function) {
  const nb::gil_scoped_release released;
  return function();
}

template <class T>
void compute_array(const Arithmetic& self, int operation, const Dense<const T>& a,
                   const Dense<const T>& b, const Dense<T>& out, std::uint64_t seed, Tally& tally) {
  const FlagCounts flags = unlocked([&] {
    return compute(static_cast<ArrayOperation>(operation),
                   {span_of<const T>(a), span_of<const T>(b)}, span_of<T>(out), self.format,
                   self.mode, {RandomStream(seed)});
  });
  tally.counts() += flags;
}

/// Calls `visit` with the codes as a span of the unsigned type of their size.
template <class Visit>
void with_codes(const Dense<>& codes, const Visit& visit) {
  const nb::gil_scoped_release released;
  switch (codes.itemsize()) {
    case 1: return visit(span_of<std::uint8_t>(codes));
    case 2: return visit(span_of<std::uint16_t>(codes));
    case 4: return visit(span_of<std::uint32_t>(codes));
    default: return visit(span_of<std::uint64_t>(codes));
  }
}

void encode_array(const Arithmetic& self, const Dense<const double>& values, const Dense<>& codes,
                  std::uint64_t seed) {
  with_codes(codes, [&](auto out) {
    encode(span_of<const double>(values), out, self.format, self.mode, {RandomStream(seed)});
  });
}

void decode_array(const Arithmetic& self, const Dense<>& codes, const Dense<double>& values) {
  with_codes(codes, [&]<class Code>(std::span<Code> in) {
    decode(std::span<const Code>(in), span_of<double>(values), self.format);
  });
}

/// How the values of a format are summed: by default in that format and mode, unfused.
struct Summation {
  Summation(const Arithmetic& arithmetic, const std::optional<std::string>& accumulate) {
    const Accumulation accumulation = accumulate
                                          ? parse_accumulation(*accumulate)
                                          : Accumulation{arithmetic.format, arithmetic.mode, false};
    name = accumulation_name(accumulation);
    plan = plan_accumulation(accumulation, arithmetic.format, arithmetic.format);
  }

  std::string name;
  AccumulationPlan plan;
};

using Stack = Dense<const double, nb::ndim<3>>;

void sum_arrays(const Summation& self, const Stack& a, const std::optional<Stack>& b, bool running,
                const Dense<double>& out, std::uint64_t seed, Tally& tally) {
  SumTerms terms{span_of<const double>(a), {}, a.shape(0), a.shape(1), 1, a.shape(2)};
  if (b) {
    terms.b = span_of<const double>(*b);
    terms.n = b->shape(1);
  }
  const FlagCounts flags = unlocked([&] {
    return sum_terms(self.plan, terms, running ? SumKind::running : SumKind::whole,
                     span_of<double>(out), RandomStream(seed));
  });
  tally.counts() += flags;
}

void define_tally(nb::module_& module) {
  nb::class_<Tally>(module, "Tally")
      .def(nb::init<>())
      .def("join", &Tally::join)
      .def("clear", [](Tally& self) { self.counts() = {}; })
      .def("add",
           [](Tally& self, std::uint64_t inexact, std::uint64_t underflow, std::uint64_t overflow,
              std::uint64_t invalid, std::uint64_t divide_by_zero) {
             self.counts() += {inexact, underflow, overflow, invalid, divide_by_zero};
           })
      .def("counts", [](Tally& self) {
        const auto [inexact, underflow, overflow, invalid, divide_by_zero] = self.counts();
        return nb::make_tuple(inexact, underflow, overflow, invalid, divide_by_zero);
      });
}

}  // namespace

std::string short_spec(const Format& format) {
  Format plain = format;
  plain.saturate = false;
  const std::string name = format_name(plain);
  if (!name.ends_with("fn")) return format_spec(format);
  return format.saturate ? name + ":sat" : name;
}

void define_array(nb::module_& module) {
  define_tally(module);
  // Plain integers, as looking up an enumeration's value would slow an operation on numbers.
  module.attr("CONVERT") = static_cast<int>(ArrayOperation::convert);
  module.attr("SQRT") = static_cast<int>(ArrayOperation::sqrt);
  module.attr("ADD") = static_cast<int>(ArrayOperation::add);
  module.attr("SUBTRACT") = static_cast<int>(ArrayOperation::subtract);
  module.attr("MULTIPLY") = static_cast<int>(ArrayOperation::multiply);
  module.attr("DIVIDE") = static_cast<int>(ArrayOperation::divide);

  nb::class_<Arithmetic> arithmetic(module, "Arithmetic");
  arithmetic
      .def("__init__",
           [](Arithmetic* place, const std::string& format, const std::string& rounding,
              bool saturate) {
             const Format parsed = parse_format(format);
             new (place) Arithmetic{saturate && !parsed.clamps() ? parsed.saturating() : parsed,
                                    parse_rounding(rounding)};
           })
      .def_prop_ro("format", [](const Arithmetic& self) { return short_spec(self.format); })
      .def_prop_ro("rounding", [](const Arithmetic& self) { return rounding_name(self.mode); })
      .def("round_number", round_number)
      .def("compute_number", compute_number)
      .def("encode", encode_array, "values"_a.noconvert(), "codes"_a.noconvert(), "seed"_a)
      .def("decode", decode_array, "codes"_a.noconvert(), "values"_a.noconvert());
  const auto define_compute = [&arithmetic](auto function) {
    arithmetic.def("compute", function, "operation"_a, "a"_a.noconvert(), "b"_a.noconvert(),
                   "out"_a.noconvert(), "seed"_a, "tally"_a);
  };
  define_compute(compute_array<float>);
  define_compute(compute_array<double>);

  nb::class_<Summation>(module, "Summation")
      .def(nb::init<const Arithmetic&, const std::optional<std::string>&>(), "arithmetic"_a,
           "accumulate"_a.none())
      .def_ro("name", &Summation::name)
      .def_prop_ro("stochastic",
                   [](const Summation& self) { return is_stochastic(self.plan.rounding); })
      .def("sum", sum_arrays, "a"_a.noconvert(), "b"_a.noconvert().none(), "running"_a,
           "out"_a.noconvert(), "seed"_a, "tally"_a);
}

}  // namespace halp::python
