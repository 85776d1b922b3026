// Arrays come as addresses, so that NumPy's, PyTorch's and a GPU's all take one path. Only
// halp/_kernels.py calls these functions, and it allocates every array that they write.
#include "device.hpp"

#include <fmt/format.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/unique_ptr.h>

#include <algorithm>

#include "conversions.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/emu/quantize_array.hpp"
#include "halp/numerics/array_device.hpp"

using namespace nb::literals;

namespace halp::python {
namespace {

using Address = std::uintptr_t;
using Tiles = std::array<std::size_t, 6>;

template <class T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

TileLayout layout_of(const Tiles& tiles) {
  return {tiles[0], tiles[1], tiles[2], tiles[3], tiles[4], tiles[5]};
}

/// How the products of two quantisers' results are summed.
struct Multiplier {
  /// Without an accumulator, sums are in fp32, or in fp64 for factors that floats cannot hold.
  Multiplier(const Quantizer& a, const Quantizer& b, const std::optional<std::string>& accumulate) {
    const bool wide_factor = !a.format.fits_in<float>() || !b.format.fits_in<float>();
    const Accumulation sums = accumulate
                                  ? parse_accumulation(*accumulate)
                                  : Accumulation{wide_factor ? formats::fp64 : formats::fp32};
    if (wide_factor && sums == Accumulation()) {
      throw InputError(fmt::format("fp32 sums cannot hold the values of {}: use accumulate='fp64'",
                                   format_name((a.format.fits_in<float>() ? b : a).format)));
    }
    if (sums != Accumulation() && sums != Accumulation{formats::fp64}) {
      plan = plan_accumulation(sums, a.format.element(), b.format.element());
    }
    wide = !(plan ? plan->result : sums.format).fits_in<float>();
    works_wide = wide || wide_factor;
    stochastic =
        is_stochastic(a.rounding) || is_stochastic(b.rounding) || is_stochastic(sums.rounding);
    const auto is_apart = [&](const Quantizer& x) {
      return plan && (x.format.blocks ? sums.cores.has_value() : x.scaled());
    };
    apart = {is_apart(a), is_apart(b)};
  }

  std::optional<AccumulationPlan> plan;
  bool wide;        // Whether the results need doubles.
  bool works_wide;  // Whether they or a factor do.
  bool stochastic;
  std::array<bool, 2> apart{};  // Whether a factor's scales are applied only after summing.
};

void quantize_arrays(ArrayDevice& device, const Quantizer& quantizer, const Tiles& tiles,
                     Address in, Address out, bool wide, Address given, Address scales,
                     Address tally, double factor, std::uint64_t seed, int side, Address scratch) {
  const nb::gil_scoped_release unlocked;
  device.quantize(
      {quantizer, layout_of(tiles), at(in), at(out), wide, at<double>(given), at<double>(scales),
       at<QuantizeTally>(tally), factor, RandomStream(seed), 0, side},
      at(scratch));
}

/// `signs` has a '+' or a '-' for each element of a run. If it is empty, the seed draws them.
void transform_array(ArrayDevice& device, std::size_t size, const std::string& signs,
                     std::uint64_t seed, const std::array<std::size_t, 3>& layout, Address in,
                     Address out, bool wide) {
  Hadamard hadamard{size};
  const RandomStream random = RandomStream(seed).fork(~std::uint64_t{0});
  for (std::size_t i = 0; i < std::min(size, Hadamard::max_size); ++i) {
    hadamard.negative.at(i) = signs.empty() ? random.bits(i) >> 31 != 0 : signs.at(i) == '-';
  }
  const nb::gil_scoped_release unlocked;
  device.transform({hadamard, {layout[0], layout[1], layout[2]}, at(in), at(out), wide});
}

void multiply_stacks(ArrayDevice& device, const Multiplier& multiplier, const StackFactor& a,
                     const StackFactor& b, Address out, const std::array<std::size_t, 4>& sizes,
                     std::size_t run, std::uint64_t seed) {
  const auto [count, m, n, k] = sizes;
  const StackProduct product{a, b, at(out), multiplier.works_wide, m,
                             n, k, run,     multiplier.plan,       RandomStream(seed)};
  require_valid(product);
  // Between these parts of a long stack, Ctrl-C is heard.
  const std::size_t step = std::max<std::size_t>((std::size_t{1} << 26) / (m * n * k), 1);
  for (std::size_t first = 0; first < count; first += step) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const nb::gil_scoped_release unlocked;
    device.multiply(product, first, std::min(step, count - first));
  }
}

void define_arguments(nb::module_& module) {
  nb::class_<Quantizer>(module, "Quantizer")
      .def("__init__", [](Quantizer* place, const std::string& name, const std::string& rounding,
                          bool saturate, const std::string& rule) {
        const Format format = parse_format(name);
        new (place)
            Quantizer(make_quantizer(saturate ? format.saturating() : format,
                                     parse_rounding(rounding), scale_rule_names.parse(rule)));
      });
  nb::class_<Multiplier>(module, "Multiplier")
      .def(nb::init<const Quantizer&, const Quantizer&, const std::optional<std::string>&>(),
           "left"_a, "right"_a, "accumulate"_a.none(), Guard())
      .def_ro("wide", &Multiplier::wide)
      .def_ro("works_wide", &Multiplier::works_wide)
      .def_ro("stochastic", &Multiplier::stochastic)
      .def_ro("apart", &Multiplier::apart);
  nb::class_<StackFactor>(module, "StackFactor")
      .def("__init__", [](StackFactor* place, Address elements, bool wide, bool transposed,
                          Address scales, const Tiles& tiles) {
        new (place)
            StackFactor{at(elements), wide, transposed, at<double>(scales), layout_of(tiles)};
      });
  nb::list rules;
  for (const std::string_view name : std::span(scale_rule_names.names).subspan(2)) {
    rules.append(text(std::string(name)));
  }
  module.attr("scale_rules") = rules;
}

}  // namespace

void define_device(nb::module_& module) {
  define_arguments(module);
  nb::class_<ArrayDevice>(module, "Device")
      .def_static("cpu", make_cpu_array_device)
      .def_static("cuda", [](int index,
                             Address stream) { return make_cuda_array_device(index, at(stream)); })
      .def("scratch_bytes", [](const ArrayDevice& self,
                               const Tiles& tiles) { return self.scratch_bytes(layout_of(tiles)); })
      .def("quantize", quantize_arrays)
      .def("find_amax",
           [](ArrayDevice& self, Address values, bool wide, std::size_t size, Address amax,
              Address scratch) {
             const nb::gil_scoped_release unlocked;
             self.find_amax(at(values), wide, size, at<double>(amax), at(scratch));
           })
      .def("transform", transform_array)
      .def("multiply", multiply_stacks);
}

}  // namespace halp::python
