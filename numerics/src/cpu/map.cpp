#include "cpu/map.hpp"

#include <cmath>

#include "cpu/map_kernels.hpp"
#include "cpu/store.hpp"

namespace halp::cpu {
namespace {

template <class T>
constexpr bool is_wide = std::is_same_v<T, double>;

template <class T>
void plan_inputs(MapJob<T>& job) {
  const MapCall& call = job.call;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.program.reads(i)) continue;
    const auto& [tensor, number] = call.inputs[i];
    if (tensor == nullptr) {
      job.inputs[i] = {{}, nullptr, static_cast<T>(number), Spread::single};
    } else {
      const bool in_bytes = byte_code(*tensor) != nullptr;
      job.inputs[i] = {in_bytes ? Elements{} : any_elements(*tensor), in_bytes ? tensor : nullptr,
                       std::ldexp(T{1}, host(*tensor).scale),
                       spread_of(call.inputs[i], call.shape).value_or(Spread::full)};
    }
  }
}

/// Gives each thread a band, even of a small call. Only the order of a sum depends on the tiling.
void cut_finer(Tiling& tiling, const Program& program, std::size_t threads) {
  const auto sums = [](const auto& result) { return result.reduction != Reduction::none; };
  if (tiling.bands >= threads || std::ranges::any_of(program.results(), sums)) return;
  const std::size_t unit = tiling.columns == 1 ? 16 : tiling.columns;
  tiling.band = ceil_div(tiling.size, threads * unit) * unit;
  tiling.tile = std::min(tiling.tile, tiling.band);
  tiling.bands = ceil_div(tiling.size, tiling.band);
}

bool is_read(const MapCall& call, const Tensor& output) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor* input = call.inputs[i].tensor;
    if (call.program.reads(i) && input != nullptr && &input->storage() == &output.storage())
      return true;
  }
  return false;
}

/// Gives each instruction a register, reusing those whose values are no longer needed.
template <class T>
void plan_steps(MapJob<T>& job) {
  const MapCall& call = job.call;
  const auto code = call.program.instructions();
  std::array<std::uint16_t, Program::max_instructions> free_slots;
  std::size_t free_count = 0;
  for (std::size_t i = 0; i < code.size(); ++i) {
    const auto operands = std::span(code[i].operands).first(code[i].arity);
    auto& step = job.steps[i];
    const bool random = code[i].op == Op::narrow || code[i].op == Op::uniform;
    step = {0, !random, false, !random && code[i].op != Op::column, nullptr};
    for (const std::uint16_t operand : operands) {
      step.invariant &= job.steps[operand].invariant;
      step.per_row &= job.steps[operand].per_row || is_row_op(code[i].op);
    }
    if (code[i].op == Op::input) {
      const auto index = static_cast<std::size_t>(code[i].immediate);
      const auto& [elements, bytes, factor, spread] = job.inputs[index];
      step.invariant = spread == Spread::row || spread == Spread::single;
      step.per_row = spread == Spread::column || spread == Spread::single;
      // An input that is itself a result could be overwritten before it is copied.
      const bool at_risk = code[i].last_use == code.size() &&
                           std::any_of(call.outputs.begin(), call.outputs.end(), [&](auto& out) {
                             const Tensor* in = call.inputs[index].tensor;
                             return in != nullptr && &out.storage() == &in->storage();
                           });
      step.in_place = spread == Spread::full && bytes == nullptr && elements.wide == is_wide<T> &&
                      factor == 1 && !at_risk;
    }
    if (!step.in_place) {
      step.slot = step.invariant || free_count == 0 ? static_cast<std::uint16_t>(job.slots++)
                                                    : free_slots[--free_count];
    }
    for (auto operand = operands.begin(); operand != operands.end(); ++operand) {
      const auto& used = job.steps[*operand];
      const bool repeated = std::find(operands.begin(), operand, *operand) != operand;
      if (code[*operand].last_use == i && !used.invariant && !used.in_place && !repeated) {
        free_slots[free_count++] = used.slot;
      }
    }
  }
}

/// The input, if the program only copies it, from carriers of the registers' type. Most stores are
/// such copies, and they go from the input to the output without passing through a register.
template <class T>
const typename MapJob<T>::Input* copied_input(const MapJob<T>& job) {
  const auto code = job.call.program.instructions();
  const auto results = job.call.program.results();
  if (code.size() != 1 || code[0].op != Op::input || results.size() != 1 ||
      results[0].reduction != Reduction::none) {
    return nullptr;
  }
  const Tensor& out = job.call.outputs[0];
  if (out.storage().compact && is_read(job.call, out)) return nullptr;  // Its code may change.
  const auto& input = job.inputs[static_cast<std::size_t>(code[0].immediate)];
  return input.spread == Spread::full && input.elements.wide == is_wide<T> ? &input : nullptr;
}

}  // namespace

std::optional<std::size_t> Mapper::run(const MapCall& call) {
  const bool wide = needs_double(call, [](const Tensor& x) { return host(x).scale; });
  return wide ? run_in<double>(call) : run_in<float>(call);
}

template <class T>
std::optional<std::size_t> Mapper::run_in(const MapCall& call) {
  MapJob<T> job(call);
  // An instruction takes about a cycle for eight elements, and a store about four times that.
  const std::size_t cost = call.program.instructions().size() + 4 * call.outputs.size();
  const std::size_t threads = pool_.worthwhile(job.tiling.size * cost / 8);
  cut_finer(job.tiling, call.program, threads);
  plan_inputs(job);
  plan_steps(job);
  const Tiling& tiling = job.tiling;
  const auto results = call.program.results();
  const auto is_stored = [&](std::size_t j) { return results[j].reduction == Reduction::none; };
  // A scale, and whether bytes will do, depend on all the elements.
  const auto waits = [&](std::size_t j) {
    return call.outputs[j].precision().scaling != Scaling::none ||
           call.outputs[j].storage().compact;
  };
  const auto* const copied = copied_input(job);
  const auto unsettled = [&](std::size_t j, std::size_t band) {
    const std::size_t first = band * tiling.band;
    const std::size_t size = std::min(tiling.band, tiling.size - first);
    if (!copied) return Unsettled<T>{job.outputs[j].values, nullptr, 1, first, size};
    return Unsettled<T>{static_cast<const T*>(copied->elements.first), copied->bytes,
                        copied->factor, first, size};
  };
  for (std::size_t j = 0; j < results.size(); ++j) {
    const Tensor& out = call.outputs[j];
    job.outputs[j] = {nullptr,
                      bands_[j].reserve<double>(tiling.bands * (is_stored(j) ? 1 : out.size()))};
    if (!is_stored(j) || copied) continue;
    const bool fits = host(out).wide == is_wide<T> && !out.storage().compact;
    job.outputs[j].values = fits ? elements<T>(out) : staging_[j].reserve<T>(tiling.size);
    auto& step = job.steps[results[j].instruction];
    if (!step.invariant && !step.in_place && !is_read(call, out))
      step.output = job.outputs[j].values;
  }

  pool_.split(tiling.bands, threads, job.scratch_bytes(),
              [&](std::size_t begin, std::size_t end, void* scratch) {
                for (std::size_t band = begin; band < end; ++band) {
                  if (copied) {
                    job.outputs[0].bands[band] = unsettled(0, band).largest();
                  } else {
                    run_band(job, band, scratch, band == begin);
                  }
                  // With nothing to wait for, the band is rounded while it is in the cache.
                  for (std::size_t j = 0; j < results.size(); ++j) {
                    if (is_stored(j) && !waits(j)) settle(call, j, unsettled(j, band), 0);
                  }
                }
              });

  std::optional<std::size_t> overflow;
  for (std::size_t j = 0; j < results.size(); ++j) {
    const Tensor& out = call.outputs[j];
    double* bands = job.outputs[j].bands;
    if (!is_stored(j)) {
      for (std::size_t band = 1; band < tiling.bands; ++band) {
        for (std::size_t i = 0; i < out.size(); ++i) bands[i] += bands[band * out.size() + i];
      }
    }
    const double largest = largest_of(bands, is_stored(j) ? tiling.bands : out.size());
    const int scale = choose_scale(largest, out.precision(), is_wide<T> || !is_stored(j));
    prepare_store(out, largest, scale);
    if (!is_stored(j)) {
      settle<double>(call, j, {bands, nullptr, 1, 0, out.size()}, scale);
    } else if (waits(j)) {
      pool_.split(tiling.bands, tiling.size < 4096 ? 1 : threads, 0,
                  [&](std::size_t begin, std::size_t end, void*) {
                    // Backwards, as the bands that were written last are the likeliest to be in the
                    // cache.
                    for (std::size_t band = end; band-- > begin;)
                      settle(call, j, unsettled(j, band), scale);
                  });
    }
    if (!overflow && !is_finite(out, largest)) overflow = j;
  }
  return overflow;
}

}  // namespace halp::cpu
