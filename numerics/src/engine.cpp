#include "halp/numerics/engine.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "halp/emu/array.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/names.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp {
namespace {

const Program& copy_program() {
  return Program::once([](const Expr& x) { return x; });
}

/// Rounds up by at most an eighth, so that nearly equal sizes share their memory.
std::size_t capacity_for(std::size_t size) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(size) / 8, 16);
  return (size + step - 1) / step * step;
}

void require_fitting_output(const Tensor& output, Reduction reduction, const Shape& shape) {
  std::size_t size = reduction == Reduction::none ? shape.size() : 1;
  if (reduction == Reduction::columns) size = shape.columns();
  if (!output || output.size() != size) {
    throw InputError(fmt::format("a result of {} elements over {} cannot be stored in {}", size,
                                 shape.text(), output ? output.shape().text() : "no tensor"));
  }
  // A product's sums carry their factors' scales, though their own precision has none.
  const bool scaled =
      output.precision().scaling != Scaling::none || output.contents() == Contents::accumulator;
  if (scaled && output.size() != output.storage().size) {
    throw InputError("a slice of a scaled tensor cannot be stored to: it shares the whole's scale");
  }
  if (output.precision().format.blocks && output.size() != output.storage().size) {
    throw InputError("a slice of a tensor in a block format cannot be stored to");
  }
  if (output.storage().compact && output.size() != output.storage().size) {
    throw InputError("a slice of a tensor that is held in bytes cannot be stored to: use a copy");
  }
}

bool overlap(const Tensor& a, const Tensor& b) {
  return &a.storage() == &b.storage() && a.offset() < b.offset() + b.size() &&
         b.offset() < a.offset() + a.size();
}

/// A back end stores some elements before it has read others, so any overlap but element for
/// element would make the results depend on the tiling and the threads.
void require_apart(const Program& program, std::span<const Operand> inputs,
                   std::span<const Tensor> outputs) {
  for (std::size_t j = 0; j < outputs.size(); ++j) {
    const Tensor& output = outputs[j];
    for (std::size_t other = 0; other < j; ++other) {
      if (overlap(outputs[other], output)) {
        throw InputError(fmt::format("results {} and {} of a function overlap", other, j));
      }
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Tensor* input = inputs[i].tensor;
      if (input == nullptr || !program.reads(i) || !overlap(*input, output)) continue;
      if (input->offset() != output.offset() || input->size() != output.size()) {
        throw InputError(
            fmt::format("result {} overlaps input {}, but is not the same elements", j, i));
      }
    }
  }
}

/// Also refuses a shape whose size, or its bytes, would wrap round.
void require_elements(const Shape& shape) {
  double size = 1;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) size *= static_cast<double>(shape[axis]);
  if (size == 0 || size > 0x1p56) {
    throw InputError(
        fmt::format("shape {} has {} elements", shape.text(), size == 0 ? "no" : "too many"));
  }
}

/// Whether Engine::Check lets an element-wise function use a tensor outside the working formats.
bool may_be_wide(const Tensor& tensor, const PrecisionPolicy* policy) {
  return tensor.contents() == Contents::accumulator ||
         (tensor.contents() == Contents::master && policy != nullptr &&
          policy->is_master(tensor.precision()));
}

[[noreturn]] void fail_check(const Site& site, const std::string& breach) {
  throw std::logic_error(
      fmt::format("representability check failed at {} {}: {}", site.owner, site.what, breach));
}

/// One layer's override gives the others no leave to store in its format.
void check_layer(const Tensor& stored, const Site& site, const PrecisionPolicy& policy) {
  if (policy.layers.empty() || stored.contents() != Contents::values) return;
  for (const Role role : all_roles) {
    const Format due = policy.at(site.owner, role).format;
    if (site.what == role_names.name(role) && stored.precision().format != due) {
      fail_check(site, fmt::format("a tensor is in {}, but that layer's format is {}",
                                   format_name(stored.precision().format), format_name(due)));
    }
  }
}

std::optional<std::string> element_breach(std::span<const double> elements, const Format& format) {
  std::vector<double> rounded(elements.size());
  round(elements, rounded, format, Rounding::zero);
  for (std::size_t i = 0; i < elements.size(); ++i) {
    if (elements[i] != rounded[i] && !std::isnan(elements[i])) {
      return fmt::format("element {} is {}, not a value of {}", i, elements[i],
                         format_name(format));
    }
  }
  return std::nullopt;
}

}  // namespace

Engine::Engine(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)), pool_(std::make_shared<StoragePool>()) {}

std::size_t Engine::bytes_in_use() const { return pool_->bytes_in_use; }

Tensor Engine::make(const Shape& shape, const Precision& precision, Contents contents,
                    bool compact) {
  require_elements(shape);
  require_valid(precision.format);
  const bool wide = precision.wide();
  const std::size_t capacity = capacity_for(shape.size());
  const std::size_t bytes = capacity * (compact ? 1 : backend_->element_bytes(precision));
  auto& idle = pool_->idle[2 * bytes + (wide ? 1 : 0)];
  if (idle.empty()) {
    idle.push_back(backend_->allocate(bytes / (wide ? sizeof(double) : sizeof(float)), wide));
  }
  Storage* storage = idle.back().release();
  idle.pop_back();
  storage->precision = precision;
  storage->contents = contents;
  storage->size = shape.size();
  storage->compact = compact;
  if (precision.format.blocks) storage->blocks = along_rows(shape);
  pool_->bytes_in_use += bytes;
  storage->handles_ = 1;
  storage->bytes_ = bytes;
  storage->pool_ = pool_;
  storage->home_ = &idle;

  Tensor tensor;
  tensor.storage_ = storage;
  tensor.shape_ = shape;
  return tensor;
}

Tensor Engine::empty(const Shape& shape, const Precision& precision, Contents contents) {
  return make(shape, precision, contents, false);
}

Tensor Engine::compact(const Shape& shape, const Precision& precision) {
  require_valid(precision.format);
  return make(shape, precision, Contents::values, backend_->has_bytes_for(precision.format));
}

Tensor Engine::compact_indices(const Tensor& indices) {
  if (!backend_->has_bytes_for(formats::integer(8))) return indices;
  return copy(indices, make(indices.shape(), {}, Contents::indices, true), {});
}

Tensor Engine::pixels(const Shape& shape) {
  return make(shape, {}, Contents::data, backend_->has_bytes_for(formats::integer(8)));
}

Tensor Engine::zeros(const Shape& shape, const Precision& precision) {
  Tensor result = empty(shape, precision);
  const Operand zero;
  map(copy_program(), shape, {&zero, 1}, {&result, 1}, precision, {});
  return result;
}

Tensor Engine::from_values(std::span<const double> values, const Shape& shape,
                           const Precision& precision, Contents contents, const Site& site) {
  const DefaultFloatEnvironment environment;
  if (values.size() != shape.size()) {
    throw InputError(fmt::format("{} numbers do not fill shape {}", values.size(), shape.text()));
  }
  const Tensor exact = empty(shape, {formats::fp64}, Contents::data);
  backend_->upload(values, 0, exact);
  return copy(exact, empty(shape, precision, contents), site);
}

Tensor Engine::from_values(std::span<const double> values, const Shape& shape,
                           const Precision& precision, Contents contents) {
  const RandomStream random = given_or_fresh({}, is_stochastic(precision.rounding));
  return from_values(values, shape, precision, contents, {{}, {}, random});
}

std::vector<double> Engine::values(const Tensor& tensor) {
  const DefaultFloatEnvironment environment;
  std::vector<double> result(tensor.size());
  const int scale = backend_->download(tensor, result);
  for (double& x : result) x = std::ldexp(x, scale);
  return result;
}

double Engine::value(const Tensor& tensor) {
  const DefaultFloatEnvironment environment;
  if (tensor.size() != 1) {
    throw InputError(fmt::format("a tensor of shape {} is not one number", tensor.shape().text()));
  }
  double element = 0;
  const int scale = backend_->download(tensor, {&element, 1});
  return in_default_environment([](double x, int n) { return std::ldexp(x, n); }, element, scale);
}

void Engine::map(const Program& program, const Shape& shape, std::span<const Operand> inputs,
                 std::span<const Tensor> outputs, const Precision& narrowing, const Site& site) {
  const DefaultFloatEnvironment environment;
  if (inputs.size() != program.input_count() || outputs.size() != program.results().size()) {
    throw InputError(fmt::format("a function of {} inputs and {} results was given {} and {}",
                                 program.input_count(), program.results().size(), inputs.size(),
                                 outputs.size()));
  }
  require_elements(shape);
  bool only_measures = true;
  for (std::size_t j = 0; j < outputs.size(); ++j) {
    require_fitting_output(outputs[j], program.results()[j].reduction, shape);
    only_measures = only_measures && outputs[j].contents() == Contents::measurement;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor* input = inputs[i].tensor;
    if (!program.reads(i) || input == nullptr) continue;
    if (!*input || !spread_of(inputs[i], shape)) {
      throw InputError(fmt::format("input {} of an element-wise function over {} is {}", i,
                                   shape.text(), *input ? input->shape().text() : "no tensor"));
    }
    const bool rounds_data = input->contents() == Contents::data && &program == &copy_program();
    if (!only_measures && !rounds_data && !may_be_wide(*input, checked_policy_))
      check(*input, site);
  }
  if (outputs.empty()) return;
  require_apart(program, inputs, outputs);
  const MapCall call{program, shape, inputs, outputs, narrowing, site};
  if (watcher_ != nullptr) watcher_->before(call);
  const auto in_blocks = [](const Tensor& x) { return bool(x.precision().format.blocks); };
  std::ranges::any_of(outputs, in_blocks) ? map_to_blocks(call) : backend_->map(call);
  if (watcher_ != nullptr) watcher_->after(call);
  for (const Tensor& output : outputs) {
    if (output.contents() == Contents::measurement || may_be_wide(output, checked_policy_))
      continue;
    check(output, site);
    if (checked_policy_ != nullptr) check_layer(output, site, *checked_policy_);
  }
}

void Engine::map(const Program& program, std::initializer_list<Operand> inputs,
                 std::initializer_list<Tensor> outputs, const Site& site) {
  if (inputs.size() == 0 || inputs.begin()->tensor == nullptr || outputs.size() == 0 ||
      !*outputs.begin()) {
    throw InputError("an element-wise function needs a tensor as its first input and result");
  }
  map(program, inputs.begin()->tensor->shape(), inputs, outputs, outputs.begin()->precision(),
      site);
}

Tensor Engine::copy(const Tensor& from, Tensor to, const Site& site) {
  map(copy_program(), {from}, {to}, site);
  return to;
}

Tensor Engine::convert(const Tensor& tensor, const Precision& precision, const Site& site) {
  return copy(tensor, empty(tensor.shape(), precision), site);
}

Tensor Engine::convert_compact(const Tensor& tensor, const Precision& precision, const Site& site) {
  return copy(tensor, compact(tensor.shape(), precision), site);
}

Tensor Engine::total_squares(const Tensor& tensor) {
  const Program& program = Program::once([](const Expr& x) { return halp::total_squares(x); });
  Tensor result = measurement();
  map(program, {tensor}, {result}, {"a", "norm"});
  return result;
}

void Engine::check(const Tensor& tensor, const Site& site) {
  if (checked_policy_ == nullptr || tensor.contents() == Contents::indices) return;
  const DefaultFloatEnvironment environment;
  // Examples that are used as they were read must happen to be values of the activations' format.
  const Format format = tensor.contents() == Contents::data
                            ? checked_policy_->at(input_layer, Role::activation).format
                            : tensor.precision().format;
  const auto fail = [&](const std::string& breach) { fail_check(site, breach); };
  if (tensor.contents() == Contents::master) fail("a master tensor is used without being rounded");
  if (!checked_policy_->works_in(format)) {
    fail(fmt::format("a tensor is in {}, which is not a working format", format_name(format)));
  }
  std::vector<double> elements(tensor.size());
  if (backend_->download(tensor, elements) != 0 && checked_policy_->scaling == Scaling::none) {
    fail("a tensor has a scale, but scaling is off");
  }
  const auto breach =
      format.blocks ? block_breach(tensor, format) : element_breach(elements, format);
  if (breach) fail(*breach);
  ++checks_passed_;
}

}  // namespace halp
