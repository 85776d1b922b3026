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
    if (step.op == Op::input) step.operands[0] = static_cast<std::uint16_t>(instruction.immediate);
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
Interpret describe(const MapCall& call) {
  Interpret kernel{};
  kernel.step_count = static_cast<Index>(call.program.instructions().size());
  kernel.output_count = static_cast<Index>(call.outputs.size());
  kernel.size = to_index(call.shape.size());
  kernel.columns = to_index(call.shape.columns());
  kernel.wide = formats_need_double(call);
  kernel.scale_limit = float_scale_limit(call.program);
  kernel.narrowing = {narrowing_format(call.narrowing, false),
                      narrowing_format(call.narrowing, true)};
  kernel.narrowing_mode = call.narrowing.rounding;
  kernel.random = call.site.random;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.program.reads(i)) continue;
    const auto& [tensor, number] = call.inputs[i];
    const View view = tensor != nullptr ? view_of(*tensor) : View();
    kernel.inputs.at(i) = {view.first, view.scale, number, view.carrier,
                           spread_of(call.inputs[i], call.shape).value()};
    if (view.scale != nullptr) kernel.scaled |= std::uint64_t{1} << i;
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
  gpu_.copy(code.steps.get(), steps.data(), bytes, cudaMemcpyHostToDevice);
  gpu_.wait();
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
  Grid grid{gpu_.blocks_for(ceil_div(kernel.size, kernel.tile)), threads};
  kernel.registers = spill_.workspace(grid, ceil_div(kernel.tile, lanes) * pack_bytes);
  return grid;
}

void Mapper::run(const MapCall& call) {
  const Code& code = code_of(call.program);
  const auto results = call.program.results();
  Interpret kernel = describe(call);
  kernel.steps = reinterpret_cast<const Interpret::Step*>(code.steps.get());
  // Only the device knows the scales, so there must be room for doubles if there are any.
  const std::size_t register_bytes = kernel.wide || kernel.scaled != 0 ? 8 : 4;
  const Grid grid = plan_tiles(code, register_bytes, kernel);

  // A sum or a scale has to wait for all the elements.
  const auto is_summed = [&](std::size_t j) { return results[j].reduction != Reduction::none; };
  const auto waits = [&](std::size_t j) {
    return is_summed(j) || call.outputs[j].precision().scaling != Scaling::none;
  };
  std::size_t waiting = 0;
  for (std::size_t j = 0; j < results.size(); ++j) waiting += waits(j) ? 1 : 0;
  const std::size_t staged_bytes = aligned(kernel.size * register_bytes);
  std::byte* staged = staging_.reserve(waiting * staged_bytes);
  Cell* const largest = waiting > 0 ? signals_.fresh_cells(results.size() + 1) : nullptr;
  if (waiting > 0) kernel.went_wide = largest + results.size();
  for (std::size_t j = 0; j < results.size(); ++j) {
    Interpret::Output& output = kernel.outputs.at(j);
    output.store = signals_.store(call.outputs[j], call.site, call.site.random.fork(j));
    output.from = code.results[j];
    if (!waits(j)) continue;
    output.staged = std::exchange(staged, staged + staged_bytes);
    output.largest = is_summed(j) ? nullptr : largest + j;
  }
  gpu_.run(kernel, grid);

  for (std::size_t j = 0; j < results.size(); ++j) {
    if (!waits(j)) continue;
    const Tensor& out = call.outputs[j];
    const Settle settle{
        kernel.outputs.at(j).staged,        kernel.went_wide,     largest + j,
        scaled_top(out.precision().format), to_index(out.size()), kernel.outputs.at(j).store};
    if (is_summed(j)) {
      sum(call, results[j].reduction, settle);
    } else {
      gpu_.run(settle, gpu_.grid_for(1, settle.size));
    }
  }
}

void Mapper::run(const BlockCall& call) {
  Cell* const cells = signals_.fresh_cells(2);
  const SurveyBlocks survey{view_of(call.from), to_index(call.from.size()), cells, cells + 1};
  gpu_.run(survey, gpu_.grid_for(1, survey.size));
  const Index blocks = to_index(call.layout.block_count(call.to.precision().format));
  gpu_.run(RoundBlocks{survey, call.layout, blocks,
                       signals_.store(call.to, call.site, call.site.random)},
           gpu_.grid_for(blocks));
}

void Mapper::sum(const MapCall& call, Reduction reduction, Settle settle) {
  const Tiling tiling(call);
  const Index bands = to_index(tiling.bands);
  auto* const sums =
      static_cast<double*>(sums_.view(tiling.bands * settle.size, Carrier::f64).first);
  Grid grid{gpu_.blocks_for(bands), Tiling::tile_target / lanes};
  const Workspace places = spill_.workspace(grid, tiling.tile * sizeof(double));
  gpu_.run(SumBands{settle.staged, settle.wide, reduction, to_index(tiling.size),
                    to_index(tiling.columns), to_index(tiling.tile),
                    to_index(std::min(tiling.band, tiling.size)), places, sums},
           grid);
  settle.staged = sums;
  settle.wide = nullptr;
  gpu_.run(AddBands{sums, bands, settle}, {1, max_threads});
}

}  // namespace halp::cuda
