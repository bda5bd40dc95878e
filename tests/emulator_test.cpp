// The emulator must be able to fail. CMakeLists.txt also runs some kernels' tests on it.
#include "emulator/floats.hpp"
#include "emulator/kernel.hpp"
#include "support/support.hpp"

namespace wavetune::emulator {
namespace {

/// Runs `body` on one warp, with the lane in %r and 16 bytes of shared memory at `room`.
std::string error_of(const std::string& body) try {
  const Kernel kernel(
      ".extern .shared .align 16 .b8 room[];\n.visible .entry k() {\n"
      "mov.u32 %r, %tid.x; setp.eq.u32 %first, %r, 0;\n" +
          body + " ret; }",
      "k");
  kernel.run({{1, 1, 1}, 32, 1, 16}, kernel.bind(nullptr));
  return "";
} catch (const std::runtime_error& error) {
  return error.what();
}

TEST(Emulator, NamesWhatWouldGoWrongOnAGpu) {
  using testing::HasSubstr;
  const std::string barrier = "@%first mbarrier.init.shared.b64 [room], 32; bar.sync 0;";
  const std::string arrive = "mbarrier.arrive.shared.b64 _, [room];";
  const std::string wait = "mbarrier.try_wait.parity.shared.b64 %p, [room], 0;";
  EXPECT_EQ(error_of(barrier + arrive + wait), "");
  EXPECT_THAT(error_of(barrier + "@%first " + arrive + wait), HasSubstr("deadlock"));
  EXPECT_THAT(error_of(arrive), HasSubstr("not initialised"));
  EXPECT_THAT(error_of("@!%first bra END; shfl.sync.idx.b32 %r, %r, 0, 31, -1; END: bar.sync 0;"),
              HasSubstr("deadlock"));
  EXPECT_THAT(error_of("ld.shared.u32 %r, [room+2];"), HasSubstr("misaligned"));
  EXPECT_THAT(error_of("ld.shared.u32 %r, [room+16];"), HasSubstr("past the end"));
  EXPECT_THAT(error_of("match.any.sync.b32 %r, %r, -1;"), HasSubstr("not emulated"));
}

TEST(Emulator, RoundsToTheNearestEvenNarrowFloat) {
  const NarrowFloat& e4m3 = *NarrowFloat::of("e4m3");
  EXPECT_EQ(e4m3.value(e4m3.nearest(17)), 16);
  EXPECT_EQ(e4m3.value(e4m3.nearest(-19)), -20);
  EXPECT_EQ(e4m3.value(e4m3.nearest(1e9)), 448);
  EXPECT_EQ(e4m3.nearest(0x1p-9), 1);
  EXPECT_TRUE(std::isnan(e4m3.value(0x7f)));
  EXPECT_EQ(NarrowFloat::of("f16")->nearest(65520), 0x7c00);
  EXPECT_EQ(NarrowFloat::of("bf16")->nearest(-1), 0xbf80);
}

}  // namespace
}  // namespace wavetune::emulator
