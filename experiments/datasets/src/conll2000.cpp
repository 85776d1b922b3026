// CoNLL-2000, as a part-of-speech tagging task.
#include <algorithm>
#include <map>

#include "files.hpp"
#include "halp/experiments/conll.hpp"
#include "loaders.hpp"
#include "readers/byte_reader.hpp"

namespace halp {
namespace {

constexpr std::size_t training_sentences = 8928;  // Of 8936: the paper's 558 whole batches of 16.
constexpr double padding_id = 0;
constexpr double padding_target = -1;

using Vocabulary = std::map<std::string_view, std::size_t>;

/// Ids from 1, in the byte order of the stems.
Vocabulary make_vocabulary(const TaggedText& train, const TaggedText& test) {
  Vocabulary ids;
  for (const TaggedText* text : {&train, &test}) {
    for (const Sentence& sentence : text->sentences) {
      for (const Token& token : sentence) ids.try_emplace(token.stem);
    }
  }
  std::size_t next = 1;
  for (auto& [stem, id] : ids) id = next++;
  return ids;
}

Batch make_batch(Engine& engine, const Vocabulary& ids, const TaggedText& text,
                 std::span<const std::size_t> chosen, bool sentences_as_steps) {
  std::size_t longest = 0;
  for (const std::size_t index : chosen) longest = std::max(longest, text.sentences[index].size());
  const Shape shape =
      sentences_as_steps ? Shape{chosen.size(), longest} : Shape{longest, chosen.size()};

  std::vector<double> words(shape.size(), padding_id);
  std::vector<double> tags(shape.size(), padding_target);
  std::size_t tokens = 0;
  for (std::size_t s = 0; s < chosen.size(); ++s) {
    const Sentence& sentence = text.sentences[chosen[s]];
    for (std::size_t w = 0; w < sentence.size(); ++w) {
      const std::size_t place = sentences_as_steps ? s * longest + w : w * chosen.size() + s;
      words[place] = static_cast<double>(ids.at(sentence[w].stem));
      tags[place] = static_cast<double>(sentence[w].tag);
    }
    tokens += sentence.size();
  }
  Batch batch{engine.empty(shape, {}, Contents::indices),
              engine.empty({shape.size(), 1}, {}, Contents::indices), static_cast<double>(tokens)};
  engine.backend().upload(words, 0, batch.inputs);
  engine.backend().upload(tags, 0, batch.targets);
  return batch;
}

}  // namespace

Dataset load_conll2000(Engine& engine, const DataOptions& options) {
  const std::filesystem::path folder = options.directory / "conll2000";
  const std::array paths{require_data_file(folder, "train.txt", options),
                         require_data_file(folder, "test.txt", options)};
  const TaggedText train = read_conll(paths[0], options.poll);
  const TaggedText test = read_conll(paths[1], options.poll);
  const Vocabulary ids = make_vocabulary(train, test);

  const auto make_batches = [&](const TaggedText& text, std::span<const std::size_t> order) {
    std::vector<Batch> batches;
    while (!order.empty()) {
      options.poll();
      const std::size_t count = std::min(options.batch_size, order.size());
      batches.push_back(make_batch(engine, ids, text, order.first(count), options.paper));
      order = order.subspan(count);
    }
    return batches;
  };
  const auto train_order =
      choose_examples(std::min(train.sentences.size(), training_sentences), options, true);
  const auto test_order = choose_examples(test.sentences.size(), options, false);
  return {.train = make_batches(train, train_order),
          .test = make_batches(test, test_order),
          .train_size = train_order.size(),
          .test_size = test_order.size(),
          .outputs = universal_tags.size(),
          .vocabulary = ids.size() + 1,
          .source = "from the data folder",
          .checksum = combine_checksums(combine_checksums(0, train.checksum), test.checksum),
          .folder = folder};
}

}  // namespace halp
