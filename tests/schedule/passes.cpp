#include "support/passes.hpp"

#include "image/print.hpp"

namespace tessera::test {
namespace {

using detail::Buffer;
using detail::Script;
using detail::Step;

constexpr std::int64_t large = 1 << 20;

Step kernel(const char* label, std::int64_t from, std::int64_t to) {
  return {label, detail::Launch{{0, {from, to}, {detail::Access::read, detail::Access::write}}}};
}

Step transfer(std::int64_t from, std::int64_t to, std::int64_t bytes = large) {
  const TensorType type(u8, {bytes});
  return {"transfer", detail::Communication{.sources = {{from, type}}, .target = {to, type}}};
}

/// With so many large buffers, of which the first `arguments` are no temporaries.
Script script_of(std::int64_t buffers, std::int64_t arguments, std::vector<std::vector<Step>> blocks) {
  Script script{.buffers = std::vector(buffers, Buffer{.bytes = large}), .blocks = std::move(blocks)};
  for (std::int64_t n = 0; n < arguments; ++n) script.buffers[n].kind = Buffer::Kind::argument;
  return script;
}

std::string scheduled(Script script, double spare_memory) {
  schedule_steps(script, spare_memory);
  return '\n' + block_text(script, 0, "");
}

/// The offsets of the temporaries, in large buffers.
Dims places_in(Script script) {
  place_buffers(script);
  std::erase_if(script.buffers, [](const Buffer& buffer) { return buffer.kind != Buffer::Kind::temporary; });
  return detail::mapped(script.buffers, [](const Buffer& buffer) { return buffer.index / large; });
}

/// Each step reads an earlier buffer, and writes a new one of any size.
Script random_script(std::uint64_t seed) {
  constexpr std::int64_t steps = 12;
  Random random(seed);
  Script script = script_of(steps + 1, 1, {{}});
  for (std::int64_t to = 1; to <= steps; ++to) {
    const std::int64_t from = random.between(0, to - 1);
    script.buffers[to].bytes = random.between(1, 4) * large;
    script.blocks[0].push_back(random.one_in(3) ? transfer(from, to) : kernel("", from, to));
  }
  return script;
}

/// Whether one of two steps writes a byte of the arena that the other uses.
bool collide(const Step& first, const Step& second, const Script& script) {
  for (const auto& [mine, my_access] : uses_of(first)) {
    for (const auto& [theirs, their_access] : uses_of(second)) {
      const Buffer& a = script.buffers[mine];
      const Buffer& b = script.buffers[theirs];
      const bool are_placed = a.kind == Buffer::Kind::temporary && b.kind == Buffer::Kind::temporary;
      const bool overlap = are_placed && a.index < b.index + b.bytes && b.index < a.index + a.bytes;
      if (overlap && (writes(my_access) || writes(their_access))) return true;
    }
  }
  return false;
}

bool disturbs_a_transfer(const Script& script) {
  const Step* running = nullptr;
  for (const Step& step : script.blocks[0]) {
    if (running != nullptr && detail::contains(step.waits, running - script.blocks[0].data())) running = nullptr;
    if (running != nullptr && collide(*running, step, script)) return true;
    if (step.stream == detail::StepStream::transfer) running = &step;
  }
  return false;
}

std::string coalesced(const Computation& program, std::int64_t block = 0) {
  return labels_of(staged(program, *backend_of(avx2())), block);
}

TEST_SUITE("passes") {
  TEST_CASE("each layer's keys are written before the next layer starts") {
    const auto temporaries = [](std::int64_t layers, bool is_stacked) {
      const Builder builder;
      Value x = builder.parameter("x", {f32, {256, 256}});
      Values keys;
      for (std::int64_t layer = 0; layer < layers; ++layer) {
        keys.push_back(matmul(x, x));
        x = softmax(keys.back(), 0);
      }
      std::vector<Result> results{x};
      const Value start = builder.parameter("start", i32);
      for (const Value& own : is_stacked ? Values{} : keys) {
        const Value cache = builder.parameter("", {f32, {512, 256}}, {.aliases = std::ssize(results)});
        results.emplace_back(dynamic_update_slice(cache, own, {start, builder.full(i32, 0)}));
      }
      if (is_stacked) results.emplace_back(stack(keys, 0));
      return Compiler().compile(builder.build(results), avx2()).figures().temp_bytes;
    };
    const std::int64_t one_layer = TensorType(f32, {256, 256}).bytes();
    for (const bool is_stacked : {false, true})
      CHECK(temporaries(12, is_stacked) < temporaries(6, is_stacked) + one_layer);
  }

  TEST_CASE("coalesce updates a donated argument in place, and copies one that is not") {
    const auto update = [](bool donated) {
      const Builder builder;
      const Value cache = builder.parameter("cache", {f32, {64}}, {.donated = donated});
      const Value at = builder.parameter("at", TensorType(i32));
      return builder.build({dynamic_update_slice(cache, builder.parameter("row", {f32, {4}}), {at})});
    };
    CHECK(coalesced(update(true)) == "scatter f32[64]");
    CHECK(coalesced(update(false)) == "copy | scatter f32[64]");
  }

  TEST_CASE("coalesce keeps the state of a loop in one buffer, unless a trip reads other elements than it writes") {
    const auto loop = [](const std::function<Value(const Value&)>& step) {
      const Builder builder;
      const auto body = [&](const Value&, const Values& now) { return Values{step(now[0])}; };
      return builder.build({for_loop(99, {builder.parameter("x", {f32, {64}})}, body)[0]});
    };
    CHECK_FALSE(mentions(coalesced(loop([](const Value& x) { return sin(x); }), 1), "copy"));
    CHECK(mentions(coalesced(loop([](const Value& x) { return sin(reverse(x, {0})); }), 1), "copy"));
  }

  TEST_CASE("coalesce keeps a copy between two kinds of memory") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {64}});
    CHECK(coalesced(builder.build({sin(place(x, MemoryKind::pinned_host))})) == "copy | sine f32[64]");
  }

  TEST_CASE("schedule starts a transfer once its source is written, and waits where its target is read") {
    const Script script = script_of(7, 7,
                                    {{kernel("source", 0, 1), kernel("before", 1, 2), transfer(1, 3),
                                      kernel("after", 2, 4), kernel("user", 3, 5)}});
    CHECK(scheduled(script, 0) == R"(
0. source  reads b0  writes b1
1. transfer  reads b1  writes b3  on the transfer stream  after step 0
2. before  reads b1  writes b2
3. after  reads b2  writes b4
4. user  reads b3  writes b5  after step 1
)");
  }

  TEST_CASE("schedule passes no step that overwrites the source, no other transfer and no loop") {
    for (const Step& obstacle : {kernel("writer", 2, 0), transfer(2, 3), Step{"loop", detail::CountedLoop{2, 1}}}) {
      const Script script = script_of(4, 4, {{transfer(0, 1), obstacle}, {}});
      CHECK(scheduled(script, 1) == '\n' + block_text(script, 0, ""));
    }
  }

  TEST_CASE("schedule overlaps no small transfer, and spends only the memory that it may") {
    const auto overlaps = [](std::int64_t bytes, double spare_memory) {
      const Script script = script_of(
          5, 3, {{kernel("first", 0, 3), kernel("second", 3, 1), transfer(0, 4, bytes), kernel("user", 4, 2)}});
      return mentions(scheduled(script, spare_memory), "on the transfer stream");
    };
    CHECK(overlaps(large, 1));
    CHECK_FALSE(overlaps(large, 0.5));
    CHECK_FALSE(overlaps(100, 1));
  }

  TEST_CASE("place reuses a buffer after its last step, and not in it") {
    const Script chain =
        script_of(5, 1, {{kernel("", 0, 1), kernel("", 1, 2), kernel("", 2, 3), kernel("", 3, 4), kernel("", 4, 0)}});
    CHECK(places_in(chain) == Dims{0, 1, 0, 1});
  }

  TEST_CASE("place joins gaps that are next to each other") {
    Script script =
        script_of(5, 1, {{kernel("", 0, 1), kernel("", 0, 2), kernel("", 2, 3), kernel("", 1, 0), kernel("", 3, 4)}});
    script.buffers[4].bytes = 2 * large;
    CHECK(places_in(script) == Dims{0, 1, 2, 0});
  }

  TEST_CASE("random scripts need no more memory once they are scheduled, and nothing touches a running transfer's") {
    for (std::uint64_t seed = 0; seed < 300; ++seed) {
      CAPTURE(seed);
      Script script = random_script(seed);
      place_buffers(script);
      const std::int64_t before = temp_bytes(script);
      schedule_steps(script, 0);
      place_buffers(script);
      CHECK(temp_bytes(script) <= before);
      CHECK_FALSE(disturbs_a_transfer(script));
    }
  }

  TEST_CASE("place keeps what a loop reads until the loop has ended") {
    const Step loop{"loop", detail::CountedLoop{2, 1}};
    const Script script =
        script_of(3, 1, {{kernel("", 0, 1), loop}, {kernel("", 1, 0), kernel("", 0, 2), kernel("", 2, 0)}});
    CHECK(places_in(script) == Dims{0, 1});
  }

  TEST_CASE("place keeps the source of a transfer until a step waits for it") {
    Script script =
        script_of(5, 2, {{kernel("", 0, 2), transfer(2, 1), kernel("", 0, 3), kernel("", 3, 0), kernel("", 1, 4)}});
    CHECK(places_in(script) == Dims{0, 0, 0});
    script.blocks[0][1].stream = detail::StepStream::transfer;
    script.blocks[0][4].waits = {1};
    CHECK(places_in(script) == Dims{0, 1, 0});
  }
}

}  // namespace
}  // namespace tessera::test
