#include "support/saving.hpp"

#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>

#include "runtime/on_simulator.hpp"
#include "support/pending_file.hpp"

namespace tessera::test {
namespace {

std::set<std::string> files_in(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

/// While it lives, a write past that many bytes of a file fails, as on a full disk.
class FullDisk {
public:
  explicit FullDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    ::setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

private:
  void (*handler_)(int);
  rlimit before_{};
};

TEST_SUITE("runtime") {
  TEST_CASE("a checkpoint is saved from any sharding, and restored in any") {
    const detail::TemporaryFolder folder;
    const Client client = Client::host({.devices = 8});
    for (std::uint64_t seed = 0; seed < 4; ++seed) CHECK_NO_FAULT(round_trip_fault(client, folder / "runs/last", seed));
    CHECK(files_in(folder / "runs") == std::set<std::string>{"last"});
    CHECK_NO_FAULT(round_trip_fault(client, folder / "new/", 4));
    CHECK(files_in(folder / "new") == std::set<std::string>{"model.safetensors"});
  }

  TEST_CASE("a save that fails leaves the last checkpoint, and one that was killed is cleared away") {
    const detail::TemporaryFolder folder;
    const std::string path = folder / "state";
    const Client client = Client::host({.devices = 2});
    const Mesh mesh{{"x", 2}};
    const auto filled = [&](float value) {
      return client.put(std::vector(1000, value), {{f32, {1000}}, mesh.shard("x")});
    };
    client.save_checkpoint(path, {{"w", filled(1)}});
    const std::string good = detail::read_file(path);

    const Array next = filled(2);
    for (const rlim_t room : {rlim_t{0}, rlim_t{20}, good.size() / 2, good.size() - 1}) {
      std::string message;
      try {
        const FullDisk full(room);
        client.save_checkpoint(path, {{"w", next}});
      } catch (const DeviceError& error) {
        message = error.what();
      }
      CHECK(mentions(message, "cannot write " + path));
    }
    CHECK_REFUSED("'v' of a checkpoint is empty", client.save_checkpoint(path, {{"v", {}}}));
    CHECK_REFUSED("cannot be named '__metadata__'", client.save_checkpoint(path, {{"__metadata__", next}}));
    CHECK_REFUSED("must be UTF-8", client.save_checkpoint(path, {{"\xff", next}}));
    CHECK_REFUSED("is unreduced",
                  client.save_checkpoint(path, {{"w", client.zeros({f32, mesh.shard().with_unreduced("x")})}}));
    CHECK(detail::read_file(path) == good);
    CHECK(files_in(folder / "") == std::set<std::string>{"state"});

    for (const char* name : {"state.0123abcd.partial", "state.4567abcd.partial", "state.of-yours.partial"})
      detail::write_file(folder / name, "");
    const detail::Descriptor alive = detail::open_to_read(folder / "state.4567abcd.partial");
    ::flock(alive.number(), LOCK_EX);
    const Checkpoint old = Checkpoint::open(path);
    client.save_checkpoint(path, {{"w", next}});
    CHECK(files_in(folder / "") == std::set<std::string>{"state", "state.4567abcd.partial", "state.of-yours.partial"});
    CHECK(client.put(old.at("w"), next.spec()).to_vector<float>()[999] == 1);
    CHECK(client.put(Checkpoint::open(path).at("w"), next.spec()).to_vector<float>()[999] == 2);
  }
}

TEST_CASE("a checkpoint is saved from GPUs" * doctest::test_suite("drivers")) {
  const detail::TemporaryFolder folder;
  simulator::reset({});
  CHECK_NO_FAULT(
      round_trip_fault(Client::on("cuda", {.devices = 8, .gpu = on_simulator("cuda")}), folder / "state", 1));
}

}  // namespace
}  // namespace tessera::test
