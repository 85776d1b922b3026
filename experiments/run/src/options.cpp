#include "run/options.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "support/shell.hpp"

namespace halp {
namespace {

std::string name_in(std::string_view key) {
  std::string name(key.substr(std::min(key.find_first_not_of('-'), key.size())));
  std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace

std::string Option::flag() const {
  std::string text(name.size() == 1 ? 1 : 2, '-');
  std::ranges::replace(text += name, '_', '-');
  return text;
}

Setting Option::with(std::string text) const {
  if (type == Type::flag) throw InputError(flag() + " takes no value");
  if (text.empty()) throw InputError(flag() + " needs a value");
  return {this, std::move(text)};
}

std::optional<Setting> Option::with_truth(bool truth) const {
  // Left out, these two kinds would be guessed, which is not what `false` says.
  if (type == Type::answer) return with(truth ? "yes" : "no");
  if (!truth && !opposite.empty()) return make_setting(opposite);
  if (!truth) return std::nullopt;
  return type == Type::flag ? Setting{this} : with("");
}

const Option* find_option(std::string_view key) {
  const std::string name = name_in(key);
  for (const Option& option : run_options()) {
    if (option.name == name || (option.alias == name && !name.empty())) return &option;
  }
  return nullptr;
}

std::string_view nearest_option(std::string_view key, std::span<const Option> others) {
  std::vector<std::string_view> names;
  for (const auto options : {run_options(), others}) {
    for (const Option& option : options) names.emplace_back(option.name);
  }
  return nearest_name(name_in(usual_meaning(Option{.name = name_in(key)}.flag())), names);
}

std::string_view usual_meaning(std::string_view flag) {
  if (flag == "--lr" || flag == "--learning-rate") return "--alpha";
  return flag == "--weight-decay" ? "--reg" : flag;
}

Setting make_setting(std::string_view name, std::string value) {
  const Option* option = find_option(name);
  if (option == nullptr) throw InputError(fmt::format("unknown option '{}'", name));
  return value.empty() && option->type == Option::Type::flag ? Setting{option}
                                                             : option->with(std::move(value));
}

Setting parse_setting(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  return make_setting(name, std::string(word.substr(std::min(name.size() + 1, word.size()))));
}

std::string flags_text(std::span<const Setting> settings) {
  std::vector<std::string> words(settings.size());
  std::ranges::transform(settings, words.begin(), &Setting::flag);
  return shell_words(words);
}

RunSpec make_spec(std::span<const Setting> settings) {
  RunSpec spec;
  bool cuda = false;
  std::optional<Device> named;
  for (const auto& [option, value] : settings) {
    try {
      option->set(spec, value);
    } catch (const InputError& error) {
      const std::string alias = option->alias.empty() ? "" : fmt::format("-{}/", option->alias);
      throw InputError(fmt::format("{}{}: {}", alias, option->flag(), error.what()));
    }
    spec.named.insert(option->name);
    cuda |= option->name == "cuda";
    if (option->name == "device") named = spec.device;
  }
  if (cuda && named == Device::cpu) throw InputError("--cuda contradicts --device cpu");
  return spec;
}

}  // namespace halp
