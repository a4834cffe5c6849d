// Each fault is planted in a kernel, beside the same kernel without it.

#include "simulator/tests/device.hpp"

namespace tessera::test {
namespace {

using namespace std::string_literals;

std::string run(std::string_view body, Grid grid = {}) { return Device().run(body, grid); }

/// Fills the shared memory with ones in f16, and multiplies it by itself: `before`, wgmma, `between`, wait.
std::string product_with(std::string_view before, std::string_view between) {
  return fmt::format(R"(
      mad.lo.u32 %r8, %t, 16, %s; mov.b32 %r9, 0x3C003C00; st.shared.v4.b32 [%r8], {{%r9, %r9, %r9, %r9}};
      shr.u32 %r9, %s, 4; cvt.u64.u32 %d0, %r9; or.b64 %d0, %d0, 0x1000080000; mov.b32 %r0, 0;
      {}
      wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r0, %r1, %r2, %r3}}, %d0, %d0, 0, 1, 1, 0, 0;
      wgmma.commit_group.sync.aligned;
      {}
      wgmma.wait_group.sync.aligned 0;)",
                     before, between);
}

TEST_SUITE("simulator") {
  TEST_CASE("a misaligned access") {
    CHECK_NO_FAULT(run("ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%a + 16];"));
    CHECK_FAULT("a misaligned access of 16 bytes, at byte 8", run("ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%a + 8];"));
    CHECK_FAULT("a misaligned access of 4 bytes, at byte 2 of first", run("st.shared.b32 [%st + 2], %t;"));
    CHECK_FAULT("misaligned cp.async", run("cp.async.ca.shared.global [%st], [%at + 2], 4, 2;"));
  }

  TEST_CASE("a kernel that starts early, and does not first await those before it") {
    const Grid early{.starts_early = true};
    CHECK_NO_FAULT(run("st.shared.b32 [%st], %t; griddepcontrol.wait; ld.global.b32 %r0, [%at];", early));
    CHECK_FAULT("a race with earlier kernels", run("ld.global.b32 %r0, [%at]; griddepcontrol.wait;", early));
    CHECK_FAULT("never awaits earlier kernels", run("griddepcontrol.launch_dependents;", early));
  }

  TEST_CASE("an access outside a buffer") {
    CHECK_NO_FAULT(run("st.global.b32 [%bt + 3840], %t;"));
    CHECK_FAULT("outside a buffer", run("st.global.b32 [%bt + 3844], %t;"));
    CHECK_FAULT("outside a buffer", run("ld.global.b32 %r0, [%at + -4];"));
    CHECK_FAULT("outside a buffer", run("mov.b64 %d0, 0; ld.global.b32 %r0, [%d0 + -4];"));
    CHECK_FAULT("outside a buffer, at byte 2048 of first, which has 2048", run("st.shared.b32 [%st + 1796], %t;"));
    CHECK_FAULT("outside a buffer", run("{ .local .b32 own[2]; st.local.b32 [own + 8], %t; }"));

    Device device;
    void* context = nullptr;
    void* foreign = nullptr;
    Device::call(device.cuda.retain_context, &context, 1);
    Device::call(device.cuda.push_context, context);
    Device::call(device.common.allocate, &foreign, Device::bytes);
    Device::call(device.cuda.pop_context, &context);
    std::swap(device.b, foreign);
    CHECK_FAULT("which this GPU cannot reach", device.run("st.global.b32 [%bt], %t;"));
    Device::call(device.common.free, foreign);
    Device::call(device.cuda.release_context, 1);
  }

  TEST_CASE("a step from one buffer of an arena into the next") {
    for (const int offset : {0, 4}) {
      Device device;
      auto* arena = static_cast<std::byte*>(device.b);
      const std::array<detail::CheckedBuffer, 2> buffers{{{arena, 256, 1}, {arena + 256, 256, 2}}};
      Device::call(device.common.declare_buffers, device.streams[0], buffers.data(), buffers.size());
      void* const own = std::exchange(device.a, arena + 256);
      device.run(fmt::format("st.global.b32 [%bt + {}], %t;", offset));
      device.a = own;
      if (offset == 0) CHECK_NO_FAULT(Device::first_fault());
      else
        CHECK_FAULT("outside a buffer, at byte 256 of the buffer of argument 1, which has 256", Device::first_fault());
    }
  }

  TEST_CASE("a read of what was never written") {
    CHECK_NO_FAULT(run("st.global.b32 [%bt], %t; ld.global.b32 %r0, [%bt];"));
    CHECK_FAULT("never written, at byte 0", run("ld.global.b32 %r0, [%bt];"));
    CHECK_FAULT("never written", run("st.global.b16 [%bt], %t; ld.global.b32 %r0, [%bt];"));
    CHECK_FAULT("never written, at byte 0 of first", run("ld.shared.b32 %r0, [%st];"));
    CHECK_FAULT("block 1", run("setp.eq.u32 %p0, %c, 0; @%p0 st.shared.b32 [%st], %t; ld.shared.b32 %r0, [%st];", {2}));
    {
      Device device;
      Device::call(device.cuda.copy, device.a, device.b, std::size_t{8}, device.streams[0]);
      CHECK_NO_FAULT(device.run("ld.global.b32 %r0, [%at + 8];"));
      CHECK_FAULT("never written", device.run("ld.global.b32 %r0, [%at + 4];"));
    }
    Device device;
    const auto let_to = [&](int64_t tenant) {
      const detail::CheckedBuffer buffer{static_cast<std::byte*>(device.b), 256, tenant};
      Device::call(device.common.declare_buffers, device.streams[0], &buffer, std::size_t{1});
    };
    let_to(1);
    CHECK_NO_FAULT(device.run("st.global.b32 [%bt], %t;"));
    let_to(1);
    CHECK_NO_FAULT(device.run("ld.global.b32 %r0, [%bt];"));
    let_to(2);
    CHECK_FAULT("never written", device.run("ld.global.b32 %r0, [%bt];"));
  }

  TEST_CASE("a race in shared memory") {
    const std::string write = "st.shared.b32 [%st], %t;";
    const auto read = [](int distance) {
      return fmt::format("xor.b32 %r0, %st, {}; ld.shared.b32 %r1, [%r0];", 4 * distance);
    };
    const std::string start = write + "bar.sync 0;";
    CHECK_NO_FAULT(run(start + read(32) + "bar.sync 0;" + write));
    CHECK_FAULT("a race with a read by thread 32",
                run(start + "setp.lt.u32 %p0, %t, 32; @!%p0 ld.shared.b32 %r1, [%st + -128]; @%p0 " + write));
    CHECK_FAULT("a race with a write by thread 1", run(write + read(1)));
    CHECK_NO_FAULT(run(write + "bar.warp.sync -1;" + read(1)));
    CHECK_FAULT("a race", run(start + write + "bar.warp.sync -1;" + read(32)));
    CHECK_FAULT("a race with a write", run("st.shared.b32 [%s], %t;"));
    // All have read the word, so also the last of them may not write it.
    CHECK_FAULT("and others",
                run(start + "ld.shared.b32 %r0, [%s]; setp.eq.u32 %p0, %t, 63; @%p0 st.shared.b32 [%s], %t;"));
    CHECK_NO_FAULT(run("add.u32 %r0, %s, %t; st.shared.b8 [%r0], %t;"));

    const std::string in_pairs = write + "shr.u32 %r2, %t, 6; bar.sync %r2, 64;";
    CHECK_NO_FAULT(run(in_pairs + read(32), {1, 128}));
    CHECK_FAULT("a race", run(start + in_pairs + read(64), {1, 128}));
  }

  TEST_CASE("a race in global memory") {
    CHECK_FAULT("a race with another block's write", run("st.global.b32 [%bt], %t;", {2}));
    CHECK_FAULT("a race with another block's read",
                run("ld.global.b32 %r0, [%at]; setp.eq.u32 %p0, %c, 1; @%p0 st.global.b32 [%at], %t;", {2}));
    CHECK_FAULT("a race with a read by thread 0", run("ld.global.b32 %r0, [%at + 4]; st.global.b32 [%at], %r0;"));
    CHECK_NO_FAULT(run("red.global.add.u32 [%a], 1;", {3}));
    CHECK_FAULT("a race", run("red.global.add.u32 [%a], 1; ld.global.b32 %r0, [%a];"));

    const auto hand_over = [](std::string_view fence) {
      return fmt::format(R"(setp.eq.u32 %p0, %c, 0; @%p0 st.global.b32 [%bt], %t; bar.sync 0; {0}
                            atom.global.add.u32 %r0, [%a], 1; {0} @!%p0 ld.global.b32 %r1, [%bt];)",
                         fence);
    };
    CHECK_NO_FAULT(run(hand_over("fence.acq_rel.gpu;"), {2}));
    CHECK_FAULT("a race with another block's write", run(hand_over("fence.acq_rel.cta;"), {2}));
  }

  TEST_CASE("what atomics order is no race") {
    // Each thread adds 1 under a lock.
    Device device;
    CHECK_NO_FAULT(device.run(R"(again: atom.global.cas.b32 %r0, [%a], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra again;
                                 fence.acq_rel.cta; ld.global.b32 %r1, [%a + 4]; add.u32 %r1, %r1, 1; st.global.b32 [%a + 4], %r1;
                                 fence.acq_rel.cta; atom.global.exch.b32 %r0, [%a], 0;
                                 bar.sync 0; ld.global.b32 %r1, [%a + 4]; st.global.b32 [%bt], %r1;)",
                              {1, 35}));
    CHECK(device.start_of_b(1) == Words{36});
    CHECK_NO_FAULT(device.run(
        R"(ld.global.b32 %r0, [%a + 8]; again: add.u32 %r1, %r0, 1; atom.global.cas.b32 %r2, [%a + 8], %r0, %r1;
                                 setp.ne.u32 %p0, %r2, %r0; mov.b32 %r0, %r2; @%p0 bra again;)",
        {2}));
    // The last block to count itself resets the counter.
    CHECK_NO_FAULT(device.run(R"(membar.gl; atom.global.add.u32 %r0, [%a], 1; setp.eq.u32 %p0, %r0, 2; membar.gl;
                                 @%p0 st.global.b32 [%a], 0;)",
                              {3, 1}));
  }

  TEST_CASE("a race between streams") {
    for (const bool is_ordered : {true, false}) {
      Device device;
      void* event = nullptr;
      Device::call(device.common.create_event, &event, 0U);
      CHECK(device.launch("ld.global.b32 %r0, [%at];", {}, 1) == 0);
      Device::call(device.common.record_event, event, device.streams[1]);
      if (is_ordered) Device::call(device.common.wait_for_event, device.streams[0], event, 0U);
      CHECK_NO_FAULT(device.run("st.global.b32 [%at], %t;"));
      CHECK((device.common.finish_event.function(event) == 0) == is_ordered);
      if (!is_ordered) CHECK_FAULT("a race with another stream's write", Device::first_fault());
      Device::call(device.common.destroy_event, event);
    }
  }

  TEST_CASE("divergence at a barrier") {
    const auto skipped_from = [](int thread) {
      return fmt::format("setp.ge.u32 %p0, %t, {}; @%p0 bra past; bar.sync 0; past:", thread);
    };
    CHECK_NO_FAULT(run(skipped_from(64)));
    CHECK_FAULT("divergence: warp 0 waits at a barrier that others never reach", run(skipped_from(32)));
    CHECK_FAULT("divergence: only the lanes 0xff come", run(skipped_from(40)));
    CHECK_FAULT("divergence: only the lanes 0xff pass", run("setp.lt.u32 %p0, %t, 8; @%p0 bar.sync 0;"));
    CHECK_FAULT("divergence: other warps wait at the barrier in line",
                run("setp.ge.u32 %p0, %t, 32; @%p0 bra other; bar.sync 0; bra past; other: bar.sync 0; past:"));
    CHECK_FAULT("divergence", run(R"(setp.ge.u32 %p0, %t, 8; @%p0 bra past;
                                     shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; past: bar.sync 0;)"));
  }

  TEST_CASE("an asynchronous copy ends only when it is waited for") {
    const std::string two_copies = R"(cp.async.ca.shared.global [%st], [%at], 4; cp.async.commit_group;
                                      cp.async.ca.shared.global [%st + 256], [%at], 4; cp.async.commit_group;)";
    CHECK_NO_FAULT(run(two_copies + "cp.async.wait_group 1; ld.shared.b32 %r0, [%st];"));
    CHECK_FAULT("nobody has waited for", run(two_copies + "cp.async.wait_group 1; ld.shared.b32 %r0, [%st + 256];"));
    CHECK_FAULT("a race of a write with a cp.async", run(two_copies + "st.global.b32 [%at], 0; cp.async.wait_all;"));
    CHECK_FAULT("nobody has waited for", run(two_copies + "bar.sync 0; ld.shared.b32 %r0, [%st];"));
    CHECK_FAULT("nobody has waited for",
                run("cp.async.ca.shared.global [%st], [%at], 4; cp.async.wait_group 0; ld.shared.b32 %r0, [%st];"));
    CHECK_FAULT("a race with a write by thread 0", run(two_copies + "cp.async.wait_all; ld.shared.b32 %r0, [%s];"));
  }

  TEST_CASE("a product of a warpgroup ends only when it is waited for") {
    const std::string ready = "fence.proxy.async.shared::cta; bar.sync 0; wgmma.fence.sync.aligned;";
    {
      Device device;
      CHECK_NO_FAULT(device.run(product_with(ready, "") + "st.global.b32 [%bt], %r0;", {1, 128}));
      CHECK(device.start_of_b(128) == Words(128, std::bit_cast<std::uint32_t>(16.0F)));
    }
    CHECK_FAULT("a use of the sums of a wgmma", run(product_with(ready, "mov.b32 %r4, %r2;"), {1, 128}));
    const std::string of_own_sums =
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, {%r9, %r9, %r9, %r3}, %d0, 1, 1, 1, "
        "0;";
    CHECK_FAULT("a use of the sums of a wgmma", run(product_with(ready, of_own_sums), {1, 128}));
    CHECK_FAULT("no fence.proxy.async", run(product_with("bar.sync 0; wgmma.fence.sync.aligned;", ""), {1, 128}));
    CHECK_FAULT("issue different wgmma", run(product_with(ready + "setp.ge.u32 %p0, %t, 96; @%p0 ret;", ""), {1, 128}));
    CHECK_FAULT("no wgmma.fence", run(product_with("fence.proxy.async; bar.sync 0;", ""), {1, 128}));
    CHECK_FAULT("a race of a write with a wgmma",
                run(product_with(ready, "bar.sync 0; st.shared.b32 [%st], %t; bar.sync 0;"), {1, 128}));
  }

  TEST_CASE("what it does not know is an error") {
    CHECK_FAULT("line 14 of the PTX: unknown instruction 'frobnicate.b32'", run("frobnicate.b32 %r0, %t;"));
    CHECK_FAULT("unknown instruction 'add.sat.s32'", run("add.sat.s32 %r0, %t, %t;"));
    CHECK_FAULT("unknown instruction 'add.s32' with 4 operands", run("add.s32 %r0, %t, %t, %t;"));
    CHECK_FAULT("unknown instruction 'amdgcn.s.barrier'", run("amdgcn.s.barrier;"));
    CHECK_FAULT("unknown name '%r16'", run("mov.b32 %r16, 0;"));
    CHECK_FAULT("there is no label nowhere", run("bra nowhere;"));
    for (const std::string& wrong :
         {"mov.u32 5, 7;"s, "mov.u32 %tid.x, 7;"s, "mov.u32 %r0, [%r1];"s, "and.pred %p0, !%p1, %p1;"s,
          "ld.global.pred %p0, [%a];"s, ".local .b32 own[-4];"s, std::string(9999, '{') + std::string(9999, '}')})
      CHECK_FAULT("of the PTX", run(wrong));

    Device device({.cuda_processor = 100});
    const std::string text = kernel_with("");
    for (std::size_t length = 0; length + 2 < text.size(); length += 7) CHECK(device.load(text.substr(0, length)) != 0);
    CHECK(device.load(text) == 209);
    CHECK(device.load("\177ELF") == 209);
    CHECK(device.load(".version 9.0 .target sm_80") == 222);
  }

  TEST_CASE("a launch must fit the GPU") {
    CHECK_FAULT("cannot have blocks of 1056 threads", run("", {1, 1056}));
    CHECK_FAULT("a grid cannot have 0 blocks", run("", {0}));
    CHECK(Device().launch("", {}, 0, 48 << 10) != 0);
    CHECK(Device().launch("", {}, 0, 40 << 10) == 0);
  }
}

}  // namespace
}  // namespace tessera::test
