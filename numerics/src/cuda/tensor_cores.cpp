// The host's side of UseCores.
#include <algorithm>
#include <cstring>

#include "cuda/queue.hpp"
#include "halp/numerics/gpu.hpp"

namespace halp {
namespace {

using cuda::UseCores;

/// The values' codes, end to end. A tf32 lies in memory as a float.
std::vector<std::uint32_t> words_of(std::span<const double> values, const Format& type) {
  const std::size_t per_word = core_terms(type) / UseCores::row_words;
  std::vector<std::uint32_t> words(values.size() / per_word);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t code = encode(values[i], per_word == 1 ? formats::fp32 : type);
    words[i / per_word] |= static_cast<std::uint32_t>(code << (i % per_word * (32 / per_word)));
  }
  return words;
}

}  // namespace

std::optional<TensorCores> gpu_tensor_cores() {
  const int capability = cuda::Gpu().capability();
  if (capability == 89) return TensorCores::ada;
  if (capability / 10 == 8) return TensorCores::a100;
  if (capability == 90) return TensorCores::h100;
  if (capability == 100) return TensorCores::b200;
  return std::nullopt;
}

std::vector<float> sum_on_tensor_cores(const Format& type, std::span<const double> a,
                                       std::span<const double> b, std::span<const float> c) {
  constexpr std::array types{formats::fp16, formats::bf16, formats::tf32, formats::e4m3fn,
                             formats::e5m2};
  const auto* const found = std::ranges::find(types, type);
  if (found == types.end() || c.empty() || a.size() != c.size() * core_terms(type) ||
      b.size() != a.size()) {
    throw InputError("tensor cores take one of their own types, and a whole row of each for a sum");
  }
  const cuda::Gpu gpu;
  cuda::Queue queue(gpu);
  const auto send = [&](const auto& numbers) {
    const std::size_t bytes = std::span(numbers).size_bytes();
    cuda::Memory memory = cuda::allocate(bytes);
    queue.copy(memory.get(), numbers.data(), bytes, cudaMemcpyHostToDevice);
    queue.wait();
    return memory;
  };
  const std::array memory{send(words_of(a, type)), send(words_of(b, type)), send(c)};
  queue.run(UseCores{reinterpret_cast<const std::uint32_t*>(memory[0].get()),
                     reinterpret_cast<const std::uint32_t*>(memory[1].get()),
                     reinterpret_cast<float*>(memory[2].get()),
                     static_cast<UseCores::Type>(found - types.begin())},
            {cuda::to_index(c.size()), UseCores::threads});
  std::vector<float> sums(c.size());
  queue.copy(sums.data(), memory[2].get(), c.size_bytes(), cudaMemcpyDeviceToHost);
  queue.wait();
  return sums;
}

}  // namespace halp
