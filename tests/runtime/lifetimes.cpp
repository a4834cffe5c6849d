// What calls hold on to, and for how long.

#include <future>

#include "runtime/exec/loaded_image.hpp"
#include "support/check.hpp"

namespace tessera::test {
namespace {

Executable calling_hook(const Client& client) {
  const Builder builder;
  const Value x = builder.parameter("x", {f32, {4}});
  return Compiler().compile(builder.build({custom_call(builder, "hook", {x}, {x.type()})[0]}), client.topology());
}

TEST_SUITE("runtime") {
  TEST_CASE("a kernel or a release function may hold the last copy of its client") {
    // The waiting thread or the stream's own may come to run the call, so it is tried often.
    for (int round = 0; round < 40; ++round) {
      std::optional<Client> client = Client::host();
      const auto witness = std::make_shared<int>();
      std::atomic<bool> is_abandoned = false;
      std::array<float, 4> memory{};
      Event done;
      {
        const std::optional<Client> for_kernel = round % 2 == 0 ? client : std::nullopt;
        const std::optional<Client> for_release = round % 2 == 1 ? client : std::nullopt;
        const CustomKernel hook = [for_kernel, witness, &is_abandoned](const CallContext&) {
          is_abandoned.wait(false);
        };
        static const Executable executable = calling_hook(*client);
        const Array x =
            client->wrap(executable.parameter("x"), std::array<void*, 1>{memory.data()}, [for_release, witness] {});
        std::array<Array, 1> results;
        done = client->load(executable, {{{"hook", hook}}}).execute({&x, 1}, results);
      }
      client.reset();
      is_abandoned = true;
      is_abandoned.notify_all();
      done.wait();
      CHECK(witness.use_count() == 1);
    }
  }

  TEST_CASE("the exception of a failed call lives no longer than its events") {
    struct Failure {
      std::shared_ptr<int> witness;
    };
    const Client client = Client::host();
    const auto witness = std::make_shared<int>();
    const CustomKernel hook = [&](const CallContext&) { throw Failure{witness}; };
    const LoadedExecutable failing = client.load(calling_hook(client), {{{"hook", hook}}});
    const Array x = client.zeros(failing.executable().parameter("x"));
    const Array first = failing(x)[0];
    for (int call = 0; call < 100; ++call) CHECK_THROWS_AS(failing(x)[0].ready().wait(), Failure);
    CHECK(witness.use_count() < 10);
    CHECK_THROWS_AS(first.ready().wait(), Failure);
  }

  TEST_CASE("the moves of an all-gather or an all-to-all grow with the devices, not with their pairs") {
    constexpr std::int64_t devices = 64;
    const Client client = Client::host({.devices = devices});
    const Mesh mesh{{"x", devices}};
    for (const Sharding& to : {mesh.shard(), mesh.shard(whole, "x")}) {
      const ReshardPlan plan = plan_reshard({{f32, {devices, devices}}, mesh.shard("x"), to}, {.strategy = "direct"});
      CHECK_NO_FAULT(reshard_fault(client, plan));
      const detail::StoredArray source{0, plan.problem().from().tile_type(), plan.problem().from().shard(0).strides};
      const detail::StoredArray target{1, plan.problem().to().tile_type(), plan.problem().to().shard(0).strides};
      const detail::Communication step{std::make_shared<const detail::Schedule>(plan.schedule()), {source}, target};
      const detail::Transfers transfers =
          expand_transfers(step, {}, {mesh.devices(), 1, mesh.devices()}, client.state());
      CHECK(transfers.phases.at(0).local.moves.size() == devices);
    }
  }
}

}  // namespace
}  // namespace tessera::test
