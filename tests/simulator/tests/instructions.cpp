// What instructions compute and what they count for. The expected values are worked out from the PTX manual.

#include "simulator/tests/device.hpp"

namespace tessera::test {
namespace {

/// What each thread has in `%r0` at the end.
Words outcome(std::string_view body, unsigned threads = 1) {
  Device device;
  CHECK_NO_FAULT(device.run(std::string(body) + "st.global.b32 [%bt], %r0;", {1, threads}));
  return device.start_of_b(threads);
}

simulator::Counts counts_of(std::string_view body, Grid grid = {1, 32}, int64_t sampled_blocks = 0) {
  Device device({.counts = true, .sampled_blocks = sampled_blocks});
  CHECK_NO_FAULT(device.run(body, grid));
  return simulator::record().counts.at(0);
}

TEST_SUITE("simulator") {
  TEST_CASE("instructions at the edges of their types") {
    const std::vector<std::pair<const char*, std::uint32_t>> cases{
        {"mul.hi.s32 %r0, -2, 3;", 0xFFFFFFFF},
        {"mul.hi.u32 %r0, -2, 3;", 2},
        {"div.s32 %r0, -7, 2;", 0xFFFFFFFD},
        {"rem.s32 %r0, -7, 2;", 0xFFFFFFFF},
        {"shr.s32 %r0, -8, 40;", 0xFFFFFFFF},
        {"shl.b32 %r0, 1, 32;", 0},
        {"bfe.s32 %r0, 0x50, 4, 3;", 0xFFFFFFFD},
        {"bfi.b32 %r0, 0xF, 0x100, 2, 3;", 0x11C},
        {"prmt.b32 %r0, 0x00112280, 0x44556677, 0x7481;", 0x4477FF22},
        {"shf.r.wrap.b32 %r0, 0x10, 1, 36;", 0x10000001},
        {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x96;", 0x96},
        {"bfind.s32 %r0, -5;", 2},
        {"dp4a.s32.u32 %r0, 0xFF01, 0xFF02, 1000;", 747},
        {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0;", 6},
        {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0;", 4},
        {"add.s16x2 %r0, 0x1FFFF, 0x10001;", 0x20000},
        {"add.rz.f32 %r0, 0f3F800000, 0f33C00000;", 0x3F800000},
        {"add.rn.f32 %r0, 0f3F800000, 0f33C00000;", 0x3F800001},
        {"add.ftz.f32 %r0, 0f00000001, 0f00000001;", 0},
        {"sub.f32 %r0, 0f7F800000, 0f7F800000;", 0x7FFFFFFF},
        {"max.f32 %r0, 0f7FC00000, 0f80000000;", 0x80000000},
        {"max.NaN.f32 %r0, 0f7FC00000, 0f80000000;", 0x7FFFFFFF},
        {"min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000},
        {"fma.rn.f16x2 %r0, 0x40003C00, 0x40004000, 0x3C000000;", 0x45004000},
        {"cvt.rn.bf16x2.f32 %r0, 0f3F818000, 0f3F808000;", 0x3F823F80},
        {"cvt.rz.f16.f32 %h0, 70000.0; cvt.u32.u16 %r0, %h0;", 0x7BFF},
        {"cvt.rn.f16.f32 %h0, 70000.0; cvt.u32.u16 %r0, %h0;", 0x7C00},
        {"cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3F802000},
        {"cvt.rzi.s32.f32 %r0, 0fFF800000;", 0x80000000},
        {"cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0},
        {"cvt.rzi.s32.f64 %r0, 0d7FF8000000000000;", 0x80000000},
        {"cvt.rmi.s32.f32 %r0, -0.5;", 0xFFFFFFFF},
        {"cvt.rn.f32.u64 %r0, 0x8000008000000001;", 0x5F000001},
        {"set.gt.f16x2.f16x2 %r0, 0x40003C00, 0x3C003C00;", 0x3C000000},
        {"atom.global.add.f32 %r1, [%a + 4], 0f00000001; ld.global.b32 %r0, [%a + 4];", 0},
        {"mov.pred %p0, 0; cp.async.ca.shared.global [%s], [%a + 20], 4, %p0; cp.async.wait_all; ld.shared.b32 %r0, "
         "[%s];",
         5},
        {"cvt.sat.u8.s32 %r0, 300;", 255},
        {"setp.ltu.f32 %p0, 0f7FC00000, 0f00000000; setp.lt.or.s32 %p1|%p2, 1, 2, !%p0; selp.b32 %r0, 1, 2, %p2;", 2},
        {"{ .param .b32 x; .param .b32 y; st.param.b32 [x], 21; call.uni (y), twice, (x); ld.param.b32 %r0, [y]; }",
         42},
        {"mov.b32 %r0, 1; table: .branchtargets one, two; brx.idx %r0, table; one: mov.b32 %r0, 7; two:", 1}};
    for (const auto& [body, expected] : cases) CHECK_MESSAGE(outcome(body)[0] == expected, std::string(body));
  }

  TEST_CASE("lanes exchange values, and atomics take turns") {
    CHECK(outcome("shfl.sync.down.b32 %r0, %t, 1, 0x1C03, 0xFF;", 8) == Words{1, 2, 3, 3, 5, 6, 7, 7});
    CHECK(outcome("shfl.sync.up.b32 %r0, %t, 2, 0, 15;", 4) == Words{0, 1, 0, 1});
    CHECK(outcome("setp.ne.u32 %p0, %t, 1; vote.sync.ballot.b32 %r0, %p0, 7;", 3) == Words(3, 5));
    CHECK(outcome("setp.lt.u32 %p0, %t, 5; bar.red.popc.u32 %r0, 0, !%p0;", 40) == Words(40, 35));
    CHECK(outcome("redux.sync.add.u32 %r0, %t, 15;", 4) == Words(4, 6));
    CHECK(outcome("atom.global.add.u32 %r0, [%a + 40], 2;", 3) == Words{10, 12, 14});
    CHECK(outcome("atom.global.cas.b32 %r0, [%a + 4], %t, 9;", 3) == Words{1, 1, 9});
    // The first warp waits for a flag that the second sets.
    CHECK(outcome(R"(setp.eq.u32 %p0, %t, 32; @%p0 st.volatile.global.b32 [%a], 5;
                     again: ld.volatile.global.b32 %r0, [%a]; setp.eq.u32 %p1, %r0, 0; @%p1 bra again;)",
                  33) == Words(33, 5));
  }

  TEST_CASE("matrices go through shared memory and the tensor cores") {
    // Each half of the array is stored as a matrix, and loaded transposed.
    const Words transposed = outcome(R"(mad.lo.u32 %r1, %t, 0x20002, 0x10000; mad.lo.u32 %r2, %t, 16, %s;
                                        stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r2], {%r1}; bar.warp.sync -1;
                                        ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r0}, [%r2];)",
                                     32);
    for (std::uint32_t lane = 0; lane < 32; ++lane)
      CHECK(transposed[lane] == (lane % 4 * 16 + lane / 4) * 0x10001 + 0x80000);

    // A's row r has r + 1 in the first column, and B's column c has c + 1 in the first row.
    const Words products =
        outcome(R"(shr.u32 %r1, %t, 2; add.u32 %r1, %r1, 1; and.b32 %r2, %t, 3; setp.eq.u32 %p0, %r2, 0;
                                      selp.b32 %r1, %r1, 0, %p0;
                                      mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%r3, %r0}, {%r1}, {%r1}, {0, 100};)",
                32);
    for (std::uint32_t lane = 0; lane < 32; ++lane) CHECK(products[lane] == (lane / 4 + 1) * (lane % 4 * 2 + 2) + 100);
  }

  TEST_CASE("sectors and bank conflicts") {
    const auto load_at_stride = [](int bytes) {
      const simulator::Traffic loads =
          counts_of(fmt::format("mad.wide.u32 %d0, %t, {}, %a; ld.global.b32 %r0, [%d0];", bytes)).loads;
      return Dims{loads.sectors, loads.bytes};
    };
    CHECK(load_at_stride(4) == Dims{4, 128});
    CHECK(load_at_stride(64) == Dims{32, 128});
    CHECK(load_at_stride(0) == Dims{1, 4});
    CHECK(counts_of("st.global.b32 [%bt + 4], %t;").stores.sectors == 5);

    const auto conflicts = [](const char* store, int bytes) {
      return counts_of(fmt::format("mad.lo.u32 %r0, %t, {}, %s; {};", bytes, store)).bank_conflicts;
    };
    CHECK(conflicts("st.shared.b32 [%r0], %t", 4) == 0);
    CHECK(conflicts("st.shared.b32 [%r0], %t", 8) == 1);
    CHECK(conflicts("st.shared.b32 [%r0], %t", 64) == 15);
    CHECK(conflicts("st.shared.b8 [%r0], %t", 1) == 0);
    CHECK(conflicts("st.shared.v4.b32 [%r0], {%t, %t, %t, %t}", 16) == 0);
    CHECK(conflicts("st.shared.v4.b32 [%r0], {%t, %t, %t, %t}", 32) == 4);
  }

  TEST_CASE("instructions and flops") {
    const int64_t frame = counts_of("").warp_instructions;
    CHECK(counts_of("", {3, 40}).warp_instructions == 6 * frame);
    const simulator::Counts guarded =
        counts_of("setp.lt.u32 %p0, %t, 5; @%p0 fma.rn.f32 %r0, %t, %t, %t; add.f16x2 %r1, %t, %t;");
    CHECK(Dims{guarded.warp_instructions - frame, guarded.other_flops, guarded.tensor_flops} ==
          Dims{3, 5 * 2 + 32 * 2, 0});
    CHECK(counts_of("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0, %r1}, {%t, %t}, {%t}, {0, 0};")
              .tensor_flops == 2 * 16 * 8 * 8);
    // The lanes part in each of 3 trips and meet again, though the text has the loop's end before its middle.
    CHECK(counts_of(R"(mov.b32 %r0, 0; bra head;
                       latch: add.u32 %r0, %r0, 1; setp.eq.u32 %p1, %r0, 3; @%p1 bra done;
                       head: setp.lt.u32 %p0, %t, 9; @%p0 bra latch;
                       add.u32 %r1, %t, 1; bra latch; done:)")
              .warp_instructions == frame + 2 + 3 * 7);
  }

  TEST_CASE("a sample of the blocks stands for all, and is not checked") {
    const std::string racing = "ld.global.b32 %r0, [%bt]; st.global.b32 [%bt], %c; ld.global.b32 %r1, [%bt + 8192];";
    const simulator::Counts counts = counts_of(racing, {1 << 30, 32}, 3);
    CHECK(Dims{counts.blocks, counts.threads, counts.stores.sectors} == Dims{1 << 30, 32, int64_t{4} << 30});
  }
}

}  // namespace
}  // namespace tessera::test
