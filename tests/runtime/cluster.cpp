// Runs under mpirun, by cluster.sh. Each case needs a cluster of its own, so a run has one.

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <dlfcn.h>
#include <mpi.h>

#include <csignal>
#include <thread>

#include <tessera/reshard.hpp>

#include "runtime/exec/loaded_image.hpp"
#include "runtime/on_simulator.hpp"
#include "support/files.hpp"
#include "support/generator.hpp"
#include "support/saving.hpp"

namespace tessera::test {
namespace {

void check_reshards(const Client& client) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    Random random(seed);
    CHECK_NO_FAULT(reshard_fault(client, plan_reshard(random_problem(random))));
  }
  // Large enough for several batches: a gather, an all-to-all, and sums.
  const Mesh mesh{{"x", client.topology().devices()}};
  for (const auto& [from, to] : {std::pair(mesh.shard("x"), mesh.shard()),
                                 {mesh.shard("x"), mesh.shard(whole, "x")},
                                 {mesh.shard().with_unreduced("x"), mesh.shard("x")}})
    CHECK_NO_FAULT(reshard_fault(client, plan_reshard({f64, {96, from.unreduced().empty() ? 1801 : 601}}, from, to)));
}

/// Each process has GPUs of its own.
Client over_nccl(const Cluster& cluster, const GpuOptions& options = {}) {
  simulator::reset({.prints_faults = true});
  return Client::on("cuda", {.devices = 8 / cluster.size(), .cluster = cluster, .gpu = on_simulator("cuda", options)});
}

/// Sums over the processes, after process 1 has called `mischief` from a custom call.
void sum_after(void (*mischief)()) {
  const Cluster cluster = Cluster::mpi({.timeout_seconds = 1});
  const Client client = Client::host({.cluster = cluster});
  const Builder builder;
  const Value x = builder.parameter("x", {f32, {cluster.size()}}, Mesh{{"x", cluster.size()}}.shard("x"));
  const Computation program =
      builder.build({sum(custom_call(builder, "hook", {x}, {x.type()}, {.rule = "i->i", .aliases = {{0, 0}}})[0])});
  const CustomKernel hook = [&](const CallContext& call) {
    if (call.device == 1) mischief();
  };
  const LoadedExecutable step = client.load(Compiler().compile(program, client.topology()), {{{"hook", hook}}});
  step(client.zeros(step.executable().parameter("x")))[0].ready().wait();
}

TEST_CASE("results") {
  const Cluster cluster = Cluster::mpi();
  Machine machine("host", {.cluster = cluster});
  const Client& client = machine.with(8);
  CHECK(client.local_devices() ==
        Interval{8 / cluster.size() * cluster.rank(), 8 / cluster.size() * (cluster.rank() + 1)});
  check_reshards(client);
  for (std::uint64_t seed = 0; seed < 20; ++seed) CHECK_NO_FAULT(check_generated(seed, machine));

  const Array split = client.zeros({{f32, {8}}, Mesh{{"x", 8}}.shard("x")});
  CHECK_REFUSED("is not here; reshard the array first", split.to_vector<float>());
  CHECK(cluster.gather(std::string(cluster.rank(), 'x')).size() == (cluster.rank() == 0 ? cluster.size() : 0));
}

TEST_CASE("checkpoints") {
  const Cluster cluster = Cluster::mpi();
  const Client client = Client::host({.devices = 8 / cluster.size(), .cluster = cluster});
  const detail::TemporaryFolder own;
  const std::string path = cluster.all_gather(own / "state")[0];
  for (std::uint64_t seed = 0; seed < 4; ++seed) CHECK_NO_FAULT(round_trip_fault(client, path, seed));

  const Array array = client.zeros({{f32, {8}}, Mesh{{"x", 8}}.shard("x")});
  CHECK_REFUSED("the processes differ", client.save_checkpoint(path, {{fmt::to_string(cluster.rank()), array}}));
  CHECK_REFUSED("'w' of a checkpoint is empty",
                client.save_checkpoint(path, {{"w", cluster.rank() == 1 ? Array() : array}}));
  CHECK(Checkpoint::open(path).metadata().at("seed") == "3");
  cluster.all_gather("");  // The folder is the first process's.
}

TEST_CASE("plans") {
  const Cluster cluster = Cluster::mpi();
  const Client client = Client::host({.devices = 2, .cluster = cluster});
  const Mesh mesh{{"process", cluster.size()}, {"local", 2}};
  const Builder builder;
  const Value x = builder.parameter("x", {f32, {4096, 4096}}, mesh.shard(Split{"process", "local"}));
  const Value other = builder.parameter("other", {f32, {64, 64}}, mesh.shard());
  const Executable executable =
      Compiler().compile(builder.build({matmul(other, other), {"", x, mesh.shard()}}), client.topology());
  client.load(executable);
  const detail::Script script = executable.image()->script.value_or(detail::Script{});
  REQUIRE(script.blocks[0].size() == 2);

  // Both devices of a process need the other processes' rows, which cross once, through little memory.
  const auto& gather = std::get<detail::Communication>(script.blocks[0][0].action);
  const detail::Transfers transfers =
      detail::expand_transfers(gather, script, executable.image()->assignment, client.state());
  std::int64_t received = 0;
  for (const detail::Transfers::Batch& batch : transfers.phases[0].batches) {
    CHECK(batch.posts.at(0).pattern == detail::Post::Pattern::all_gather);
    for (const detail::Message& message : batch.posts.at(0).receives)
      received += message.peer == cluster.rank() ? 0 : message.bytes;
  }
  CHECK(received == x.type().bytes() / cluster.size() * (cluster.size() - 1));
  CHECK(transfers.phases.at(1).batches.empty());
  CHECK(transfers.box_bytes <= 4 << 20);

  // The gather comes second in the program, but starts first and ends last.
  const auto profile = std::make_shared<Profile>();
  std::array<Array, 2> results;
  client.load(executable)
      .execute(std::array{client.zeros(executable.parameter("x")), client.zeros(executable.parameter("other"))},
               results, {.profile = profile})
      .wait();
  CHECK((profile->steps.at(1).step == 0 && profile->steps[1].start <= profile->steps[0].start));
}

TEST_CASE("communicator") {
  int level = 0;
  int rank = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &pair);
  {
    const Cluster cluster = Cluster::mpi({.communicator = static_cast<const void*>(&pair)});
    CHECK(cluster.all_gather(std::to_string(rank)) ==
          std::vector{std::to_string(rank % 2), std::to_string(rank % 2 + 2)});
  }
  CHECK(MPI_Finalize() == MPI_SUCCESS);
}

TEST_CASE("nccl") {
  const Cluster cluster = Cluster::mpi();
  check_reshards(over_nccl(cluster));
  CHECK((calls("send") > 0 && calls("all_gather") > 0 && calls("all_reduce") == 0));
  check_clean();
}

TEST_CASE("sums by nccl") {
  const Cluster cluster = Cluster::mpi();
  {
    const Client client = over_nccl(cluster, {.library_sums = true});
    const Mesh mesh{{"x", 4}, {"y", 2}};
    for (const DType dtype : {f32, bf16, f64}) {
      for (const Sharding& to : {mesh.shard(), mesh.shard("y")})
        CHECK_NO_FAULT(reshard_fault(client, plan_reshard({dtype, {6, 50}}, to.with_unreduced("x"), to)));
    }
    // Each GPU of the process takes part.
    CHECK(calls("all_reduce") >= 6 * client.local_devices().size());
    check_reshards(client);
  }
  check_clean();
}

TEST_CASE("programs over nccl and rccl") {
  const Cluster cluster = Cluster::mpi();
  for (const char* platform : simulated_platforms) {
    simulator::reset({});
    Machine machine(platform, {.cluster = cluster, .gpu = on_simulator(platform, {.ordinals = {cluster.rank()}})});
    for (std::uint64_t seed = 0; seed < 10; ++seed) CHECK_NO_FAULT(check_generated(seed, machine));
    CHECK(calls("send") + calls("all_gather") > 0);
  }
  check_clean();
}

TEST_CASE("gpus without nccl") {
  simulator::reset({.gpus = 1});
  const GpuOptions gpu = on_simulator("cuda", {.libraries = {{"collectives", ""}}});
  check_reshards(Client::on("cuda", {.devices = 4, .cluster = Cluster::mpi(), .gpu = gpu}));
  CHECK_NO_FAULT(detail::separated(simulator::record().faults, "\n"));
}

TEST_CASE("mismatch") {
  const Cluster cluster = Cluster::mpi({.timeout_seconds = 20});
  const Client client = Client::host({.cluster = cluster});
  const Mesh many{{"x", 2 * cluster.size()}};
  CHECK_REFUSED("needs 4 devices, but the client has 2: 2 processes of 1",
                client.prepare(plan_reshard({f32, {8}}, many.shard("x"), many.shard())));
  CHECK_REFUSED("the processes load different executables",
                client.load(Compiler().compile(cluster.rank() == 0 ? increment() : increment({}), client.topology())));
  CHECK_REFUSED("all need the same", Client::host({.devices = 1 + cluster.rank(), .cluster = cluster}));
}

TEST_CASE("threads") {
  std::thread([] { CHECK(Cluster::mpi().all_gather("here").size() == 2); }).join();
  int is_main = 1;
  MPI_Is_thread_main(&is_main);
  CHECK(is_main == 0);
  CHECK(dlsym(RTLD_DEFAULT, "tessera_make_mpi_network") != nullptr);
}

// Process 1 exits with an error, and must not wait for the others.
TEST_CASE("exit") {
  const Cluster cluster = Cluster::mpi();
  if (cluster.rank() != 1) std::this_thread::sleep_for(std::chrono::minutes(5));
  FAIL_CHECK("leaving early");
}

// These end with the exception, which cluster.sh looks for.
TEST_CASE("error") {
  sum_after([] { throw std::runtime_error("the disk is on fire"); });
}
TEST_CASE("refused call") {
  const Cluster cluster = Cluster::mpi({.timeout_seconds = 20});
  const Client client = Client::host({.cluster = cluster});
  const Mesh mesh{{"x", cluster.size()}};
  const ReshardPlan plan = plan_reshard({f32, {8}}, mesh.shard("x"), mesh.shard());
  const PreparedReshard gather = client.prepare(plan);
  Array to;
  CHECK_THROWS(gather.execute(cluster.rank() == 1 ? Array() : client.zeros(plan.problem().from()), to).wait());
  gather.execute(client.zeros(plan.problem().from()), to).wait();
}
TEST_CASE("stall") {
  sum_after([] { std::this_thread::sleep_for(std::chrono::seconds(4)); });
}
TEST_CASE("kill") {
  sum_after([] { static_cast<void>(std::raise(SIGKILL)); });
}
TEST_CASE("nccl failure") {
  const Client client = over_nccl(Cluster::mpi());
  fail_next("nccl");
  check_reshards(client);
}

}  // namespace
}  // namespace tessera::test
