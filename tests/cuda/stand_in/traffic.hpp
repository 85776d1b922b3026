// The bytes of device memory that each kernel reads and writes, counting each element once.
#pragma once

#include "cuda/batch.hpp"

namespace halp::cuda {

inline std::size_t bytes(const View& view, std::size_t count) {
  return count * size_of(view.carrier);
}
inline std::size_t staged_bytes(const Cell* wide) { return wide == nullptr || *wide != 0 ? 8 : 4; }

inline std::size_t traffic(const Interpret& call) {
  std::size_t each = 0;
  for (const Interpret::Input& input : std::span(call.inputs(), call.input_count)) {
    if (input.first != nullptr && input.spread == Spread::full) each += size_of(input.carrier);
  }
  for (const Interpret::Output& output : std::span(call.outputs(), call.output_count)) {
    each += output.staged != nullptr ? staged_bytes(call.went_wide) : bytes(output.store.to, 1);
  }
  return each * call.size;
}
inline std::size_t traffic(const Settle& call) {
  return call.size * staged_bytes(call.wide) + bytes(call.store.to, call.size);
}
inline std::size_t traffic(const SumBands& call) { return call.size * staged_bytes(call.wide); }
inline std::size_t traffic(const AddBands& call) {
  return 2 * sizeof(double) * call.bands * call.settle.size + traffic(call.settle);
}
inline std::size_t traffic(const SurveyBlocks& call) { return bytes(call.from, call.size); }
inline std::size_t traffic(const RoundBlocks& call) {
  return traffic(call.survey) + bytes(call.store.to, call.survey.size);
}
inline std::size_t traffic(const CopyRows& call) {
  return (bytes(call.from, call.length) + bytes(call.to, call.length)) * call.to_rows.count();
}
inline std::size_t traffic(const Pool& call) {
  const std::size_t large = std::size_t{call.images} * call.height * call.width * call.channels;
  const std::size_t small = large / call.window / call.window;
  return bytes(call.to, large + small) + (call.places.first != nullptr ? 4 * small : 0);
}
inline std::size_t traffic(const UseTable& call) {
  return 2 * bytes(call.to, call.length) * call.count;
}
inline std::size_t traffic(const MergeRuns& call) { return 2 * sizeof(Cell) * call.count; }
inline std::size_t traffic(const Join& call) {
  std::size_t width = 0;
  for (const Join::Part& part : std::span(call.parts(), call.count)) width += part.width;
  return bytes(call.to, width) * call.rows * (call.survey ? 1 : 2);
}
inline std::size_t traffic(const Unfold& call) {
  const auto& [from, to, images, channels, stride, down, across] = call;
  return (bytes(from, down.pixels) * across.pixels +
          bytes(to, down.windows) * across.windows * down.taps * across.taps) *
         images * channels;
}
inline std::size_t traffic(const Accumulate& call) {
  return (bytes(call.a, call.m) + bytes(call.b, call.n)) * call.k +
         bytes(call.out, call.m) * call.n;
}
/// The rest move a few numbers, or take no part in training.
template <class Kernel>
std::size_t traffic(const Kernel& /*call*/) {
  return 0;
}

template <std::size_t Size>
std::size_t traffic(const Batch<Size>& batch) {
  std::size_t sum = 0;
  const Index end = batch.chains()[batch.count - 1].end;
  for (Index at = batch.chains()[0].head; at < end; at += batch.job(at).bytes) {
    with_arguments(batch.job(at), [&](const auto& call) { sum += traffic(call); });
  }
  return sum;
}

}  // namespace halp::cuda
