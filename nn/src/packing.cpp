#include "halp/nn/packing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "halp/emu/error.hpp"

namespace halp {

Batch pack_sequences(Engine& engine, const Batch& padded) {
  const std::vector<double> words = engine.values(padded.inputs);
  const std::vector<double> tags = engine.values(padded.targets);
  if (padded.inputs.shape().rank() != 2 || words.size() != tags.size()) {
    throw InputError(fmt::format("cannot pack words of shape {} with targets of shape {}",
                                 padded.inputs.shape().text(), padded.targets.shape().text()));
  }
  const std::size_t sequences = padded.inputs.shape().columns();
  std::vector<std::size_t> lengths(sequences);
  for (std::size_t i = 0; i < tags.size(); ++i) {
    if (tags[i] >= 0) lengths[i % sequences] = i / sequences + 1;
  }
  std::vector<std::size_t> order(sequences);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&lengths](std::size_t a, std::size_t b) { return lengths[a] > lengths[b]; });

  std::vector<double> packed_words;
  std::vector<double> packed_tags;
  std::vector<std::size_t> widths(lengths[order[0]]);
  for (std::size_t step = 0; step < widths.size(); ++step) {
    for (const std::size_t sequence : order) {
      if (step >= lengths[sequence]) break;
      packed_words.push_back(words[step * sequences + sequence]);
      packed_tags.push_back(tags[step * sequences + sequence]);
      ++widths[step];
    }
  }
  const Shape shape{packed_words.size(), 1};
  return {engine.from_values(packed_words, shape, {}, Contents::indices),
          engine.from_values(packed_tags, shape, {}, Contents::indices), padded.count,
          std::move(widths)};
}

}  // namespace halp
