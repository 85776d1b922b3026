// Downloads of made-up sources, from servers on the loopback interface that misbehave.
#include "halp/experiments/fetch.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <functional>

#include "loopback_server.hpp"
#include "scratch.hpp"

namespace halp::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using testing::UnorderedElementsAre;

// Two of the standard's own examples of SHA-256.
const std::string abc = "abc";
const std::string million(1000000, 'a');
const SourceFile abc_file{"abc", 3,
                          "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"};
const SourceFile million_file{"million", 1000000,
                              "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"};

struct Member {
  std::string name;
  std::string content;
  bool is_link = false;  // To the path in `content`.
};

std::string tar_gz(const std::vector<Member>& members) {
  std::string bytes(std::size_t{1} << 21, '\0');
  std::size_t used = 0;
  archive* tar = archive_write_new();
  archive_write_set_format_ustar(tar);
  archive_write_open_memory(tar, bytes.data(), bytes.size(), &used);
  for (const auto& [name, content, is_link] : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_filetype(entry, is_link ? AE_IFLNK : AE_IFREG);
    if (is_link) archive_entry_set_symlink(entry, content.c_str());
    archive_entry_set_size(entry, is_link ? 0 : std::ssize(content));
    archive_write_header(tar, entry);
    if (!is_link) archive_write_data(tar, content.data(), content.size());
    archive_entry_free(entry);
  }
  archive_write_free(tar);
  return gzipped(bytes.substr(0, used));
}

class Fetch : public testing::Test, public FetchObserver {
 protected:
  Fetch() { setenv("no_proxy", "*", 1); }

  void serve(std::vector<Reply> replies) {
    options.mirror = server.emplace(std::move(replies)).url();
  }
  void run() { fetch(source, options, *this); }
  auto running() {
    return [this] { run(); };
  }
  void use_archive() {
    source.files = {abc_file, million_file};
    source.archive = "all.tar.gz";
  }

  /// Everything under the scratch folder but folders.
  std::vector<std::string> files() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::recursive_directory_iterator(scratch.path())) {
      if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(scratch.path()));
    }
    return names;
  }

  void on_progress(std::uint64_t bytes, std::uint64_t total) override { progress = {bytes, total}; }
  void on_retry(std::string_view, std::chrono::milliseconds pause) override {
    pauses.push_back(pause);
  }
  bool should_stop() override { return stop(); }

  Scratch scratch;
  DataSource source{.name = "toy", .folder = "toy", .files = {abc_file}};
  FetchOptions options{.directory = scratch.path(), .first_pause = 1ms};
  std::optional<LoopbackServer> server;
  std::pair<std::uint64_t, std::uint64_t> progress;
  std::vector<std::chrono::milliseconds> pauses;
  std::function<bool()> stop = [] { return false; };
};

TEST_F(Fetch, DownloadsWhatIsMissingAndNothingElse) {
  source.files = {abc_file, million_file};
  const std::string packed = gzipped(million);
  scratch.write("toy/abc", abc);
  serve({reply(200, packed)});
  *options.mirror += "/some/folder?key=1";
  run();
  run();
  EXPECT_THAT(server->requests(), ElementsAre("/some/folder/million.gz?key=1"));
  EXPECT_THAT(files(), UnorderedElementsAre("toy/abc", "toy/million.gz"));
  EXPECT_EQ(scratch.read("toy/million.gz"), packed);
  EXPECT_THAT(progress, testing::Pair(packed.size(), packed.size()));
}

TEST_F(Fetch, RetriesPassingFaultsWithGrowingPauses) {
  const std::string packed = gzipped(abc);
  Reply broken_off = reply(200, packed);
  broken_off.bytes.pop_back();
  const Reply without_length{"HTTP/1.0 200 OK\r\n\r\n" + packed.substr(0, 12)};
  serve({reply(503), reply(429), broken_off, without_length, {}, reply(200, packed)});
  options.attempts = 6;
  run();
  EXPECT_THAT(pauses, ElementsAre(1ms, 2ms, 4ms, 8ms, 16ms));
  EXPECT_THAT(files(), ElementsAre("toy/abc.gz"));
  EXPECT_EQ(scratch.read("toy/abc.gz"), packed);
}

TEST_F(Fetch, GivesUpAndLeavesNothing) {
  serve({reply(500)});
  EXPECT_THAT(running(), fails_with<std::runtime_error>(server->url() + "/abc.gz", "500"));
  EXPECT_THAT(server->requests(), SizeIs(4));
  EXPECT_TRUE(fs::is_empty(scratch.path()));
}

TEST_F(Fetch, DoesNotRetryLastingFaults) {
  const Scratch elsewhere;
  const std::string local = elsewhere.write("abc.gz", gzipped(abc));
  for (const auto& [answer, cause] : std::initializer_list<std::pair<Reply, std::string>>{
           {reply(404), "404"},
           {reply(200, gzipped("abd")), "checksum"},
           {reply(200, gzipped("ab")), "2 bytes, not 3"},
           {reply(200, gzipped(million)), "more than 3 bytes"},
           {reply(200, million + million), "size limit"},
           {reply(302, "", "Location: file://" + local + "\r\n"), "\"file\""}}) {
    serve({answer});
    EXPECT_THAT(running(), fails_with<std::runtime_error>(cause));
    EXPECT_THAT(server->requests(), SizeIs(1));
    EXPECT_THAT(files(), IsEmpty());
  }
}

TEST_F(Fetch, FollowsRedirectsAndFallsBackToTheNextHome) {
  serve({reply(404), reply(302, "", "Location: /moved\r\n"), reply(200, gzipped(abc))});
  options.mirror.reset();
  source.homes = {server->url() + "/first/", server->url() + "/second"};
  run();
  EXPECT_THAT(server->requests(), ElementsAre("/first/abc.gz", "/second/abc.gz", "/moved"));
  EXPECT_THAT(files(), ElementsAre("toy/abc.gz"));
}

TEST_F(Fetch, AMirrorReplacesEveryHome) {
  serve({reply(404)});
  source.homes = {server->url() + "/home"};
  EXPECT_THAT(running(), fails_with<std::runtime_error>("404"));
  EXPECT_THAT(server->requests(), ElementsAre("/abc.gz"));
}

TEST_F(Fetch, LeavesAStalledServer) {
  serve({{.stalls = true}, reply(200, gzipped(abc))});
  options.stall_limit = 1s;
  run();
  EXPECT_THAT(pauses, SizeIs(1));
  EXPECT_THAT(files(), ElementsAre("toy/abc.gz"));
}

TEST_F(Fetch, StopsInATransferAndInAPause) {
  Reply half = reply(200, million);
  half = {half.bytes.substr(0, 5000), true};
  serve({half, reply(503)});
  stop = [&] { return progress.first > 0; };
  EXPECT_THROW(run(), FetchStopped);
  options.first_pause = 1h;
  stop = [&] { return !pauses.empty(); };
  EXPECT_THROW(run(), FetchStopped);
  EXPECT_THAT(files(), IsEmpty());
}

TEST_F(Fetch, LeavesAWrongFileAlone) {
  serve({reply(200, gzipped(abc))});
  for (const auto& [name, bytes] : std::initializer_list<std::pair<std::string, std::string>>{
           {"toy/abc", "abd"},
           {"toy/abc.gz", gzipped("abd")},
           {"toy/abc.gz", gzipped(abc).substr(0, 12)}}) {
    const fs::path path = scratch.write(name, bytes);
    EXPECT_THAT(running(), fails_with(path.string(), "left alone"));
    EXPECT_EQ(scratch.read(name), bytes);
    fs::remove(path);
  }
  fs::create_symlink("unmounted", scratch.path() / "toy/abc.gz");
  EXPECT_THAT(running(), fails_with("in the way"));
  EXPECT_THAT(server->requests(), IsEmpty());
}

TEST_F(Fetch, LeavesAFileThatAppearsMeanwhileAlone) {
  serve({reply(200, gzipped(abc))});
  stop = [&] {
    if (fs::exists(scratch.path() / "toy")) scratch.write("toy/abc.gz", "mine");
    return false;
  };
  EXPECT_THAT(running(), fails_with("left alone"));
  EXPECT_EQ(scratch.read("toy/abc.gz"), "mine");
}

TEST_F(Fetch, ExtractsOnlyTheExpectedMembers) {
  use_archive();
  options.directory /= "data";
  const std::string whole = tar_gz({{"../outside", "x"},
                                    {"toy/readme.html", "x"},
                                    {"abc", "abd"},
                                    {"toy/abc", "../outside", true},
                                    {"./toy/abc", abc},
                                    {"toy/million", million}});
  serve({reply(200, whole.substr(0, whole.size() / 2)), reply(200, whole)});
  run();
  run();
  EXPECT_THAT(server->requests(), ElementsAre("/all.tar.gz", "/all.tar.gz"));
  EXPECT_THAT(files(), UnorderedElementsAre("data/toy/abc", "data/toy/million"));
  EXPECT_EQ(scratch.read("data/toy/abc"), abc);
  EXPECT_EQ(scratch.read("data/toy/million"), million);
}

TEST_F(Fetch, RefusesAWrongArchiveAndKeepsWhatWasVerified) {
  use_archive();
  const Member right{"toy/million", million};
  for (const auto& [bytes, cause] : std::initializer_list<std::pair<std::string, std::string>>{
           {tar_gz({right, {"toy/abc", "abd"}}), "its abc has the checksum"},
           {tar_gz({right, {"toy/abc", "abcd"}}), "its abc has 4 bytes, not 3"},
           {tar_gz({right}), "no file toy/abc"},
           {"<html>Sign in</html>", "not a whole tar.gz"}}) {
    serve({reply(200, bytes)});
    EXPECT_THAT(running(), fails_with<std::runtime_error>(cause));
    EXPECT_THAT(files(), ElementsAre("toy/million"));
  }
}

}  // namespace
}  // namespace halp::test
