#include "automatic/passes.hpp"

#include <fmt/format.h>

#include "halp/numerics/permutation.hpp"

namespace halp::automatic {
namespace {

const Program& add_multiple() {
  return Program::once([](auto x, auto factor, auto sum) { return sum + factor * x; });
}

/// sums += factor·gradients
void accumulate(Context& context, Tensors& sums, double factor, std::span<const Tensor> gradients,
                bool wide) {
  const bool first = sums.empty();
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Tensor& x = gradients[i];
    if (!x) {
      throw InputError(fmt::format("the objective added nothing to the gradient of {}",
                                   context.sum().parameters()[i].name));
    }
    if (first) {
      const Format format = wide || x.precision().wide() ? formats::fp64 : formats::fp32;
      sums.push_back(context.engine().empty(x.shape(), {format}, Contents::accumulator));
    }
    context.engine().map(add_multiple(), {x, factor, first ? Operand() : Operand(sums[i])},
                         {sums[i]}, context.objective.tensors().site(i, "sum of gradients"));
  }
}

}  // namespace

Passes::Passes(Context& context, Basis& basis, Tensors buffers)
    : context_(context),
      basis_(basis),
      pass_(context.engine()),
      wide_policy_(context.options().precision.at_center()),
      costs_(count_multiply_adds(context)),
      buffers_(std::move(buffers)),
      records_(costs_.size()) {
  for (const Tensor& buffer : buffers_) {
    still_buffers_.push_back(
        context.engine().zeros(buffer.shape(), context.options().precision[Role::weight]));
  }
}

Tensors Passes::tensors_at(const Vector& w) {
  Tensors all = context_.upload(w, StorageRule(formats::fp64), "centre");
  all.insert(all.end(), buffers_.begin(), buffers_.end());
  return all;
}

// A batch keeps its dropout masks for the whole run, or the objective would not be one function.
PendingScore Passes::run(std::size_t index, const Batch& batch, Pass::Kind kind, PassState state) {
  context_.objective.observers().stop_if_asked();
  const bool plain = kind == Pass::Kind::plain;
  state.masks = context_.objective.schedule().masks(0).fork(index);
  pass_.begin(kind, plain ? wide_policy_ : context_.options().precision, state,
              context_.fresh_bits(), plain ? nullptr : &records_[index]);
  return context_.sum().evaluate(pass_, batch, context_.objective.pending(), {});
}

Point Passes::wide_pass(Vector w, bool records) {
  Objective& objective = context_.objective;
  const Tensors center = tensors_at(w);
  if (records) {
    copies_ =
        objective.tensors().convert(center, Role::weight, "centre's copy", context_.fresh_bits());
    std::ranges::fill(records_, CenterRecord());
    recorded_.clear();
  }
  // Running statistics follow the centres.
  const Purpose purpose = records ? Purpose::step : Purpose::gradient;
  Point point{std::move(w)};
  Tensors sums;
  // The order is always the same, so that the sums' rounding errors are too.
  const auto order = random_permutation(costs_.size(), objective.schedule().random(Use::order, 0));
  for (std::size_t done = 0; done < order.size(); ++done) {
    const std::size_t i = order[done];
    const Batch& batch = context_.sum().batches()[i];
    const bool kept = records && done < most_records_.value_or(1);
    const PendingScore score =
        kept ? run(i, batch, Pass::Kind::center, objective.state(purpose, center, copies_))
             : run(i, batch, Pass::Kind::plain, objective.state(purpose, center));
    accumulate(context_, sums, context_.share(i), pass_.gradients(), true);
    point.loss += context_.share(i) * objective.pending().read(score.loss);
    objective.pending().clear();
    context_.work.wide_multiply_adds += costs_[i].wide;
    if (kept) recorded_.push_back(i);
    if (kept && !most_records_) most_records_ = records_that_fit(records_[i]);
    objective.observers().notify(&Observer::on_full_pass, {done + 1, order.size()});
  }
  context_.work.wide_passes += 1;
  point.gradient = context_.download(sums);
  for (std::size_t i = 0; i < point.w.size(); ++i) {
    const double pull = context_.penalties[i] * point.w[i];
    point.loss += pull * point.w[i] / 2;
    point.gradient[i] += pull;
  }
  point.norm = length(point.gradient);
  return point;
}

std::size_t Passes::records_that_fit(const CenterRecord& record) const {
  if (!context_.options().cache_limit) return costs_.size();
  std::size_t bytes = 1;
  for (const Tensor& x : record) {
    if (x) bytes += x.size() * context_.engine().backend().element_bytes(x.precision());
  }
  return std::max<std::size_t>(context_.options().cache_limit() / bytes, 1);
}

void Passes::round_examples() {
  for (const std::size_t index : recorded_) basis_.batch(index);
}

Tensors Passes::gradient_change(const Tensors& delta, double factor, Batches batches) {
  Tensors deltas = delta;
  deltas.insert(deltas.end(), still_buffers_.begin(), still_buffers_.end());
  const PassState state = context_.objective.state(Purpose::gradient, deltas, copies_);
  double share = 0;
  for (const std::size_t index : batches) share += context_.share(index);
  Tensors sums;
  for (const std::size_t index : batches) {
    run(index, basis_.batch(index), Pass::Kind::delta, state);
    accumulate(context_, sums, factor * context_.share(index) / share, pass_.gradients(), false);
    context_.work.narrow_multiply_adds += costs_[index].delta;
  }
  context_.objective.pending().clear();
  context_.work.narrow_passes += share;
  return sums;
}

}  // namespace halp::automatic
