#include "cuda/transfer.hpp"

#include "halp/emu/array.hpp"

namespace halp::cuda {
namespace {

const Format& format_of(Carrier narrow) {
  return narrow == Carrier::f16 ? formats::fp16 : formats::bf16;
}

}  // namespace

void Transfers::upload(std::span<const double> elements, int scale, const Tensor& to) {
  const View view = target(to, scale != 0);
  const auto send = [&](const auto& stored) {
    if (scale != 0) queue_.copy(view.scale, &scale, sizeof scale, cudaMemcpyHostToDevice);
    queue_.copy(view.first, stored.data(), to.size() * size_of(view.carrier),
                cudaMemcpyHostToDevice);
    queue_.wait();
  };
  if (view.carrier == Carrier::f64) return send(elements);
  if (view.carrier == Carrier::f32)
    return send(std::vector<float>(elements.begin(), elements.end()));
  std::vector<std::uint16_t> codes(elements.size());
  encode(elements, std::span(codes), format_of(view.carrier));
  send(codes);
}

int Transfers::download(const Tensor& from, std::span<double> elements) {
  const View view = view_of(from);
  int scale = 0;
  const auto receive = [&](void* stored) {
    if (view.scale != nullptr)
      queue_.copy(&scale, view.scale, sizeof scale, cudaMemcpyDeviceToHost);
    queue_.copy(stored, view.first, from.size() * size_of(view.carrier), cudaMemcpyDeviceToHost);
    signals_.wait();
  };
  if (view.carrier == Carrier::f64) {
    receive(elements.data());
  } else if (view.carrier == Carrier::f32) {
    std::vector<float> floats(from.size());
    receive(floats.data());
    std::copy(floats.begin(), floats.end(), elements.begin());
  } else {
    std::vector<std::uint16_t> codes(from.size());
    receive(codes.data());
    decode(std::span<const std::uint16_t>(codes), elements.first(codes.size()),
           format_of(view.carrier));
  }
  return scale;
}

void Transfers::download_numbers(std::span<const Tensor> from, std::span<double> numbers) {
  auto* const collected = reinterpret_cast<double*>(collected_.reserve(numbers.size_bytes()));
  Collect call{};
  for (std::size_t first = 0; first < from.size(); first += call.count) {
    call.count = static_cast<Index>(std::min(call.from.size(), from.size() - first));
    call.to = collected + first;
    for (Index i = 0; i < call.count; ++i) call.from.at(i) = view_of(from[first + i]);
    queue_.run(call, queue_.gpu().grid_for(call.count));
  }
  queue_.copy(numbers.data(), collected, numbers.size_bytes(), cudaMemcpyDeviceToHost);
  signals_.wait();
}

}  // namespace halp::cuda
