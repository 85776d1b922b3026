#include "clamping.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/names.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp {
namespace {

bool is_scaled(const Precision& precision) {
  return precision.scaling != Scaling::none || precision.format.blocks;
}

/// Whether a value that is too large can be stored as a finite one.
bool can_clamp(const Format& format, Rounding mode) {
  const bool overflows = mode == Rounding::near || mode == Rounding::away || is_stochastic(mode);
  return format.clamps() || !overflows;
}

/// Block formats, and P3109's without infinities, have Format::saturate whether it is asked or not.
bool asks_to_saturate(const Format& format) {
  const bool by_nature =
      format.blocks || (format.specials == Specials::fnuz &&
                        format == formats::p3109(format.bits(), format.mantissa_bits + 1, false));
  return format.saturate && !by_nature;
}

bool asks_to_saturate(const SolverOptions& options, std::string_view layer, Role role) {
  const PrecisionPolicy& asked =
      options.asked_precision ? *options.asked_precision : options.precision;
  return !options.check_clamping || asks_to_saturate(asked.at(layer, role).format);
}

bool clamps_unasked(const SolverOptions& options, std::string_view layer, Role role) {
  const Precision used = options.precision.at(layer, role);
  return can_clamp(used.format, used.rounding) && !asks_to_saturate(options, layer, role);
}

bool tensors_clamp_unasked(const Objective& objective) {
  const auto in_layer = [&](const LayerPrecision& row) {
    return clamps_unasked(objective.options(), row.layers, row.role);
  };
  const auto elsewhere = [&](Role role) { return clamps_unasked(objective.options(), "", role); };
  return std::ranges::any_of(all_roles, elsewhere) ||
         std::ranges::any_of(objective.policy().layers, in_layer);
}

/// The format of partial sums that clamps first unasked, if one does. Scaled factors raise its
/// range until it cannot: see plan_product.
std::optional<Format> clamping_accumulator(const SolverOptions& options) {
  if (!options.check_clamping || options.precision.scaling != Scaling::none) return std::nullopt;
  const Accumulation sums = options.precision.accumulation;
  std::optional<Format> first;
  for (const Format& format : {sums.format, sums.outer.value_or(sums.format)}) {
    if (!can_clamp(format, sums.rounding) || asks_to_saturate(format)) continue;
    if (!first || format.max() < first->max()) first = format;
  }
  return first;
}

/// Counts the elements with unit·|x| ≥ limit. It goes straight to the back end, so that the engine
/// neither checks nor watches it.
Tensor count_from(Engine& engine, const Tensor& tensor, double limit, double unit = 1) {
  static const Program program = Program::trace(
      [](auto x, auto factor, auto least) { return total(factor * abs(x) >= least); });
  const std::array<Operand, 3> inputs{tensor, unit, limit};
  Tensor count = engine.measurement();
  engine.backend().map(
      {program, tensor.shape(), inputs, {&count, 1}, {formats::fp64}, {.may_overflow = true}});
  return count;
}

/// Whether x overflows in its own mode, or would to nearest if the format had an infinity.
bool overflows(double x, const Precision& precision) {
  const Format& format = precision.format;
  const double half_spacing = std::ldexp(format.epsilon(), format.max_exponent() - 1);
  const double excess = std::max(x - format.max(), format.lowest() - x);
  if (excess <= 0) return false;
  // A tie goes to the even code.
  const bool odd_end = format.max_code() % 2 == 1 && (x > 0 || !format.is_integer());
  return excess > half_spacing || (excess == half_spacing && odd_end) ||
         (!is_stochastic(precision.rounding) &&
          !std::isfinite(round(x, format, precision.rounding)));
}

}  // namespace

std::optional<std::string> find_input_overflow(const Objective& objective,
                                               std::span<const Batch> batches,
                                               const PrecisionPolicy& policy,
                                               std::string_view use) {
  const Precision precision = policy.at(input_layer, Role::activation);
  if (is_scaled(precision) || asks_to_saturate(objective.options(), input_layer, Role::activation))
    return std::nullopt;
  Engine& engine = objective.engine();
  const double largest = precision.format.max();
  for (const Batch& batch : batches) {
    objective.observers().stop_if_asked();
    for (const Tensor* data : {&batch.inputs, &batch.targets}) {
      if (!*data || data->contents() == Contents::indices ||
          (!is_scaled(data->precision()) && data->precision().format.max() <= largest) ||
          engine.value(count_from(engine, *data, largest)) == 0) {
        continue;
      }
      const auto [least, greatest] = std::ranges::minmax(engine.values(*data));
      for (const double x : {greatest, least}) {
        if (!overflows(x, precision)) continue;
        return fmt::format("input data ({}, largest value {:g}), as a {} {} is {:g}",
                           format_name(precision.format), largest, use,
                           data == &batch.inputs ? "feature" : "target", x);
      }
    }
  }
  return std::nullopt;
}

BlowUpDetector::BlowUpDetector(const Objective& objective)
    : objective_(objective),
      accumulator_(clamping_accumulator(objective.options())),
      active_(accumulator_ || tensors_clamp_unasked(objective)),
      counts_(objective.engine().backend()) {}

bool BlowUpDetector::wants(std::size_t step, double loss_sum, std::size_t losses) {
  if (!active_ || clamped_) return false;
  // An epoch of one step, or of a few on a device that runs ahead, reports no loss before it ends.
  if (losses == 0) return (step + 1) % objective_.schedule().batches() == 0;
  return has_grown(loss_sum / static_cast<double>(losses));
}

void BlowUpDetector::start(StoreWatcher* next) {
  next_ = next;
  objective_.engine().watch_stores(this);
}

void BlowUpDetector::stop() {
  objective_.engine().watch_stores(next_);
  for (std::size_t i = 0; i < names_.size() && !clamped_; ++i) {
    if (counts_.read({i, 1}) > 0) clamped_ = names_[i];
  }
  counts_.clear();
  names_.clear();
}

std::optional<std::string> BlowUpDetector::end_epoch(double loss, const Solver& solver) {
  if (!active_) return std::nullopt;
  if (!clamped_ || !has_grown(loss)) {
    clamped_.reset();
    const Tensors w = solver.weights();
    if (mostly_clamped(w)) return "most of its weights were clamped instead of overflowing";
    // One point is noisier than an epoch's mean, so its loss must be eight times as high again.
    const auto has_leapt = [&](std::span<const Batch> batches) {
      loss = loss_at(w, solver.evaluation_policy(), batches);
      objective_.engine().backend().take_overflow();  // This pass is no part of the run.
      return has_grown(loss / 8);
    };
    const std::span<const Batch> batches = objective_.sum().batches();
    if (!has_leapt(batches.first(1)) || !has_leapt(batches)) return std::nullopt;
    start(nullptr);
    loss_at(w, solver.evaluation_policy(), batches.first(1));
    stop();
    objective_.engine().backend().take_overflow();
    if (!clamped_) return std::nullopt;
  }
  return fmt::format(
      "its loss grew from {:.3g} to {:.3g}, and {} was clamped instead of overflowing", *baseline_,
      loss, *std::exchange(clamped_, {}));
}

// In a format of a few values, such as e2m1fn, healthy weights may well have the largest.
bool BlowUpDetector::mostly_clamped(const Tensors& w) const {
  Engine& engine = objective_.engine();
  double clamped = 0;
  double all = 0;
  for (std::size_t i = 0; i < objective_.tensors().trained(); ++i) {
    const Format& format = w[i].precision().format;
    all += static_cast<double>(w[i].size());
    if (is_scaled(w[i].precision()) || format.max() < 100 * format.min_positive() ||
        !clamps_unasked(objective_.options(), objective_.tensors().describe(i).name,
                        Role::weight)) {
      continue;
    }
    clamped += engine.value(count_from(engine, w[i], format.max()));
  }
  return 2 * clamped > all;
}

void BlowUpDetector::before(const MapCall& call) {
  if (next_ != nullptr) next_->before(call);
  for (std::size_t i = 0; accumulator_ && i < call.inputs.size(); ++i) {
    const Tensor* sums = call.program.reads(i) ? call.inputs[i].tensor : nullptr;
    if (sums == nullptr || sums->contents() != Contents::accumulator) continue;
    counts_.post(count_from(objective_.engine(), *sums, accumulator_->max()));
    names_.push_back(fmt::format("a sum for {} {} (in {}, largest value {:g})", call.site.owner,
                                 call.site.what, format_name(*accumulator_), accumulator_->max()));
  }
}

void BlowUpDetector::after(const MapCall& call) {
  if (next_ != nullptr) next_->after(call);
  for (const Tensor& stored : call.outputs) {
    const Precision precision = stored.precision();
    const auto holds = [&](Role role) {
      return objective_.policy().at(call.site.owner, role) == precision &&
             clamps_unasked(objective_.options(), call.site.owner, role);
    };
    if (stored.contents() == Contents::measurement || std::ranges::none_of(all_roles, holds))
      continue;
    // MX's floor scale keeps weights that are updated in place from growing. Otherwise a scale
    // bounds a tensor only at its own limit, which is at least 2^126: see scale_within.
    const PrecisionPolicy& policy = objective_.policy();
    const bool clips = precision.format.blocks.scale == BlockScale::floor &&
                       !policy.master_weights && call.site.owner != input_layer &&
                       precision == policy.at(call.site.owner, Role::weight);
    const double top = is_scaled(precision) ? scaled_top(precision.format) : precision.format.max();
    counts_.post(count_from(objective_.engine(), stored, clips ? 0 : top,
                            is_scaled(precision) ? 0x1p-126 : 1));
    names_.push_back(clips ? fmt::format("{} {} ({}, whose scale clips)", call.site.owner,
                                         call.site.what, format_name(precision.format))
                           : store_name(call.site, stored));
  }
}

// The baseline is the greater of the first batch's loss and the mean, so most runs need one batch.
bool BlowUpDetector::has_grown(double loss) {
  const std::span<const Batch> batches = objective_.sum().batches();
  const auto doubled = [&] { return loss - *baseline_ > std::abs(*baseline_); };
  if (!baseline_) baseline_ = untrained_loss(batches.first(1));
  if (doubled() && !std::exchange(baseline_is_final_, true)) {
    baseline_ = std::max(*baseline_, untrained_loss(batches));
  }
  return doubled();
}

double BlowUpDetector::untrained_loss(std::span<const Batch> batches) const {
  return loss_at(objective_.tensors().initial_weights(StorageRule(formats::fp64)),
                 PrecisionPolicy::uniform({formats::fp64}), batches);
}

// As an epoch's loss, but at one point.
double BlowUpDetector::loss_at(const Tensors& w, const PrecisionPolicy& policy,
                               std::span<const Batch> batches) const {
  Engine& engine = objective_.engine();
  Pass pass(engine);
  double sum = 0;
  for (const Batch& batch : batches) {
    if (batches.size() > 1) objective_.observers().stop_if_asked();
    pass.begin(Pass::Kind::plain, policy, objective_.state(Purpose::gradient, w), RandomStream());
    PendingScalars pending(engine.backend());
    sum += objective_.sum().evaluate(pass, batch, pending, {.gradients = false}).read(pending).loss;
  }
  double squares = 0;
  for (std::size_t i = 0; i < objective_.tensors().trained(); ++i)
    squares += engine.squared_norm(w[i]);
  return sum / static_cast<double>(batches.size()) + objective_.options().penalty() / 2 * squares;
}

}  // namespace halp
