// Copies of tensors between the host and the device. Each waits for all that is queued.
#pragma once

#include "cuda/scratch.hpp"
#include "cuda/signals.hpp"

namespace halp::cuda {

class Transfers {
 public:
  Transfers(Queue& queue, Signals& signals) : queue_(queue), signals_(signals) {}

  // As in Backend.
  void upload(std::span<const double> elements, int scale, const Tensor& to);
  int download(const Tensor& from, std::span<double> elements);
  void download_numbers(std::span<const Tensor> from, std::span<double> numbers);

 private:
  Queue& queue_;
  Signals& signals_;
  Scratch collected_{queue_};
};

}  // namespace halp::cuda
