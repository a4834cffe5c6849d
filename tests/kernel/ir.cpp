// The kernel IR by itself: its text, its rules, and that every backend runs what it can say.

#include "compiler/generate_code.hpp"
#include "kernel/written.hpp"
#include "runtime/on_simulator.hpp"
#include "support/passes.hpp"

namespace tessera::test {
namespace {

using detail::Kernel;
using detail::Stage;
using detail::TileLoop;
using detail::written::OnlineSoftmax;
using detail::written::PipelinedProduct;

/// Runs a kernel whose arguments are the parameters of `ports` and then its one result.
Tensor run_kernel(const Kernel& kernel, const Computation& ports, const Tensors& arguments, const Client& client) {
  const std::unique_ptr<Target> target = make_target(client.topology().target());
  const std::unique_ptr<detail::Backend> backend = detail::make_backend(target->traits(), {});
  detail::KernelTable table;
  const detail::KernelCall call = backend->add_kernel({kernel, detail::sequence(kernel.arguments())}, {}, table);
  verify(table.kernels[0]);

  detail::ScriptWithKernels lowered{{.blocks = {{{"written", detail::Launch{call}}}}, .kernels = table.infos},
                                    table.kernels};
  std::vector<detail::Buffer>& buffers = lowered.script.buffers;
  for (const Tensor& argument : arguments)
    buffers.push_back({detail::Buffer::Kind::argument, std::ssize(buffers), argument.type.bytes()});
  buffers.push_back({detail::Buffer::Kind::result, 0, ports.results()[0].type.bytes()});
  generate_code(lowered, *backend, *target, {.verify = true}, {"", ""});

  detail::Image image =
      *Compiler().compile(ports, client.topology(), CompileOptions().set("stop_after=layouts")).image();
  image.script = lowered.script;
  std::vector<Array> arrays;
  for (const NamedSpec& port : image.parameters) arrays.push_back(put(client, arguments[arrays.size()], port.spec));
  Array result;
  client.load(Executable(std::make_shared<const detail::Image>(image))).execute(arrays, {&result, 1}).wait();
  return read(result);
}

void on_each_backend(const std::function<void(const Client&)>& test) {
  test(Client::host());
  for (const char* platform : simulated_platforms) {
    CAPTURE(platform);
    test(open(platform, {.gpus = 1}));
    check_clean();
  }
}

TileLoop& loop_of(Kernel& kernel) { return std::get<TileLoop>(kernel.body[1]); }
Stage& stage_of(Kernel& kernel, int number) { return std::get<Stage>(loop_of(kernel).body[number]); }

/// Verifies the online softmax after a change.
void verify_after(const std::function<void(Kernel&)>& change) {
  Kernel kernel = OnlineSoftmax::kernel();
  change(kernel);
  verify(kernel);
}

TEST_SUITE("passes") {
  TEST_CASE("the text of a kernel has its loops, their bounds and what they carry") {
    CHECK(to_text(OnlineSoftmax::kernel()) == R"(grid [5]
  b0: f32[1920] global
  b1: i32[5] global
  b2: f32[5] global
  b3: f32[1] local
  b4: f32[1] local
  b5: f32[1] local
  map
    b3[0] = f32(-inf)
    b4[0] = f32(0)
  for k0 < min(4, floor(index(b1[t0], 0 to 384) + 95, 96)) carrying b3 b4
    reduce by max over reduced i0 < min(96, -96 k0 + index(b1[t0], 0 to 384))
      %0 = maximum(s0, b0[96 k0 + 384 t0 + i0])
      %1 = maximum(s0, b3[0])
      s0 = f32(-inf), then %0
      b5[0] = %1
    reduce by sum over reduced i0 < min(96, -96 k0 + index(b1[t0], 0 to 384))
      %0 = subtract(b0[96 k0 + 384 t0 + i0], b5[0])
      %1 = exponential(%0)
      %2 = add(s0, %1)
      %3 = subtract(b3[0], b5[0])
      %4 = exponential(%3)
      %5 = multiply(b4[0], %4)
      %6 = add(%5, s0)
      s0 = f32(0), then %2
      b4[0] = %6
    map
      b3[0] = b5[0]
  map
    %0 = log(b4[0])
    %1 = add(b3[0], %0)
    b2[t0] = %1
)");
  }

  TEST_CASE("the verifier names the rule that a kernel breaks") {
    using K = Kernel&;
    CHECK_NOTHROW(verify_after([](K) {}));
    CHECK_REFUSED("which the loop does not carry", verify_after([](K any) { loop_of(any).carried.pop_back(); }));
    CHECK_REFUSED("carries what is no tile", verify_after([](K any) { loop_of(any).carried.push_back(0); }));
    CHECK_REFUSED("read before it is written", verify_after([](K any) { any.body.erase(any.body.begin()); }));
    CHECK_REFUSED("a trip does not fit", verify_after([](K any) { loop_of(any).extent = 3; }));
    CHECK_REFUSED("does not fit the grid", verify_after([](K any) { any.grid = {4}; }));
    CHECK_REFUSED("another type than its buffer", verify_after([](K any) { any.buffers[0].dtype = i32; }));
    CHECK_REFUSED("outside its buffer", verify_after([](K any) { any.buffers[2].elements = 4; }));
    CHECK_REFUSED("no such buffer", verify_after([](K any) { any.buffers.pop_back(); }));
    CHECK_REFUSED("before it is defined", verify_after([](K any) { stage_of(any, 2).stores[0].value = 9; }));
    CHECK_REFUSED("accumulator changes its type, or is missing",
                  verify_after([](K any) { stage_of(any, 0).next.clear(); }));
    CHECK_REFUSED("each loop once", verify_after([](K any) { stage_of(any, 0).mapping.order = {0, 0}; }));
    CHECK_REFUSED("arguments do not come first",
                  verify_after([](K any) { any.buffers[1].space = detail::Space::local; }));
  }

  TEST_CASE("an online softmax is an ordinary kernel, and does not read past a row's length") {
    constexpr std::int64_t width = OnlineSoftmax::width;
    const Numbers lengths{0, 1, 96, 203, width};
    Numbers scores;
    Numbers expected;
    for (const double length : lengths) {
      double sum = 0;
      for (int n = 0; n < width; ++n) {
        const double score = n < length ? n * 37 % 101 + n / 4.0 : NAN;  // The maximum rises from tile to tile.
        scores.push_back(score);
        sum += n < length ? std::exp(score) : 0;
      }
      expected.push_back(std::log(sum));
    }
    const Builder builder;
    const Value x = builder.parameter("scores", {f32, {OnlineSoftmax::rows, width}});
    const Value ends = builder.parameter("lengths", {i32, {OnlineSoftmax::rows}});
    const Tensors arguments{tensor_of(x.type(), scores), tensor_of(ends.type(), lengths)};

    on_each_backend([&](const Client& client) {
      const Tensor result = run_kernel(OnlineSoftmax::kernel(), builder.build({sum(x, {1})}), arguments, client);
      CHECK(detail::to_double(f32, result.elements[0]) == -HUGE_VAL);
      for (std::size_t row = 1; row < lengths.size(); ++row)
        CHECK(detail::to_double(f32, result.elements[row]) == doctest::Approx(expected[row]).epsilon(1e-6));
    });
  }

  TEST_CASE("a pipelined product is an ordinary kernel") {
    const Builder builder;
    const Value a = builder.parameter("a", {f32, {PipelinedProduct::side, PipelinedProduct::depth}});
    const Value b = builder.parameter("b", {f32, {PipelinedProduct::depth, PipelinedProduct::side}});
    const Computation product = builder.build({matmul(a, b)});
    const Tensors arguments = arguments_for(product);
    const Tensor expected = interpret(product.program(), arguments)[0];
    on_each_backend([&](const Client& client) {
      CHECK((run_kernel(PipelinedProduct::kernel(), product, arguments, client) == expected));
    });
  }
}

}  // namespace
}  // namespace tessera::test
