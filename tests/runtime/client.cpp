#include <atomic>
#include <filesystem>
#include <future>
#include <latch>

#include "support/check.hpp"

namespace tessera::test {
namespace {

class CountingAllocator final : public Allocator {
public:
  void* allocate(std::size_t bytes, std::int64_t /*device*/, MemoryKind kind) override {
    if (full) return nullptr;
    ++calls;
    ++live;
    pinned += kind == MemoryKind::pinned_host ? 1 : 0;
    return std::aligned_alloc(64, bytes);
  }
  void deallocate(void* data, std::size_t /*bytes*/, std::int64_t /*device*/, MemoryKind /*kind*/) noexcept override {
    --live;
    std::free(data);
  }

  std::atomic<int> calls = 0;
  std::atomic<int> live = 0;
  std::atomic<int> pinned = 0;
  std::atomic<bool> full = false;
};

LoadedExecutable load(const Client& client, const Computation& program, const LoadOptions& options = {}) {
  return client.load(Compiler().compile(program, client.topology()), options);
}

/// Passes its argument through the custom call `hook`.
Computation hooked() {
  const Builder builder;
  const Value x = builder.parameter("x", {f32, {4}});
  return builder.build({custom_call(builder, "hook", {x}, {x.type()}, {.aliases = {{0, 0}}})[0] + 1});
}

std::ptrdiff_t threads_now() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

TEST_SUITE("runtime") {
  TEST_CASE("arrays are put from strided memory, made, and read whole or by shard") {
    const Client client = Client::host({.devices = 2});
    const ArraySpec spec({i16, {3, 2}}, Mesh{{"x", 2}}.shard("x"));
    const std::array<std::uint8_t, 13> unaligned{0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0};
    const Array array = client.put({&unaligned[1], spec.type(), {1, 3}}, spec);
    CHECK(array.to_vector<std::int16_t>() == std::vector<std::int16_t>{1, 4, 2, 5, 3, 6});
    std::array<std::int16_t, 2> last{};
    array.copy_shard_to(1, {last.data(), {i16, {1, 2}}, {}});
    CHECK(last == std::array<std::int16_t, 2>{3, 6});

    std::vector<Box> boxes;
    client.make(spec, [&](std::int64_t, const Box& box, const MutableHostView&) { boxes.push_back(box); });
    CHECK(boxes == std::vector{Box::at({0, 0}, {2, 2}), Box::at({2, 0}, {1, 2})});
    CHECK_REFUSED("the host data is f32[3,2], but i16[3,2] is needed", array.to_vector<float>());
    CHECK_REFUSED("needs device 1, but the client has 1", Client::host().zeros(spec));
  }

  TEST_CASE("a wrong argument is refused with the part that differs") {
    const Client client = Client::host({.devices = 2});
    const LoadedExecutable step = load(client, increment());
    const ArraySpec& spec = step.executable().parameter("x");
    const Sharding& rows = spec.sharding();
    CHECK_REFUSED(R"([{}, {"x"}], not mesh<["x"=2]>, [{"x"}, {}]; call Client::reshard)",
                  step(client.zeros({spec.type(), rows.mesh().shard(whole, "x")})));
    CHECK_REFUSED("its layout is {0,1}, not {1,0}", step(client.zeros({spec.type(), rows, Layout({0, 1})})));
    CHECK_REFUSED("pinned_host", step(client.zeros({spec.type(), rows, {}, MemoryKind::pinned_host})));
    CHECK_REFUSED("takes 1 argument (x), but the call gives 0", step());
    CHECK_REFUSED("an empty Array", step(Array()));
    std::array both{client.zeros(spec)};
    CHECK_REFUSED("the same memory twice", step.execute(both, both));
  }

  TEST_CASE("a donated argument is updated in place, and cannot be used again") {
    const Client client = Client::host({.devices = 2});
    const LoadedExecutable step = load(client, increment({.sharding = Mesh{{"x", 2}}.shard("x"), .donated = true}));
    const Array x = client.zeros(step.executable().parameter("x"));
    const void* buffer = x.shard_data(1);
    const Array y = step(x)[0];
    CHECK(y.shard_data(1) == buffer);
    CHECK(y.to_vector<float>() == std::vector(24, 1.0F));
    CHECK(step.executable().figures().temp_bytes == 0);
    CHECK_REFUSED("was donated", step(x));
    CHECK_REFUSED("after it was donated", x.to_vector<float>());
  }

  TEST_CASE("a user's allocator serves everything, a repeated call needs nothing, and running out is survived") {
    const auto allocator = std::make_shared<CountingAllocator>();
    {
      const Client client = Client::host({.allocator = allocator});
      const Builder builder;
      const Value x = builder.parameter("x", {f32, {4}});
      const LoadedExecutable step =
          load(client, builder.build({place(place(x + 1, MemoryKind::pinned_host), MemoryKind::device) * 2}));
      const std::array arguments{client.zeros(step.executable().parameter("x"))};
      allocator->full = true;
      CHECK_REFUSED("out of memory: device 0", step(arguments));
      allocator->full = false;
      std::vector<Array> results = step(arguments);
      CHECK(results[0].to_vector<float>() == std::vector(4, 2.0F));
      CHECK(allocator->pinned == 1);
      const int before = allocator->calls;
      step.execute(arguments, results).wait();
      CHECK(allocator->calls == before);
    }
    CHECK(allocator->live == 0);
    CHECK_REFUSED("out of memory", Client::host().zeros({{u8, {1LL << 55}}, {}}));
  }

  TEST_CASE("a user's memory is read and written in place, and released last") {
    const Client client = Client::host();
    const LoadedExecutable step = load(client, increment({}));
    alignas(64) std::array<float, 24> in{5};
    alignas(64) std::array<float, 24> out{};
    int released = 0;
    {
      const ArraySpec& spec = step.executable().parameter("x");
      std::array results{client.wrap(spec, std::array<void*, 1>{out.data()}, [&] { ++released; })};
      step.execute(std::array{client.wrap(spec, std::array<void*, 1>{in.data()}, [&] { ++released; })}, results).wait();
      CHECK(released == 1);
    }
    CHECK((released == 2 && out[0] == 6 && out[23] == 1));
  }

  TEST_CASE("a call returns at once, and tells a callback when it has ended") {
    const Client client = Client::host();
    std::latch gate(1);
    const LoadedExecutable step = load(client, hooked(), {{{"hook", [&](const CallContext&) { gate.wait(); }}}});
    const Array first = step(client.zeros(step.executable().parameter("x")))[0];
    std::array<Array, 1> second;
    const Stream other;
    const Event event = step.execute({&first, 1}, second, {.stream = other});
    std::promise<bool> succeeded;
    event.on_ready([&](const std::exception_ptr& error) { succeeded.set_value(!error); });
    CHECK_FALSE(event.ready());
    gate.count_down();
    CHECK(succeeded.get_future().get());
    CHECK(second[0].to_vector<float>() == std::vector(4, 2.0F));
  }

  TEST_CASE("a throwing custom call fails the calls that need its result, and no others") {
    const Client client = Client::host();
    bool throws = true;
    const LoadedExecutable step = load(client, hooked(), {{{"hook", [&](const CallContext&) {
                                                              if (std::exchange(throws, false))
                                                                throw std::runtime_error("the kernel gave up");
                                                            }}}});
    const Array x = client.zeros(step.executable().parameter("x"));
    CHECK_THROWS_WITH(step(step(x)[0])[0].ready().wait(), "the kernel gave up");
    CHECK(step(x)[0].to_vector<float>() == std::vector(4, 1.0F));
  }

  TEST_CASE("objects outlive their makers in any order") {
    std::array order{0, 1, 2};
    const Executable executable = Compiler().compile(hooked(), Client::host().topology());
    do {
      std::optional client = Client::host();
      std::optional step =
          client->load(executable, {{{"hook", [](const CallContext&) { std::this_thread::yield(); }}}});
      Array x = client->zeros(executable.parameter("x"));
      const Array y = (*step)(x)[0];
      for (const int which : order) {
        if (which == 0) client.reset();
        else if (which == 1) step.reset();
        else x = {};
      }
      CHECK(y.to_vector<float>() == std::vector(4, 1.0F));
    } while (std::next_permutation(order.begin(), order.end()));
  }

  TEST_CASE("no thread starts before the first call, and a user's pool stands in for the client's") {
    const Builder builder;
    const Computation program = builder.build({exp(builder.parameter("x", {f32, {512, 512}}))});
    const Executable executable = Compiler().compile(program, Client::host().topology(), {.threads = 1});
    const std::ptrdiff_t before = threads_now();
    std::atomic<int> tasks = 0;
    const Client client =
        Client::host({.devices = 24, .threads = 3, .executor = [&](std::int64_t count, const auto& task) {
                        for (std::int64_t n = 0; n < count; ++n, ++tasks) task(n);
                      }});
    const LoadedExecutable step = client.load(executable);
    const Array x = client.zeros(executable.parameter("x"));
    CHECK(threads_now() <= before);
    CHECK(step(x)[0].to_vector<float>().back() == 1);
    CHECK(tasks == 3);
  }

  TEST_CASE("a profile has each step, and its names stay text") {
    const Client client = Client::host({.devices = 2});
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {8, 8}}, Mesh{{"x", 2}}.shard("x"));
    const std::string name = "say \"hi\"\n";
    const Computation program =
        builder.build({custom_call(builder, name, {matmul(x, x)}, {x.type()}, {.aliases = {{0, 0}}})[0]});
    const LoadedExecutable step = load(client, program, {{{name, [](const CallContext&) {}}}});
    const auto profile = std::make_shared<Profile>();
    std::array<Array, 1> results;
    step.execute(std::array{client.zeros(step.executable().parameter("x"))}, results, {.profile = profile}).wait();
    CHECK(profile->bytes_moved == step.executable().figures().bytes_moved);
    CHECK(std::any_of(profile->steps.begin(), profile->steps.end(),
                      [](const StepTime& time) { return time.flops == 2 * 8 * 8 * 8; }));
    CHECK(mentions(profile->table(), "dot_general"));
    CHECK(mentions(profile->trace(), R"(custom call say \"hi\"\n")"));
  }
}

TEST_CASE("many threads call one executable, on several streams and clients" * doctest::test_suite("threads")) {
  const Builder builder;
  const Value x = builder.parameter("x", {f32, {128, 256}}, Mesh{{"x", 4}}.shard("x"));
  const Computation program = builder.build({x + max(x, {0}) * 0 + 1});
  const std::array clients{Client::host({.devices = 4, .threads = 3}), Client::host({.devices = 4, .threads = 2})};
  const std::array steps{load(clients[0], program), load(clients[1], program)};
  const Array zeros = clients[0].zeros(steps[0].executable().parameter("x"));
  const auto work = [&] {
    const Stream own;
    std::array arrays{zeros, Array()};
    for (int n = 0; n < 30; ++n) {
      steps.at(n % 2).execute({arrays.data(), 1}, {&arrays[1], 1},
                              {.stream = n % 3 == 0 ? std::optional(own) : std::nullopt});
      arrays = {arrays[1], n == 0 ? Array() : arrays[0]};
    }
    return arrays[0].to_vector<float>();
  };
  std::vector<std::future<std::vector<float>>> results(4);
  for (auto& result : results) result = std::async(std::launch::async, work);
  for (auto& result : results) CHECK(result.get() == std::vector(std::size_t{128} * 256, 30.0F));
}

}  // namespace
}  // namespace tessera::test
