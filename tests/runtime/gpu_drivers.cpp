// The CUDA and HIP drivers against the double in tests/doubles.

#include <tessera/reshard.hpp>

#include "doubles/gpu.hpp"
#include "support/check.hpp"

namespace tessera::test {
namespace {

Client open(const doubles::Settings& settings, GpuOptions options = {}) {
  doubles::reset(settings);
  options.libraries.insert({{"driver", TESSERA_GPU_DOUBLE}, {"blas", TESSERA_GPU_DOUBLE}});
  return Client::on(settings.is_hip ? "hip" : "cuda", {.devices = 8, .gpu = options});
}

void check_clean() {
  CHECK_NO_FAULT(detail::separated(doubles::record().violations, "\n"));
  CHECK(doubles::record().live == 0);
}

int calls(const std::string& name) { return doubles::record().calls[name]; }

ReshardPlan transposition() {
  const Mesh mesh{{"x", 2}};
  return plan_reshard({i32, {2, 2}}, mesh.shard("x", whole), mesh.shard(whole, "x"));
}

/// Loads and runs a compiled program, and then a reshard, each several times.
void use(const Client& client, const Executable& executable) {
  const LoadedExecutable step = client.load(executable);
  const PreparedReshard reshard = client.prepare(transposition());
  const Array x = client.zeros(executable.parameter("x"));
  const Array from = client.put(std::vector{1, 2, 3, 4}, transposition().problem().from());
  for (int n = 0; n < 3; ++n) {
    step(x)[0].ready().wait();
    Array to;
    reshard.execute(from, to);
    if (to.to_vector<int>() != std::vector{1, 2, 3, 4}) throw std::logic_error("the reshard is wrong");
  }
}

TEST_SUITE("doubles") {
  TEST_CASE("a missing driver is named") {
    CHECK_REFUSED("/nowhere/libcuda.so",
                  Client::on("cuda", {.gpu = {.libraries = {{"driver", "/nowhere/libcuda.so"}}}}));
    CHECK_REFUSED("lacks hipInit", Client::on("hip", {.gpu = {.libraries = {{"driver", "libm.so.6"}}}}));
    CHECK_REFUSED("valid: host, cuda, hip, opencl", Client::on("metal"));
    CHECK_REFUSED("finds no GPU", open({.gpus = 0}));
    CHECK_REFUSED("not different GPUs of the 2", open({.gpus = 2}, {.ordinals = {2}}));
    CHECK_REFUSED("cannot read the memory of GPU 1", open({.gpus = 2, .peers = false}));
    check_clean();
  }

  TEST_CASE("reshards are right on one GPU and across several") {
    for (const bool is_hip : {false, true}) {
      for (const int gpus : {1, 3}) {
        {
          const Client client = open({is_hip, gpus});
          CHECK(client.topology().target().processor == (is_hip ? "gfx942" : "sm_90"));
          CHECK(client.gpu_of(4) == 4 % gpus);
          for (std::uint64_t seed = 0; seed < 100; ++seed) {
            Random random(seed);
            CHECK_NO_FAULT(reshard_fault(client, plan_reshard(random_problem(random))));
          }
          CHECK(calls("allocate_pinned") > 0);
        }
        check_clean();
      }
    }
  }

  TEST_CASE("a failure of any call is an error, and leaks nothing") {
    for (const bool is_hip : {false, true}) {
      for (const int gpus : {1, 2}) {
        const Executable executable = Compiler().compile(increment(), open({is_hip}).topology());
        use(open({is_hip, gpus}), executable);
        check_clean();
        for (const auto& [name, count] : doubles::record().calls) {
          // What frees or restores has nobody to tell.
          const auto starts = [&name = name](const char* word) { return name.starts_with(word); };
          if (std::ranges::any_of(
                  std::array{"destroy", "free", "unload", "release", "pop", "push", "set_device", "current"}, starts))
            continue;
          for (const int skip : {0, count / 2, count - 1}) {
            const std::string failing = name;
            CAPTURE(failing);
            CAPTURE(skip);
            CHECK_REFUSED("(719)", use(open({is_hip, gpus, std::size_t{1} << 30, true, failing, skip}), executable));
            check_clean();
          }
        }
      }
    }
  }

  TEST_CASE("after a failed call or a full GPU, the client still works") {
    {
      const Client client = open({.memory = 1 << 20});
      const Executable executable = Compiler().compile(increment(), client.topology());
      const Array result = [&] {
        const Array x = client.zeros(executable.parameter("x"));
        doubles::settings().failing = "finish_stream";
        doubles::settings().skip = calls("finish_stream");
        return client.load(executable)(x)[0];
      }();
      CHECK_REFUSED("cuStreamSynchronize failed on GPU 0: CUDA_ERROR_LAUNCH_FAILED", result.ready().wait());
      CHECK_REFUSED("out of memory: device 0", client.zeros({{u8, {2 << 20}}, {}}));
      // The pool gives back what it keeps when the GPU is full.
      for (const std::int64_t bytes : {700'000, 800'000}) client.zeros({{u8, {bytes}}, {}});
      const int before = calls("allocate");
      client.zeros({{u8, {800'000}}, {}});
      CHECK(calls("allocate") == before);
      CHECK_NOTHROW(use(client, executable));
      CHECK_REFUSED("this GPU lacks that architecture: it is sm_90",
                    client.load(Compiler().compile(increment(), Topology::cuda("sm_100", {1, 2}))));
    }
    check_clean();
  }

  TEST_CASE("calls replay as a graph, also with new buffers") {
    {
      const Client client = open({});
      const PreparedReshard reshard = client.prepare(transposition());
      std::vector<Array> kept;
      for (int n = 0; n < 8; ++n) {
        kept.push_back(client.put(std::vector{n, 2, 3, 4}, transposition().problem().from()));
        Array to;
        reshard.execute(kept.back(), to);
        CHECK(to.to_vector<int>() == std::vector{n, 2, 3, 4});
        kept.push_back(to);
      }
      CHECK((calls("instantiate_graph") == 4 && calls("update_instance") == 3));
      const int launches = calls("launch");
      reshard.execute(kept.end()[-2], kept.back()).wait();
      CHECK((calls("launch") == launches && calls("launch_instance") == 8));
    }
    check_clean();
  }

  TEST_CASE("large products go to cuBLASLt, in any order of their operands") {
    for (const char* equation : {"bik,bkj->bij", "bki,bjk->bij"}) {
      const Builder builder;
      const bool plain = equation[1] == 'i';
      const Value a = builder.parameter("a", {f32, plain ? Dims{2, 40, 3} : Dims{2, 3, 40}});
      const Value b = builder.parameter("b", {f32, plain ? Dims{2, 3, 36} : Dims{2, 36, 3}});
      const Computation program = builder.build({einsum(equation, a, b)});
      ProcessorTraits small = make_target(Topology::cuda("sm_90").target())->traits();
      small.task_instructions = 8;
      doubles::reset({});
      {
        Machine machine("cuda", {.gpu = {.libraries = {{"driver", TESSERA_GPU_DOUBLE}, {"blas", TESSERA_GPU_DOUBLE}}}});
        CHECK_NO_FAULT(fault_of(program, {.traits = small, .machine = &machine}));
        CHECK((calls("multiply") == 1 && calls("launch") == 0));
        doubles::settings() = {.failing = "multiply", .skip = 1, .status = 15};
        run(program, arguments_for(program), {.traits = small, .machine = &machine});
        CHECK(calls("launch") == 1);
      }
      check_clean();
    }
  }

  TEST_CASE("a user's context, stream and device pointers") {
    {
      doubles::reset({.gpus = 2});
      const Client client =
          open({.gpus = 2}, {.context = doubles::users_context(1), .stream = doubles::users_stream()});
      CHECK((calls("retain_context") == 0 && client.gpu_of(0) == 1));
      const Array owner = client.put(std::vector{1, 2, 3, 4}, transposition().problem().from());
      const int waits = calls("wait_for_event");
      Array to;
      client.prepare(transposition())
          .execute(client.wrap(owner.spec(), std::array{owner.shard_data(1), owner.shard_data(0)}), to)
          .wait();
      CHECK(calls("wait_for_event") == waits + 1);
      CHECK(to.to_vector<int>() == std::vector{3, 4, 1, 2});
      CHECK_REFUSED("belongs to another client", Client::host({.devices = 2}).reshard(owner, owner.spec()));
    }
    check_clean();
  }
}

}  // namespace
}  // namespace tessera::test
