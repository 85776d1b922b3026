// Setters that parse a flag's value into a field.
#pragma once

#include "command_line.hpp"
#include "halp/emu/choice.hpp"

namespace halp::cli {

template <class Field, class Parse>
CommandLine::Setter into(Field& field, Parse parse) {
  return [&field, parse](const std::string& text) { field = parse(text); };
}

template <class Field>
CommandLine::Setter text_into(Field& field) {
  return [&field](const std::string& text) { field = text; };
}

template <class Field>
CommandLine::Setter count_into(Field& field) {
  return [&field](const std::string& text) { field = parse_count(text); };
}

template <class Field, class Enum, std::size_t N>
CommandLine::Setter choice_into(Field& field, const Choices<Enum, N>& choices) {
  return [&field, &choices](const std::string& text) { field = choices.parse(text); };
}

}  // namespace halp::cli
