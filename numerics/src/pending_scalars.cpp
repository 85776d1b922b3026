#include "halp/numerics/pending_scalars.hpp"

#include <fmt/format.h>

#include <numeric>

#include "halp/emu/float_environment.hpp"

namespace halp {

PendingScalars::Entry PendingScalars::post(const Tensor& number) {
  if (!number || number.size() != 1) {
    throw InputError(fmt::format("a tensor of shape {} is not one number", number.shape().text()));
  }
  unread_.push_back(number);
  numbers_.emplace_back();
  return since(size() - 1);
}

void PendingScalars::fetch() {
  if (unread_.empty()) return;
  backend_.download_numbers(unread_, std::span(numbers_).last(unread_.size()));
  unread_.clear();
}

double PendingScalars::read(Entry entry) {
  if (entry.first + entry.count > size()) throw std::logic_error("an entry outlived its list");
  if (entry.first + entry.count > size() - unread_.size()) fetch();
  const auto terms = std::span(numbers_).subspan(entry.first, entry.count);
  return in_default_environment([&] { return std::accumulate(terms.begin(), terms.end(), 0.0); });
}

void PendingScalars::clear() {
  unread_.clear();
  numbers_.clear();
}

}  // namespace halp
