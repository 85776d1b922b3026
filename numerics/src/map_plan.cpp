#include "halp/numerics/map_plan.hpp"

#include <fmt/format.h>

#include "halp/emu/block.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/names.hpp"

namespace halp {

std::optional<Spread> spread_of(const Operand& operand, const Shape& shape) {
  if (operand.tensor == nullptr) return Spread::single;
  const Shape& own = operand.tensor->shape();
  if (own.size() == shape.size() && own.columns() == shape.columns()) return Spread::full;
  if (own.size() == 1) return Spread::single;
  if (own.rows() == 1 && own.columns() == shape.columns()) return Spread::row;
  if (own.columns() == 1 && own.rows() == shape.rows()) return Spread::column;
  return std::nullopt;
}

Tiling::Tiling(const MapCall& call) : size(call.shape.size()) {
  bool sees_rows = call.program.sees_rows();
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.program.reads(i)) continue;
    const auto spread = spread_of(call.inputs[i], call.shape);
    sees_rows |= spread == Spread::row || spread == Spread::column;
  }
  columns = sees_rows ? call.shape.columns() : 1;
  tile = std::min(size, std::max<std::size_t>(tile_target / columns, 1) * columns);
  band = tile * tiles_per_band;
  bands = (size + band - 1) / band;
}

bool formats_need_double(const MapCall& call) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor* tensor = call.inputs[i].tensor;
    if (call.program.reads(i) && tensor != nullptr && tensor->precision().wide()) return true;
  }
  for (std::size_t j = 0; j < call.outputs.size(); ++j) {
    // Sums are in double anyway, so taking a measurement changes no other result.
    if (call.program.results()[j].reduction != Reduction::none) continue;
    const Precision& precision = call.outputs[j].precision();
    const bool native = precision.format == formats::fp32 && precision.rounding == Rounding::near;
    if (!native && (precision.wide() || precision.format.mantissa_bits > 15)) return true;
  }
  return false;
}

int choose_scale(double largest, const Precision& precision, bool double_registers) {
  if (precision.scaling == Scaling::none) return 0;
  const DefaultFloatEnvironment environment;
  return scale_within(largest, scaled_top(precision.format), double_registers);
}

BlockScales choose_block_scales(double largest, const Precision& precision) {
  const DefaultFloatEnvironment environment;
  const int exponent = choose_scale(largest, precision, true);
  return {exponent, tensor_factor(std::ldexp(largest, -exponent), precision.format)};
}

Format narrowing_format(const Precision& precision, bool double_registers) {
  const Format& format = precision.format;
  if (precision.scaling == Scaling::none && !format.blocks) return format;
  // Fixed point has no hidden bit.
  return Format::make(double_registers ? 11 : 8,
                      format.mantissa_bits - (format.is_integer() ? 1 : 0));
}

std::string store_name(const Site& site, const Tensor& tensor) {
  if (tensor.contents() == Contents::measurement)
    return fmt::format("{} (a reported sum)", site.owner);
  const Format& format = tensor.precision().format;
  if (tensor.precision().scaling != Scaling::none || format.blocks) {
    return fmt::format("{} {} ({}, beyond any scale)", site.owner, site.what, format_name(format));
  }
  return fmt::format("{} {} ({}, largest value {:g})", site.owner, site.what, format_name(format),
                     format.max());
}

}  // namespace halp
