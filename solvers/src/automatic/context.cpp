#include "automatic/context.hpp"

#include <fmt/format.h>

namespace halp::automatic {

Context::Context(Engine& engine, const FiniteSum& sum, const SolverOptions& options,
                 ObserverList observers)
    : objective(engine, sum, options, observers), penalties(options.automatic->penalties) {
  for (const Parameter& parameter : sum.parameters()) {
    starts_.push_back(size() + parameter.shape.size());
  }
  for (const Batch& batch : sum.batches()) examples += batch.count;
  if (penalties.empty()) penalties.assign(size(), options.weight_decay);
  if (penalties.size() != size()) {
    throw InputError(
        fmt::format("there are {} penalties for {} weights", penalties.size(), size()));
  }
}

Tensors Context::upload(const Vector& all, const StorageRule& rule, std::string_view what) {
  Tensors exact;
  for (std::size_t i = 0; i < objective.tensors().trained(); ++i) {
    exact.push_back(objective.tensors().empty(i, StorageRule(formats::fp64)));
    engine().backend().upload(part(all, i), 0, exact[i]);
  }
  if (!rule.role && rule.format == formats::fp64) return exact;
  return objective.tensors().convert(exact, rule, what, fresh_bits());
}

Vector Context::download(std::span<const Tensor> tensors) const {
  Vector all(size());
  for (std::size_t i = 0; i < objective.tensors().trained(); ++i) {
    const double scale = std::ldexp(1.0, engine().backend().download(tensors[i], part(all, i)));
    for (double& x : part(all, i)) x *= scale;
  }
  return all;
}

void Context::count_setup(double passes, double multiply_adds) {
  work.setup_passes += passes;
  work.wide_passes += passes;
  work.setup_multiply_adds += multiply_adds;
  work.wide_multiply_adds += multiply_adds;
}

}  // namespace halp::automatic
