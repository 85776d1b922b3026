// The kinds of value that options take: how each is read into a field of a RunSpec, and recorded.
#pragma once

#include "run/options.hpp"
#include "support/text.hpp"

namespace halp::option_values {

/// Finds one field in a RunSpec.
template <class T>
using Field = T& (*)(RunSpec&);
using Type = Option::Type;

template <class T>
OptionValue value_of(const T& x) {
  if constexpr (requires { x.has_value(); }) {
    return x ? value_of(*x) : OptionValue();
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    return x.filename().string();  // A trace is made to be shared.
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return static_cast<std::uint64_t>(x);
  } else if constexpr (std::is_constructible_v<OptionValue, T>) {
    return x;
  } else {
    throw std::logic_error("an option of this type needs as() or unrecorded() in the table");
  }
}

/// An option whose text `parse` reads into the field, and whose field `show` turns into a value.
template <class T, class Parse, class Show = OptionValue (*)(const T&)>
Option parsed(Field<T> field, Parse parse, Type type, const char* placeholder,
              Show show = value_of<T>) {
  Option option{type, placeholder,
                [=](RunSpec& spec, const std::string& text) { field(spec) = parse(text); },
                [=](const RunSpec& spec) { return show(field(const_cast<RunSpec&>(spec))); }};
  option.fallback = option.record(RunSpec());
  return option;
}

template <class T>
Option flag(Field<T> field, bool value = true) {
  return parsed(
      field, [value](const std::string&) { return value; }, Type::flag, "");
}

/// A field that is 0 though it must be positive has not been set.
template <class T>
Option count(Field<T> field, std::uint32_t least = 1) {
  const auto parse = [least](const std::string& text) { return parse_count(text, least); };
  return parsed(field, parse, Type::integer, "N", [least](const T& value) {
    return least > 0 && value == T() ? OptionValue() : value_of(value);
  });
}

template <class T>
Option number(Field<T> field, double (*parse)(const std::string&)) {
  return parsed(field, parse, Type::number, "X");
}

template <class T>
Option text(Field<T> field, const char* placeholder, Type type = Type::text) {
  return parsed(field, std::identity(), type, placeholder);
}

/// `parse` may take more spellings than the names.
template <class T, class Enum, std::size_t N>
Option choice(Field<T> field, const Choices<Enum, N>& names, const char* placeholder,
              Enum (*parse)(const std::string&) = nullptr, Type type = Type::text) {
  const auto read = [&names, parse](const std::string& text) {
    return parse != nullptr ? parse(text) : names.parse(text);
  };
  return parsed(field, read, type, placeholder, [&names](std::optional<Enum> value) {
    return value ? OptionValue(std::string(names.name(*value))) : OptionValue();
  });
}

/// The same option, which may also be "auto". `chosen` then says so.
Option or_auto(Option option, Field<bool> chosen);

/// Such as "256,128".
std::vector<std::size_t> parse_counts(const std::string& text);
/// Such as "512M" or "1.5GiB", in powers of 1024.
std::size_t parse_bytes(const std::string& text);
int parse_integer(const std::string& text);
/// A name, or the character itself.
Delimiter parse_delimiter(const std::string& text);
DecimalMark parse_decimal_mark(const std::string& text);
/// A mode, or "void".
void set_rounding(RunSpec& spec, const std::string& text);
/// A number, or "dynamic".
void set_loss_scale(RunSpec& spec, const std::string& text);

/// The name under which a trace records the format of a role, or with none that of the run.
std::string recorded_format(const RunSpec& run, std::optional<Role> role);
/// Whether it says `saturate`, rather than `:sat` in its formats' names.
bool records_saturate(const RunSpec& run);

}  // namespace halp::option_values
