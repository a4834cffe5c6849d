// How calls and copies share the host, the GPUs and their memory.

#include <future>
#include <thread>

#include "runtime/drivers/staging.hpp"
#include "runtime/on_simulator.hpp"

namespace tessera::test {
namespace {

/// While it lives, the simulated GPUs run nothing.
struct Pause {
  Pause() { set(true); }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() { set(false); }

  static void set(bool is_paused) {
    simulator::change([&](simulator::Settings& settings) { settings.is_paused = is_paused; });
  }
};

/// Whether other threads bring it about within a minute.
bool comes_true(const std::function<bool()>& condition) {
  for (int polls = 0; polls < 60'000 && !condition(); ++polls)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return condition();
}

/// `x + 1` through a temporary, with an exchange on the way.
LoadedExecutable load_step(const Client& client) {
  const Mesh mesh{{"x", 2}};
  const Builder builder;
  const Value x = builder.parameter("x", {f32, {4, 6}}, mesh.shard("x"));
  const Value moved = optimization_barrier({constrain(x + 3, mesh.shard(whole, "x"))})[0];
  return client.load(Compiler().compile(builder.build({{"y", moved - 2, mesh.shard("x")}}), client.topology()));
}

TEST_SUITE("drivers") {
  TEST_CASE("calls queue up on the GPUs without the host waiting") {
    for (const char* platform : simulated_platforms) {
      for (const int gpus : {1, 2}) {
        const Client client = open(platform, {.gpus = gpus}, {.graphs = false});
        const std::array steps{load_step(client), load_step(client)};
        const std::array<Stream, 2> streams;
        std::vector<Array> arrays{client.zeros(steps[0].executable().parameter("x"))};
        steps[0](arrays[0])[0].ready().wait();
        const int launches = calls("launch");
        simulator::take_record();

        constexpr int count = 12;
        std::promise<std::exception_ptr> end;
        {
          const Pause pause;
          for (int n = 0; n < count; ++n) {
            Array next;
            steps.at(n % 2).execute({&arrays.back(), 1}, {&next, 1}, {.stream = streams.at(n / 3 % 2)});
            arrays.push_back(next);
          }
          arrays.back().ready().on_ready([&](std::exception_ptr error) { end.set_value(std::move(error)); });
          CHECK(comes_true([&] { return calls("launch") == count * launches; }));
          CHECK(!arrays[1].ready().ready());
          // Each executable has temporaries once for each stream, not for each call.
          CHECK(calls("create_stream") <= 3 * gpus);
        }
        CHECK(end.get_future().get() == nullptr);
        CHECK(arrays.back().to_vector<float>() == std::vector<float>(24, count));
      }
      check_clean();
    }
  }

  TEST_CASE("a call fails if one that it takes an array from fails on the GPU") {
    {
      const Client client = open("cuda", {.gpus = 1});
      const LoadedExecutable step = load_step(client);
      const Array x = client.zeros(step.executable().parameter("x"));
      fail_next("finish_event");
      std::array<Array, 3> results;
      {
        const Pause pause;
        results = {step(x)[0], {}, {}};
        results[1] = step(results[0])[0];
        results[2] = step(x)[0];
      }
      CHECK(results[2].to_vector<float>() == std::vector(24, 1.0F));
      for (const Array& failed : std::span(results).first(2))
        CHECK_REFUSED("cuEventSynchronize failed on GPU 0", failed.ready().wait());
    }
    check_clean();
  }

  TEST_CASE("a call that cannot start still ends after the one that is writing its result") {
    const Client client = open("cuda", {.gpus = 1});
    const std::array steps{load_step(client), load_step(client)};
    const Array x = client.zeros(steps[0].executable().parameter("x"));
    const Stream other;
    Array y = steps[0](x)[0];
    y.ready().wait();
    Event refused;
    {
      const Pause pause;
      const int waits = calls("finish_event");
      steps[0].execute({&x, 1}, {&y, 1});
      CHECK(comes_true([&] { return calls("finish_event") > waits; }));
      fail_next("create_stream");
      const int streams = calls("create_stream");
      refused = steps[1].execute({&x, 1}, {&y, 1}, {.stream = other});
      CHECK(comes_true([&] { return calls("create_stream") > streams; }));
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      CHECK(!refused.ready());
    }
    CHECK_REFUSED("cuStreamCreate failed", refused.wait());
  }

  TEST_CASE("a stream keeps its order between a GPU and the host") {
    const Client gpu = open("cuda", {.gpus = 1});
    const Client host = Client::host({.devices = 2});
    const std::array steps{load_step(gpu), load_step(host)};
    const std::array arguments{gpu.zeros(steps[0].executable().parameter("x")),
                               host.zeros(steps[1].executable().parameter("x"))};
    const Stream stream;
    std::array<Array, 2> results;
    {
      const Pause pause;
      for (const int n : {0, 1}) steps.at(n).execute({&arguments.at(n), 1}, {&results.at(n), 1}, {.stream = stream});
      CHECK(comes_true([] { return calls("finish_event") > 0; }));
      CHECK(!results[1].ready().ready());
    }
    CHECK(results[1].to_vector<float>() == std::vector(24, 1.0F));
    CHECK(results[0].ready().ready());
  }

  TEST_CASE("freed memory is kept, however large, until it is released") {
    {
      const Client client = open("cuda", {.gpus = 1, .sampled_blocks = 1});
      const auto large = [&](std::int64_t gibibytes) { return client.zeros({{u8, {gibibytes << 30}}, {}}); };
      for (int round = 0; round < 3; ++round) static_cast<void>(std::array{large(3), large(5)});
      CHECK((calls("allocate") == 2 && calls("free") == 0));
      client.release_memory();
      CHECK(calls("free") == 2);
      // Sizes that never come again do not fill the GPU.
      for (std::int64_t n = 0; n < 40; ++n) client.zeros({{u8, {(std::int64_t{1} << 30) + 64 * n}}, {}});
      CHECK(calls("free") > 2);
    }
    check_clean();
  }

  TEST_CASE("arrays cross in parts, through pinned memory, and zeros do not cross") {
    const Mesh mesh{{"x", 2}};
    const TensorType type{i32, {3, 5, detail::Staging::part_bytes / 20 + 7}};
    std::vector<int> numbers(type.elements());
    std::iota(numbers.begin(), numbers.end(), 1);
    for (const char* platform : simulated_platforms) {
      const Client client = open(platform, {.gpus = 2});
      CHECK(client.zeros({type, mesh.shard("x")}).to_vector<int>() == std::vector<int>(type.elements()));
      CHECK(calls("set_bytes") == 2);
      for (const ArraySpec& spec : {ArraySpec(type, mesh.shard()), ArraySpec(type, mesh.shard("x"), Layout({0, 2, 1})),
                                    ArraySpec(type, mesh.shard(whole, "x").with_halo(1, {1, 1}))})
        CHECK((client.put(numbers, spec).to_vector<int>() == numbers));
      CHECK(simulator::record().pageable_bytes == 0);
      CHECK(calls("allocate_pinned") <= 4);
    }
    check_clean();
  }
}

TEST_CASE("many threads queue calls on simulated GPUs" * doctest::test_suite("threads")) {
  {
    const Client client = open("cuda", {.gpus = 2});
    const LoadedExecutable step = load_step(client);
    const Array first = step(client.zeros(step.executable().parameter("x")))[0];
    const auto count_up = [&](std::optional<Stream> stream) {
      Array x = first;
      for (int n = 0; n < 20; ++n) {
        Array next;
        const Event end = step.execute({&x, 1}, {&next, 1}, {.stream = n % 5 == 0 ? std::nullopt : stream});
        if (n % 7 == 0) end.wait();
        x = next;
      }
      return x.to_vector<float>();
    };
    std::vector<std::future<std::vector<float>>> outcomes;
    for (int n = 0; n < 4; ++n)
      outcomes.push_back(std::async(std::launch::async, count_up, n < 2 ? std::optional(Stream()) : std::nullopt));
    for (auto& outcome : outcomes) CHECK(outcome.get() == std::vector(24, 21.0F));
  }
  check_clean();
}

}  // namespace
}  // namespace tessera::test
