#include "cuda/map.hpp"

#include <algorithm>

namespace halp::cuda {
namespace {

/// The instructions, each with a register. One whose value is no longer needed is used again.
std::vector<Interpret::Step> assign_registers(const Program& program, std::size_t& registers) {
  const auto code = program.instructions();
  std::vector<Interpret::Step> steps;
  std::vector<std::uint16_t> idle;
  for (const Program::Instruction& instruction : code) {
    if (idle.empty()) idle.push_back(static_cast<std::uint16_t>(registers++));
    Interpret::Step step{instruction.immediate, idle.back(), {}, instruction.op};
    idle.pop_back();
    for (std::size_t i = 0; step.op == Op::input && i < std::size_t(instruction.immediate); ++i) {
      step.operands[0] += program.reads(i) ? 1 : 0;  // Only these are passed.
    }
    for (std::size_t i = 0; i < instruction.arity; ++i) {
      const std::uint16_t operand = instruction.operands.at(i);
      // The interpreter loads two operands even for an instruction that has one.
      std::fill(step.operands.begin() + i, step.operands.end(), steps[operand].to);
      if (code[operand].last_use == steps.size() &&
          std::ranges::count(idle, steps[operand].to) == 0) {
        idle.push_back(steps[operand].to);
      }
    }
    steps.push_back(step);
  }
  return steps;
}

/// All of a call but its code, its tiles and its outputs.
Interpret describe(const MapCall& call, std::span<Interpret::Input> inputs) {
  Interpret kernel{};
  kernel.step_count = static_cast<Index>(call.program.instructions().size());
  kernel.output_count = static_cast<Index>(call.outputs.size());
  kernel.size = to_index(call.shape.size());
  kernel.columns = to_index(call.shape.columns());
  kernel.wide = formats_need_double(call);
  kernel.scale_limit = float_scale_limit(call.program);
  kernel.narrowing = {{{narrowing_format(call.narrowing, false), call.narrowing.rounding},
                       {narrowing_format(call.narrowing, true), call.narrowing.rounding}}};
  kernel.random = call.site.random;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.program.reads(i)) continue;
    const auto& [tensor, number] = call.inputs[i];
    const View view = tensor != nullptr ? view_of(*tensor) : View();
    if (view.scale != nullptr) kernel.scaled |= std::uint64_t{1} << kernel.input_count;
    inputs[kernel.input_count++] = {view.first,   view.scale,
                                    number,       view.offset,
                                    view.carrier, spread_of(call.inputs[i], call.shape).value()};
  }
  return kernel;
}

}  // namespace

const Mapper::Code& Mapper::code_of(const Program& program) {
  if (const auto known = codes_.find(program.id()); known != codes_.end()) return known->second;
  Code code;
  const std::vector<Interpret::Step> steps = assign_registers(program, code.registers);
  for (const Program::Result& result : program.results()) {
    code.results.push_back(steps[result.instruction].to);
  }
  code.has_row_ops = std::ranges::any_of(steps, is_row_op, &Interpret::Step::op);
  const std::size_t bytes = std::span(steps).size_bytes();
  code.steps = arena_.take(bytes);
  queue_.copy(code.steps.get(), steps.data(), bytes, cudaMemcpyHostToDevice);
  queue_.wait();
  return codes_[program.id()] = std::move(code);
}

Grid Mapper::plan_tiles(const Code& code, std::size_t register_bytes, Interpret& kernel) {
  // Smaller blocks for longer programs, so that several still share a multiprocessor.
  const std::size_t pack_bytes = code.registers * lanes * register_bytes;
  Index threads = max_threads;
  while (threads > 32 && threads * pack_bytes > Gpu::shared_bytes / 2) threads /= 2;
  kernel.tile = threads * lanes;
  if (code.has_row_ops)
    kernel.tile = std::max<Index>(kernel.tile / kernel.columns, 1) * kernel.columns;
  kernel.stretch = kernel.tile;
  Grid grid{queue_.gpu().blocks_for(ceil_div(kernel.size, kernel.tile)), threads};
  kernel.registers = spill_.workspace(grid, ceil_div(kernel.tile, lanes) * pack_bytes);
  return grid;
}

void Mapper::run(const MapCall& call) {
  const Code& code = code_of(call.program);
  const auto results = call.program.results();
  std::array<Interpret::Input, Program::max_inputs> inputs;
  Interpret kernel = describe(call, inputs);
  kernel.steps = reinterpret_cast<const Interpret::Step*>(code.steps.get());
  // Only the device knows the scales, so there must be room for doubles if there are any.
  const std::size_t register_bytes = kernel.wide || kernel.scaled != 0 ? 8 : 4;
  Grid grid = plan_tiles(code, register_bytes, kernel);

  // A sum or a scale has to wait for all the elements, which are staged, with the bands' sums after
  // them.
  const Tiling tiling(call);
  const auto is_summed = [&](std::size_t j) { return results[j].reduction != Reduction::none; };
  const std::size_t staged_bytes = aligned(kernel.size * register_bytes);
  const auto room_for = [&](std::size_t j) -> std::size_t {
    const Tensor& out = call.outputs[j];
    if (is_summed(j)) return staged_bytes + aligned(tiling.bands * out.size() * sizeof(double));
    return out.precision().scaling != Scaling::none ? staged_bytes : 0;
  };
  std::size_t room = 0;
  bool sums = false;
  for (std::size_t j = 0; j < results.size(); ++j) {
    room += room_for(j);
    sums = sums || is_summed(j);
  }
  std::byte* staged = staging_.take(room);
  Cell* const largest = room > 0 ? signals_.fresh_cells(results.size() + 1) : nullptr;
  if (room > 0) kernel.went_wide = largest + results.size();
  std::array<Interpret::Output, Program::max_results> outputs;
  for (std::size_t j = 0; j < results.size(); ++j) {
    const bool waits = room_for(j) > 0;
    outputs.at(j) = {signals_.store(call.outputs[j], call.site, call.site.random.fork(j)),
                     waits ? std::exchange(staged, staged + room_for(j)) : nullptr,
                     waits && !is_summed(j) ? largest + j : nullptr, code.results[j]};
  }
  // With bands enough to keep the GPU busy, a block sums those that it has just computed.
  if (sums && tiling.bands >= 3 * std::size_t{queue_.gpu().processors()} &&
      kernel.registers.spill == nullptr) {
    kernel.stretch = to_index(tiling.band);
    grid.blocks = queue_.gpu().blocks_for(to_index(tiling.bands));
  }
  queue_.add(kernel, grid, std::span(outputs).first(results.size()),
             std::span(inputs).first(kernel.input_count));

  const auto sums_of = [&](std::size_t j) {
    return reinterpret_cast<double*>(static_cast<std::byte*>(outputs.at(j).staged) + staged_bytes);
  };
  for (std::size_t j = 0; j < results.size(); ++j) {
    if (!is_summed(j)) continue;
    sum_bands(tiling, results[j].reduction, kernel, outputs.at(j).staged, sums_of(j));
  }
  for (std::size_t j = 0; j < results.size(); ++j) {
    const Interpret::Output& output = outputs.at(j);
    if (output.staged == nullptr) continue;
    const Settle settle{output.staged,
                        kernel.went_wide,
                        largest + j,
                        scaled_top(output.store.rounder.format),
                        to_index(call.outputs[j].size()),
                        output.store};
    if (is_summed(j)) {
      add_bands(tiling, sums_of(j), settle);
    } else {
      queue_.add(settle, queue_.gpu().grid_for(1, settle.size));
    }
  }
}

void Mapper::sum_bands(const Tiling& tiling, Reduction reduction, const Interpret& source,
                       const void* staged, double* sums) {
  Grid grid{queue_.gpu().blocks_for(to_index(tiling.bands)), Tiling::tile_target / lanes};
  const Workspace places = spill_.workspace(grid, tiling.tile * sizeof(double));
  const Index band = to_index(std::min(tiling.band, tiling.size));
  queue_.add(SumBands{staged, source.went_wide, reduction,
                      source.stretch == band && places.spill == nullptr, source.size,
                      to_index(tiling.columns), to_index(tiling.tile), band, places, sums},
             grid);
}

void Mapper::add_bands(const Tiling& tiling, double* sums, Settle settle) {
  settle.staged = sums;
  settle.wide = nullptr;
  const Index bands = to_index(tiling.bands);
  const Index columns = std::min(settle.size, max_threads);
  const Index rows = std::min(bands, AddBands::stage / columns);
  queue_.add(AddBands{sums, bands, columns, rows, settle},
             {1, max_threads, (rows + 1) * columns * Index{sizeof(double)}});
}

void Mapper::run(const BlockCall& call) {
  const Gpu& gpu = queue_.gpu();
  Cell* const cells = signals_.fresh_cells(2);
  const SurveyBlocks survey{view_of(call.from), to_index(call.from.size()), cells, cells + 1};
  queue_.run(survey, gpu.grid_for(1, survey.size));
  const Index blocks = to_index(call.layout.block_count(call.to.precision().format));
  // Eight floats fill the least piece of memory that a GPU moves.
  const Index team = call.layout.inner == 1 ? 8 : 1;
  const Grid grid{gpu.blocks_for(ceil_div(blocks, max_threads / team)), max_threads,
                  max_threads * sizeof(double)};
  queue_.run(RoundBlocks{survey, call.layout, blocks, team,
                         signals_.store(call.to, call.site, call.site.random)},
             grid);
}

}  // namespace halp::cuda
