// Reading tagged text, and cutting it into batches.
#include "halp/experiments/conll.hpp"

#include <algorithm>
#include <regex>

#include "halp/experiments/dataset.hpp"
#include "scratch.hpp"

namespace halp::test {
namespace {

using testing::ElementsAre;

class Conll : public testing::Test {
 protected:
  /// The file as "stem/TAG stem/TAG |" for each sentence.
  std::string parse(std::string_view bytes) {
    std::string text;
    for (const Sentence& sentence : read_conll(scratch.write("in.txt", bytes)).sentences) {
      for (const auto& [stem, tag] : sentence) {
        text += stem + "/" + std::string(universal_tags.at(tag)) + " ";
      }
      text += "|";
    }
    return text;
  }

  /// The ids are . 1, a 2, bark 3, cat 4, dog 5, run 6, the 7, zebra 8.
  void write_small_set() {
    scratch.write("conll2000/train.txt",
                  "Dogs NNS\nbark VBP\n\nThe DT\ndog NN\nruns VBZ\n\nCats NNS\n");
    scratch.write("conll2000/test.txt.gz", gzipped("A DT\nzebra NN\n. .\n\nRun VB\n"));
  }

  Dataset load() { return load_dataset(engine, options); }

  Scratch scratch;
  Engine engine{make_cpu_backend(1)};
  DataOptions options{
      .name = "conll2000", .directory = scratch.path(), .batch_size = 2, .intake = Intake::words};
};

TEST_F(Conll, ReadsTheSameHoweverTheFileWasSaved) {
  const std::string plain = "Dogs NNS B-NP\nbarked VBD B-VP\n\n# # O\n\n";
  const auto with = [&](const char* old, const char* fresh) {
    return std::regex_replace(plain, std::regex(old), fresh);
  };
  for (const std::string& bytes :
       {plain, gzipped(plain), gzipped(plain.substr(0, 9)) + gzipped(plain.substr(9)),
        with("\n", "\r\n"), with("\n", "\r"), with("\n", "\r\r\n"), with("\n", " \t\n  "),
        with(" ", "\t"), with(" ", "   "), with("NNS B-NP", "nns b-np"), with(" ", "\u00a0"),
        with("\n\n", "\n\n\n\n"), with(" (B-.P|O)", ""), with("\n\n$", ""), with("\n\n$", "\n"),
        "\ufeff" + plain, with("\n\n", "\n\n\ufeff"), "\n\n" + plain}) {
    EXPECT_EQ(parse(bytes), "dog/NOUN bark/VERB |#/. |") << bytes;
  }
}

TEST_F(Conll, GivesPorterStemsInLowerCase) {
  for (const auto& [word, stem] :
       std::initializer_list<std::pair<std::string, std::string>>{{"caresses", "caress"},
                                                                  {"ponies", "poni"},
                                                                  {"Hopping", "hop"},
                                                                  {"filing", "file"},
                                                                  {"happy", "happi"},
                                                                  {"GENERALIZATIONS", "gener"},
                                                                  {"oscillators", "oscil"},
                                                                  {"As", "as"},
                                                                  {"'s", "'s"},
                                                                  {"s", "s"},
                                                                  {"cafés", "café"}}) {
    EXPECT_EQ(parse(word + " NN"), stem + "/NOUN |");
  }
}

TEST_F(Conll, NamesTheFileAndLineOfAFault) {
  using namespace std::string_literals;
  const auto reading = [&](const std::string& bytes) { return [this, bytes] { parse(bytes); }; };
  EXPECT_THAT(reading("a DT O\r\n\r\nb QQ O\r\n"), fails_with("in.txt", "line 3", "'QQ'"));
  EXPECT_THAT(reading("a DT O\nParis NN"), fails_with("in.txt", "line 2", "3 columns"));
  EXPECT_THAT(reading("a DT O\nNew York NNP O"), fails_with("line 2", "but 4", "New York"));
  EXPECT_THAT(reading("B-NP DT The\n"), fails_with("line 1", "chunk tag"));
  EXPECT_THAT(reading("\na,DT,O\n"), fails_with("line 2", "a word, its tag"));
  EXPECT_THAT(reading("a DT\nb\0 DT\n"s), fails_with("line 2", "not text"));
  EXPECT_THAT(reading("caf\xe9 NN\n"), fails_with("line 1", "UTF-8"));
  EXPECT_THAT(reading(" \n\n"), fails_with("in.txt", "no sentences"));
  EXPECT_THAT(reading(gzipped("a DT\nb DT\n").substr(0, 16)), fails_with("in.txt", "cut short"));
}

TEST_F(Conll, StepsOverWordsAndPadsToTheLongestSentence) {
  write_small_set();
  const Dataset data = load();
  EXPECT_EQ(data.vocabulary, 9);
  EXPECT_EQ(data.outputs, 12);
  EXPECT_EQ(data.train_size, 3);
  ASSERT_EQ(data.train.size(), 2);
  const Batch& batch = data.train[0];
  EXPECT_EQ(batch.inputs.shape().text(), "[3, 2]");
  EXPECT_EQ(batch.targets.shape().text(), "[6, 1]");
  EXPECT_EQ(batch.inputs.contents(), Contents::indices);
  EXPECT_EQ(batch.targets.contents(), Contents::indices);
  EXPECT_THAT(engine.values(batch.inputs), ElementsAre(5, 7, 3, 5, 0, 6));
  EXPECT_THAT(engine.values(batch.targets), ElementsAre(6, 5, 10, 6, -1, 10));
  EXPECT_EQ(batch.count, 5);
  EXPECT_THAT(engine.values(data.train[1].inputs), ElementsAre(4));
  EXPECT_THAT(engine.values(data.test.at(0).inputs), ElementsAre(2, 6, 8, 0, 1, 0));
}

TEST_F(Conll, StepsOverSentencesAsThePaperDid) {
  write_small_set();
  options.paper = true;
  const Batch batch = load().train.at(0);
  EXPECT_EQ(batch.inputs.shape().text(), "[2, 3]");
  EXPECT_THAT(engine.values(batch.inputs), ElementsAre(5, 3, 0, 7, 5, 6));
  EXPECT_THAT(engine.values(batch.targets), ElementsAre(6, 10, -1, 5, 6, 10));
  EXPECT_EQ(batch.count, 5);
}

TEST_F(Conll, LimitsCountSentencesAndKeepTheVocabulary) {
  write_small_set();
  options.train_limit = options.test_limit = 1;
  const Dataset data = load();
  EXPECT_EQ(data.vocabulary, 9);
  EXPECT_EQ(data.train_size, 1);
  EXPECT_EQ(data.test_size, 1);
  EXPECT_THAT(engine.values(data.train.at(0).inputs), ElementsAre(5, 3));
}

TEST_F(Conll, ShufflesWholeSentencesAmongTheFirst8928) {
  std::string text;
  for (int i = 0; i < 8936; ++i) text += std::to_string(10000 + i) + " CD\n. .\n\n";
  scratch.write("conll2000/train.txt", text);
  scratch.write("conll2000/test.txt", ". .\n");
  options.batch_size = 10000;
  const std::vector<double> in_order = engine.values(load().train.at(0).inputs);
  options.shuffle_seed = 1;
  const Dataset data = load();
  EXPECT_EQ(data.train_size, 8928);
  EXPECT_EQ(data.vocabulary, 8938);
  std::vector<double> ids = engine.values(data.train.at(0).inputs);
  EXPECT_EQ(ids, engine.values(load().train.at(0).inputs));
  EXPECT_NE(ids, in_order);
  std::sort(ids.begin(), ids.begin() + 8928);
  EXPECT_EQ(ids, in_order);
}

TEST_F(Conll, RealFilesHaveThePublishedCounts) {
  options.directory = real_data("conll2000");
  if (options.directory.empty()) GTEST_SKIP() << "HALP_DATA_DIR has no conll2000/";
  fs::path path = options.directory / "conll2000/train.txt";
  if (!fs::exists(path)) path += ".gz";
  const TaggedText text = read_conll(path);
  std::array<int, 12> tags{};
  std::size_t tokens = 0;
  for (const Sentence& sentence : text.sentences) {
    for (const Token& token : sentence) ++tags.at(token.tag);
    tokens += sentence.size();
  }
  EXPECT_EQ(text.sentences.size(), 8936);
  EXPECT_EQ(tokens, 211727);
  // Counted in Python, with en-ptb.map.
  EXPECT_THAT(tags, ElementsAre(26009, 14312, 22764, 7597, 5372, 19551, 64070, 8315, 6265, 6933,
                                30480, 59));

  options.batch_size = 16;
  const Dataset data = load();
  const auto count = [](const std::vector<Batch>& batches) {
    double sum = 0;
    for (const Batch& batch : batches) sum += batch.count;
    return sum;
  };
  EXPECT_EQ(data.train.size(), 558);
  EXPECT_EQ(count(data.train), 211504);
  EXPECT_EQ(data.test_size, 2012);
  EXPECT_EQ(count(data.test), 47377);
  EXPECT_EQ(data.vocabulary, 14415);
}

TEST_F(Conll, TagsAgreeWithThePublishedMap) {
  const fs::path directory = real_data("conll2000/en-ptb.map");
  if (directory.empty()) GTEST_SKIP() << "HALP_DATA_DIR has no conll2000/en-ptb.map";
  std::ifstream map(directory / "conll2000/en-ptb.map");
  int rows = 0;
  for (std::string penn, universal; map >> penn >> universal; ++rows) {
    EXPECT_EQ(universal_tags.at(universal_tag(penn).value()), universal) << penn;
  }
  EXPECT_EQ(rows, 68);
}

}  // namespace
}  // namespace halp::test
