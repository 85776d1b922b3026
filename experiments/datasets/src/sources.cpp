// The public homes of the data sets. docs/data.md says how each checksum is known.
#include "halp/emu/choice.hpp"
#include "halp/experiments/fetch.hpp"

namespace halp {

const DataSource& find_source(std::string_view name) {
  static const std::array table{
      DataSource{.name = "mnist",
                 .folder = "mnist",
                 .homes = {"https://ossci-datasets.s3.amazonaws.com/mnist/",
                           "https://storage.googleapis.com/cvdf-datasets/mnist/"},
                 .files = {{"train-images-idx3-ubyte", 47040016,
                            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"},
                           {"train-labels-idx1-ubyte", 60008,
                            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"},
                           {"t10k-images-idx3-ubyte", 7840016,
                            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"},
                           {"t10k-labels-idx1-ubyte", 10008,
                            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"}}},
      DataSource{
          .name = "fashion-mnist",
          .folder = "fashion-mnist",
          .homes = {"https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
                    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"},
          .files = {{"train-images-idx3-ubyte", 47040016,
                     "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
                    {"train-labels-idx1-ubyte", 60008,
                     "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
                    {"t10k-images-idx3-ubyte", 7840016,
                     "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"},
                    {"t10k-labels-idx1-ubyte", 10008,
                     "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"}}},
      DataSource{
          .name = "cifar10",
          .folder = "cifar-10-batches-bin",
          .homes = {"https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/"},
          .files = {{"data_batch_1.bin", 30730000,
                     "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5"},
                    {"data_batch_2.bin", 30730000,
                     "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed"},
                    {"data_batch_3.bin", 30730000,
                     "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67"},
                    {"data_batch_4.bin", 30730000,
                     "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48"},
                    {"data_batch_5.bin", 30730000,
                     "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add"},
                    {"test_batch.bin", 30730000,
                     "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b"}},
          .archive = "cifar-10-binary.tar.gz"},
      DataSource{.name = "conll2000",
                 .folder = "conll2000",
                 .homes = {"https://www.clips.uantwerpen.be/conll2000/chunking/"},
                 .files = {{"train.txt", 2842164,
                            "82033cd7a72b209923a98007793e8f9de3abc1c8b79d646c50648eb949b87cea"},
                           {"test.txt", 639396,
                            "73b7b1e565fa75a1e22fe52ecdf41b6624d6f59dacb591d44252bf4d692b1628"}}},
      DataSource{
          .name = "tiny-shakespeare",
          .folder = "tiny-shakespeare",
          .homes =
              {"https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/"},
          .files = {{"input.txt", 1115394,
                     "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"}},
          .suffix = ""},
  };
  return find_row("data set", name, table);
}

}  // namespace halp
