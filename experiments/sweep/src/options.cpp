#include "options.hpp"

#include <algorithm>

#include "halp/emu/error.hpp"
#include "support/text.hpp"
#include "sweep/plan.hpp"

namespace halp::sweep {

using Type = Option::Type;

std::span<const Option> width_options() {
  const auto check = [](RunSpec&, const std::string& text) { parse_count(text, 0); };
  static const std::array options{
      Option{.type = Type::integer, .set = check, .name = "exponent_bits"},
      Option{.type = Type::integer, .set = check, .name = "mantissa_bits"}};
  return options;
}

std::string key_of(std::string_view name) {
  std::string key(name);
  std::ranges::replace(key, '_', '-');
  return key;
}

void require_sweepable(const Option& option) {
  if (option.sweepable) return;
  throw InputError(
      option.flag() +
      " is not for a sweep, which gives each run its own trace, checkpoint and results");
}

bool takes_list(const Option& option) {
  return option.type == Type::integers || option.type == Type::names ||
         option.type == Type::overrides;
}

bool is_path(const Option& option, std::string_view value, const std::filesystem::path& folder) {
  if (option.type == Type::model) return is_onnx_file(value);
  if (option.type != Type::dataset) return option.type == Type::path;
  return is_data_file(value, folder) || is_data_file(value);
}

bool is_own_name(const Option& option, std::string_view value) {
  // R saves a column "Price (USD)" as Price..USD.
  const bool names = option.type == Type::name || option.type == Type::names;
  return is_path(option, value) ||
         (names && value.find_first_not_of("0123456789.,-") != std::string_view::npos);
}

}  // namespace halp::sweep
