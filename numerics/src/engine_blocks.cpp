// What an Engine does for tensors in block formats. A block's scale is not known until all of it
// has been computed, so programs never store to one: they store doubles, which are then rounded.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/block_array.hpp"
#include "halp/emu/names.hpp"
#include "halp/numerics/engine.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp {
namespace {

/// The input, if all that the call does is to copy it.
const Tensor* copied_input(const MapCall& call) {
  const auto code = call.program.instructions();
  if (code.size() != 1 || code[0].op != Op::input || call.outputs.size() != 1 ||
      call.program.results()[0].reduction != Reduction::none) {
    return nullptr;
  }
  const Operand& input = call.inputs[static_cast<std::size_t>(code[0].immediate)];
  return spread_of(input, call.shape) == Spread::full ? input.tensor : nullptr;
}

/// Whether the blocks in which a tensor was stored are those of `wanted`.
bool has_blocks(const Tensor& tensor, const BlockLayout& wanted) {
  const BlockLayout& stored = tensor.storage().blocks;
  const auto size = static_cast<std::size_t>(tensor.precision().format.blocks.size);
  const bool all_full = stored.length % size == 0 && wanted.length % size == 0;
  return stored.inner == wanted.inner && (all_full || stored.length == wanted.length) &&
         tensor.offset() % ((all_full ? size : stored.length) * stored.inner) == 0;
}

}  // namespace

void Engine::store_blocks(const Tensor& from, const Tensor& to, const BlockLayout& layout,
                          const Site& site) {
  to.storage().blocks = layout;
  backend_->round_blocks({from, to, layout, site});
}

void Engine::map_to_blocks(const MapCall& call) {
  const auto store = [&](const Tensor& from, std::size_t j) {
    Site site = call.site;
    site.random = site.random.fork(j);
    store_blocks(from, call.outputs[j], along_rows(call.outputs[j].shape()), site);
  };
  if (const Tensor* input = copied_input(call)) return store(*input, 0);

  std::array<Tensor, Program::max_results> staged;
  bool all_staged = true;
  for (std::size_t j = 0; j < call.outputs.size(); ++j) {
    const Tensor& out = call.outputs[j];
    const bool stages = static_cast<bool>(out.precision().format.blocks);
    staged[j] = stages ? empty(out.shape(), {formats::fp64}, Contents::accumulator) : out;
    all_staged = all_staged && stages;
  }
  MapCall staging = call;
  staging.outputs = {staged.data(), call.outputs.size()};
  // The rounding reports an overflow too, and under the right format's name.
  staging.site.may_overflow = call.site.may_overflow || all_staged;
  backend_->map(staging);
  for (std::size_t j = 0; j < call.outputs.size(); ++j) {
    if (call.outputs[j].precision().format.blocks) store(staged[j], j);
  }
}

Tensor Engine::as_factor(const Tensor& tensor, const BlockLayout& layout,
                         const RandomStream& random, Side side) {
  if (!tensor.precision().format.blocks || has_blocks(tensor, layout)) return tensor;
  // The sums fork the stream by element, so the factors take their ids from the other end.
  const Site site{"a product's", side == Side::left ? "left factor" : "right factor",
                  random.fork(~static_cast<std::uint64_t>(side))};
  check(tensor, site);
  Tensor result = empty(tensor.shape(), tensor.precision(), tensor.contents());
  store_blocks(tensor, result, layout, site);
  return result;
}

std::optional<std::string> Engine::block_breach(const Tensor& tensor, const Format& format) {
  // A slice or a reshaped tensor has the blocks, and the factor, of the whole as it was stored.
  Tensor whole = tensor;
  BlockLayout layout = along_rows(tensor.shape());
  if (tensor.precision().format.blocks) {
    layout = tensor.storage().blocks;
    whole.offset_ = 0;
    whole.shape_ = {layout.size()};
  }
  std::vector<double> elements(whole.size());
  backend_->download(whole, elements);
  // A value beyond the carrier's range is an overflow, and has been reported as one.
  if (std::ranges::any_of(elements, [](double x) { return std::isinf(x); })) return std::nullopt;
  const std::optional<std::size_t> block = find_foreign_block(elements, layout, format);
  if (!block) return std::nullopt;
  return fmt::format("the block that starts at element {} is not one of {}",
                     layout.block(*block, format).first, format_name(format));
}

}  // namespace halp
