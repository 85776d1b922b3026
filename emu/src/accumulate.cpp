#include "halp/emu/accumulate.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <type_traits>
#include <vector>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/names.hpp"

namespace halp {
namespace {

static_assert(std::is_trivially_copyable_v<Accumulation>);
static_assert(std::is_trivially_copyable_v<AccumulationPlan>);

constexpr Choices<TensorCores, 8> gpu_names{
    "tensor cores", {"v100", "a100", "h100", "b200", "ada", "l40s", "a2", "h200"}};
constexpr std::string_view grammar =
    "an accumulator is FORMAT[,ROUNDING][,unfused][,chunk=N][,outer=FORMAT], or "
    "GPU[,chunk=N][,outer=FORMAT][,inputs=FORMAT][,output=fp16] for one of v100, a100, a2, ada, "
    "l40s, h100, h200 and b200";

/// The GPU whose rows of `input_types` describe this one.
TensorCores family_of(TensorCores gpu) {
  if (gpu == TensorCores::a2) return TensorCores::a100;
  if (gpu == TensorCores::l40s) return TensorCores::ada;
  return gpu == TensorCores::h200 ? TensorCores::h100 : gpu;
}

/// For which outputs a GPU widens its factors to fp16, and sums them in split blocks.
enum class Split : std::uint8_t { never, to_fp16, always };

/// An input type of a GPU's tensor cores.
struct InputType {
  TensorCores gpu;
  Format format;
  std::uint32_t block;
  int aligned_bits;
  int result_bits = 23;
  Split split = Split::never;
};

// Narrowest first within each GPU.
constexpr std::array input_types{
    InputType{TensorCores::v100, formats::fp16, 4, 23},
    InputType{TensorCores::a100, formats::fp16, 8, 24},
    InputType{TensorCores::a100, formats::bf16, 8, 24},
    InputType{TensorCores::a100, formats::tf32, 4, 24},
    InputType{TensorCores::ada, formats::e4m3fn, 16, 13, 13},
    InputType{TensorCores::ada, formats::e5m2, 16, 13, 13},
    InputType{TensorCores::ada, formats::fp16, 8, 24},
    InputType{TensorCores::ada, formats::bf16, 8, 24},
    InputType{TensorCores::ada, formats::tf32, 4, 24},
    InputType{TensorCores::h100, formats::e4m3fn, 32, 13, 13, Split::to_fp16},
    InputType{TensorCores::h100, formats::e5m2, 32, 13, 13, Split::to_fp16},
    InputType{TensorCores::h100, formats::fp16, 16, 25},
    InputType{TensorCores::h100, formats::bf16, 16, 25},
    InputType{TensorCores::h100, formats::tf32, 8, 25},
    InputType{TensorCores::b200, formats::e4m3fn, 32, 25, 23, Split::always},
    InputType{TensorCores::b200, formats::e5m2, 32, 25, 23, Split::always},
    InputType{TensorCores::b200, formats::fp16, 16, 25},
    InputType{TensorCores::b200, formats::bf16, 16, 25},
    InputType{TensorCores::b200, formats::tf32, 8, 25},
};

/// Whether an accumulator's GPU has this input type, for the output that is asked of it.
bool offers(const Accumulation& accumulation, const InputType& type) {
  return type.gpu == family_of(*accumulation.cores) &&
         (!accumulation.output || type.format.bits() == 8 || type.format == formats::fp16);
}

/// Whether every finite value of `format` is one of `type`.
bool holds(const Format& type, const Format& format) {
  const int after_first = format.mantissa_bits - (format.is_integer() ? 1 : 0);
  return !format.blocks && after_first <= type.mantissa_bits && format.lowest() >= type.lowest() &&
         format.min_normal() * format.epsilon() >= type.min_positive();
}

/// The first input type on offer whose format passes a test, or null.
template <class Test>
const InputType* find_type(const Accumulation& accumulation, const Test& test) {
  const auto* found = std::ranges::find_if(input_types, [&](const InputType& type) {
    return offers(accumulation, type) && test(type.format);
  });
  return found != input_types.end() ? found : nullptr;
}

/// The type as which tensor cores take a factor, or null.
const InputType* type_for(const Accumulation& accumulation, const Format& factor) {
  return find_type(accumulation, [&](const Format& type) {
    const bool same_fields =
        type.exponent_bits == factor.exponent_bits && type.mantissa_bits == factor.mantissa_bits;
    return (accumulation.inputs ? type == *accumulation.inputs : same_fields) &&
           holds(type, factor);
  });
}

/// Such as "the a100 model takes fp16, bf16, tf32".
std::string what_it_takes(const Accumulation& accumulation) {
  std::vector<std::string> names;
  for (const InputType& type : input_types) {
    if (offers(accumulation, type)) names.push_back(format_name(type.format));
  }
  return fmt::format("the {} model takes {}{}", gpu_names.name(*accumulation.cores),
                     fmt::join(names, ", "), accumulation.output ? " for output=fp16" : "");
}

/// An accumulator that would take these factors, as like the given one as can be.
std::string remedy(Accumulation asked, std::span<const Format> factors) {
  asked.inputs.reset();
  for (Accumulation fit : {asked, {.cores = asked.cores}, {.cores = TensorCores::h100}}) {
    const InputType* common = find_type(fit, [&](const Format& type) {
      return std::ranges::all_of(factors, [&](const Format& x) { return holds(type, x); });
    });
    if (common == nullptr || fit.chunk % common->block != 0) continue;
    if (std::ranges::count(factors, common->format) != std::ssize(factors)) {
      fit.inputs = common->format;
    }
    return fmt::format("The accumulator '{}' would take these values", accumulation_name(fit));
  }
  return "Use factors of such a format, or a format as the accumulator, such as fp32";
}

/// The plan for factors of two types that go together.
AccumulationPlan plan_blocks(const Accumulation& accumulation, const InputType& left,
                             const InputType& right) {
  const auto& output = accumulation.output;
  TensorCore core{left.block,
                  left.aligned_bits,
                  left.format.min_exponent(),
                  right.format.min_exponent(),
                  output ? Rounding::near : Rounding::zero,
                  left.split == Split::always || (left.split == Split::to_fp16 && output)};
  if (core.split) {
    const auto is_fp16 = [](const Format& type) { return type == formats::fp16; };
    core.aligned_bits = find_type(accumulation, is_fp16)->aligned_bits;
    core.a_min_exponent = core.b_min_exponent = formats::fp16.min_exponent();
  }
  if (accumulation.chunk % core.block != 0) {
    throw InputError(fmt::format(
        "accumulator '{0}' adds {1} products of {2} at once, so chunk= must be a multiple of {1}",
        accumulation_name(accumulation), core.block, format_name(left.format)));
  }
  const Format format = output.value_or(Format::make(8, left.result_bits));
  const Format total = accumulation.outer.value_or(output.value_or(formats::fp32));
  return {.format = format,
          .chunk = accumulation.chunk,
          .result = accumulation.chunk != 0 ? total : format,
          .core = core};
}

AccumulationPlan plan_cores(const Accumulation& accumulation, const Format& a, const Format& b,
                            std::span<const Format> others) {
  const InputType* left = type_for(accumulation, a);
  const InputType* right = type_for(accumulation, b);
  std::string why = what_it_takes(accumulation);
  if (left != nullptr && right != nullptr) {
    if (left == right || (left->format.bits() == 8 && right->format.bits() == 8)) {
      return plan_blocks(accumulation, *left, *right);
    }
    why = "tensor cores take both factors in one type, unless both have 8 bits";
  } else if (accumulation.inputs) {
    why = fmt::format("{} does not hold all their values", format_name(*accumulation.inputs));
  }
  std::vector<Format> factors{a, b};
  factors.insert(factors.end(), others.begin(), others.end());
  throw InputError(fmt::format("accumulator '{}' cannot multiply {} by {}: {}. {}",
                               accumulation_name(accumulation), format_name(a), format_name(b), why,
                               remedy(accumulation, factors)));
}

void require_summable(const Format& format) {
  require_valid(format);
  if (!format.blocks && format.is_signed() && format.max() > 0) return;
  throw InputError(fmt::format(
      "cannot accumulate in {}: {}. Use a signed scalar format, such as fp16", format_name(format),
      format.blocks        ? "one sum has no block with which to share a scale"
      : format.is_signed() ? "it has no finite value but zero"
                           : "it has no sign or zero"));
}

std::uint32_t parse_chunk(std::string_view digits) {
  std::uint32_t chunk = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), chunk);
  if (error == std::errc{} && end == digits.end() && chunk > 0) return chunk;
  throw InputError(fmt::format("a chunk has 1 to 4294967295 terms, not '{}'", digits));
}

/// Applies one of the parts after the first, and returns the name of what it set.
std::string_view apply_part(std::string_view part, Accumulation& accumulation) {
  const std::string_view value = part.substr(part.find('=') + 1);
  if (part == "fused" || part == "unfused") {
    accumulation.fused = part == "fused";
    return "fusing";
  }
  if (part.starts_with("chunk=")) {
    accumulation.chunk = parse_chunk(value);
    return "chunk";
  }
  if (part.starts_with("outer=")) {
    accumulation.outer = parse_format(value);
    return "outer";
  }
  if (part.starts_with("inputs=")) {
    accumulation.inputs = parse_format(value);
    return "inputs";
  }
  if (part.starts_with("output=")) {
    accumulation.output = parse_format(value);
    if (accumulation.cores && accumulation.output == formats::fp32) accumulation.output.reset();
    return "output";
  }
  accumulation.rounding = parse_rounding(part);
  return "rounding";
}

Accumulation parse_parts(std::string_view text) {
  const auto next = [&text] {
    const std::string_view part = text.substr(0, text.find(','));
    text.remove_prefix(part.size());
    return part;
  };
  Accumulation accumulation;
  const std::string_view first = next();
  if (names_tensor_cores(first)) {
    accumulation.cores = gpu_names.parse(first);
  } else {
    accumulation.format = parse_format(first);
  }
  for (std::vector<std::string_view> set; !text.empty();) {
    text.remove_prefix(1);
    const std::string_view what = apply_part(next(), accumulation);
    if (std::ranges::count(set, what) != 0) throw InputError(fmt::format("it sets {} twice", what));
    if (accumulation.cores && (what == "rounding" || what == "fusing")) {
      throw InputError(fmt::format("tensor cores leave no choice of {}", what));
    }
    set.push_back(what);
  }
  return accumulation;
}

}  // namespace

bool names_tensor_cores(std::string_view text) {
  return std::ranges::count(gpu_names.names, text.substr(0, text.find(','))) != 0;
}

Accumulation parse_accumulation(std::string_view text) {
  Accumulation accumulation;
  try {
    accumulation = parse_parts(lower_case(text));
  } catch (const InputError& error) {
    throw InputError(fmt::format("bad accumulator '{}': {} ({})", text, error.what(), grammar));
  }
  require_valid(accumulation);
  return accumulation;
}

std::string accumulation_name(const Accumulation& accumulation) {
  const auto& [format, rounding, fused, chunk, outer, cores, inputs, output] = accumulation;
  std::string name = cores ? std::string(gpu_names.name(*cores)) : format_spec(format);
  if (rounding != Rounding::near) name += fmt::format(",{}", rounding_name(rounding));
  if (!fused) name += ",unfused";
  if (chunk != 0) name += fmt::format(",chunk={}", chunk);
  if (outer) name += fmt::format(",outer={}", format_spec(*outer));
  if (inputs) name += fmt::format(",inputs={}", format_spec(*inputs));
  if (output) name += fmt::format(",output={}", format_spec(*output));
  return name;
}

void require_valid(const Accumulation& accumulation) {
  const DefaultFloatEnvironment environment;
  const auto refuse = [&](std::string_view why) {
    throw InputError(fmt::format("bad accumulator '{}': {}", accumulation_name(accumulation), why));
  };
  if (accumulation.cores) {
    if (accumulation.format != formats::fp32 || accumulation.rounding != Rounding::near ||
        !accumulation.fused) {
      refuse("tensor cores leave no choice of format, rounding or fusing");
    }
    if (accumulation.output && accumulation.output != formats::fp16) {
      refuse("tensor cores give fp32, or with output=fp16 that");
    }
    const auto asked = [&](const Format& type) { return type == accumulation.inputs; };
    if (accumulation.inputs && find_type(accumulation, asked) == nullptr) {
      refuse(what_it_takes(accumulation));
    }
  } else if (accumulation.inputs || accumulation.output) {
    refuse(fmt::format("{0}= is for tensor cores, as in a100,{0}=fp16",
                       accumulation.inputs ? "inputs" : "output"));
  }
  if (accumulation.outer && accumulation.chunk == 0) {
    refuse("outer= is the format in which chunks are added, so it needs chunk=N");
  }
  require_summable(accumulation.format);
  if (accumulation.outer) require_summable(*accumulation.outer);
}

AccumulationPlan plan_accumulation(const Accumulation& accumulation, const Format& a,
                                   const Format& b, std::span<const Format> others) {
  const DefaultFloatEnvironment environment;
  require_valid(accumulation);
  if (accumulation.cores) return plan_cores(accumulation, a, b, others);
  return {accumulation.format, accumulation.rounding, accumulation.fused, accumulation.chunk,
          accumulation.outer.value_or(accumulation.format)};
}

}  // namespace halp
