// A text, as the task of predicting each character from those before it.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "files.hpp"
#include "halp/emu/error.hpp"
#include "loaders.hpp"
#include "readers/characters.hpp"
#include "readers/text_reader.hpp"
#include "support/checksum.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t code_points = 0x110000;

/// Replaces each character by its id, and returns the character of each id: those of
/// DataOptions::alphabet, or else the text's own in the order of their code points.
std::vector<std::string> number_characters(std::u32string& text, const fs::path& path,
                                           const DataOptions& options) {
  std::vector<std::string> alphabet = options.alphabet;
  std::map<std::string, char32_t> given;
  for (char32_t id = 0; id < alphabet.size(); ++id) given.emplace(alphabet[id], id);
  std::vector<char32_t> ids(code_points);  // At first, whether each occurs.
  for (const char32_t character : text) ids[character] = 1;
  for (char32_t character = 0; character < code_points; ++character) {
    if (ids[character] == 0) continue;
    const std::string name = to_utf8(character);
    if (given.empty()) {
      ids[character] = static_cast<char32_t>(alphabet.size());
      alphabet.push_back(name);
    } else if (given.contains(name)) {
      ids[character] = given[name];
    } else {
      refuse_file(path,
                  fmt::format("has the character {} (U+{:04X}), which the weights do not know",
                              quote(name), static_cast<std::uint32_t>(character)));
    }
  }
  if (alphabet.size() < 2 || alphabet.size() > most_classes) {
    refuse_file(path, fmt::format("must have from 2 to {} distinct characters, but has {}",
                                  most_classes, alphabet.size()));
  }
  for (char32_t& character : text) character = ids[character];
  return alphabet;
}

/// Passages follow each other without overlap. The last target of one is the start of the next.
std::vector<Batch> make_batches(Engine& engine, const DataOptions& options, std::u32string_view ids,
                                std::span<const std::size_t> order) {
  const std::size_t context = options.context;
  std::vector<Batch> batches;
  while (!order.empty()) {
    options.poll();
    const std::size_t count = std::min(options.batch_size, order.size());
    const auto upload = [&](const Shape& shape, std::size_t shift) {
      std::vector<double> values;
      for (const std::size_t passage : order.first(count)) {
        const std::u32string_view part = ids.substr(passage * context + shift, context);
        values.insert(values.end(), part.begin(), part.end());
      }
      Tensor tensor = engine.empty(shape, {}, Contents::indices);
      engine.backend().upload(values, 0, tensor);
      return tensor;
    };
    batches.push_back({upload({count, context}, 0), upload({count * context, 1}, 1),
                       static_cast<double>(count * context)});
    order = order.subspan(count);
  }
  return batches;
}

Dataset load_text(Engine& engine, const DataOptions& options, const fs::path& path) {
  const DataFileOptions& file = options.file;
  std::u32string text = read_characters(path, file.encoding, options.poll);
  std::size_t split = text.size();
  if (file.test_data.empty()) {
    const double held = file.test_fraction.value_or(0.1) * static_cast<double>(split);
    split -= static_cast<std::size_t>(std::llround(held));
  } else {
    text += read_characters(file.test_data, file.encoding, options.poll);
  }
  const std::size_t tested = text.size() - split;
  if (split <= options.context || (tested <= options.context && file.test_fraction != 0.0)) {
    refuse_file(path, fmt::format("is too short: there are {} characters for training and {} for "
                                  "testing, but each needs more than --context, which is {}",
                                  split, tested, options.context));
  }
  require_free_memory(path, 2 * text.size() * sizeof(float));

  Dataset data{.example = {options.context}};
  data.checksum = crc_after(crc_after(0, text), std::span(&split, 1));
  data.class_names = number_characters(text, path, options);
  data.checksum = crc_after(data.checksum, text);
  data.outputs = data.vocabulary = data.class_names.size();
  if (options.classes.value_or(data.outputs) != data.outputs) {
    throw InputError(fmt::format("--n-classes is {}, but the text has {} characters: leave it out",
                                 *options.classes, data.outputs));
  }

  const auto passages = [&](std::size_t characters, bool training) {
    return choose_examples(characters > 0 ? (characters - 1) / options.context : 0, options,
                           training);
  };
  const std::vector<std::size_t> train = passages(split, true);
  const std::vector<std::size_t> test = passages(tested, false);
  data.train = make_batches(engine, options, text, train);
  data.test = make_batches(engine, options, std::u32string_view(text).substr(split), test);
  data.train_size = train.size();
  data.test_size = test.size();
  data.source = fmt::format("a text of {} characters", text.size());
  return data;
}

}  // namespace

Dataset load_tiny_shakespeare(Engine& engine, const DataOptions& options) {
  const fs::path folder = options.directory / "tiny-shakespeare";
  Dataset data = load_text(engine, options, require_data_file(folder, "input.txt", options));
  data.folder = folder;
  return data;
}

Dataset load_text_file(Engine& engine, const DataOptions& options) {
  Dataset data = load_text(engine, options, options.name);
  data.notes = {
      fmt::format("an alphabet of {}, in passages of {}", data.vocabulary, options.context)};
  return data;
}

}  // namespace halp
