#include "sweep/range_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "halp/emu/error.hpp"

namespace halp::sweep {
namespace {

constexpr std::string_view decimal_digits = "0123456789";

bool read_bound(std::string_view text, std::int64_t& bound) {
  constexpr std::int64_t limit = 1'000'000'000'000'000'000;  // So a difference cannot overflow.
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bound);
  return error == std::errc{} && end == text.data() + text.size() && bound >= -limit &&
         bound <= limit;
}

}  // namespace

RangeText::RangeText(std::string_view text) {
  std::size_t done = 0;
  for (std::size_t dots = 0; (dots = text.find("..", done)) != std::string_view::npos;) {
    std::size_t begin = text.substr(0, dots).find_last_not_of(decimal_digits) + 1;
    if (begin > 0 && text[begin - 1] == '-' && (begin == 1 || text[begin - 2] == '=')) --begin;
    const std::size_t second = dots + 2;
    const std::size_t sign = text.substr(second).starts_with('-') ? 1 : 0;
    const std::size_t end =
        std::min(text.find_first_not_of(decimal_digits, second + sign), text.size());
    std::int64_t first = 0;
    std::int64_t last = 0;
    if (text.substr(0, begin).ends_with('.') || text.substr(end).starts_with('.') ||
        !read_bound(text.substr(begin, dots - begin), first) ||
        !read_bound(text.substr(second, end - second), last)) {
      throw InputError(fmt::format(
          R"('{}' is not a range of whole numbers, as in "2..8" or "e2..8m1..10". List other values)",
          text));
    }
    if (last < first) {
      throw InputError(fmt::format("the range {0}..{1} in '{2}' is empty: did you mean {1}..{0}?",
                                   first, last, text));
    }
    ranges_.push_back({std::string(text.substr(done, begin - done)), first,
                       static_cast<std::uint64_t>(last - first) + 1});
    done = end;
  }
  after_ = text.substr(done);
}

RangeText RangeText::literal(std::string_view text) {
  RangeText result("");
  result.after_ = text;
  return result;
}

double RangeText::size() const {
  double size = 1;
  for (const Range& range : ranges_) size *= static_cast<double>(range.count);
  return size;
}

std::string RangeText::at(std::uint64_t index) const {
  std::string text = after_;
  for (auto range = ranges_.rbegin(); range != ranges_.rend(); ++range) {
    const std::int64_t value = range->first + static_cast<std::int64_t>(index % range->count);
    text.insert(0, range->before + std::to_string(value));
    index /= range->count;
  }
  return text;
}

}  // namespace halp::sweep
