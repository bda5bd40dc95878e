#include "tune/check.hpp"

#include "select/prepared_table.hpp"
#include "store/files.hpp"
#include "store/table_key.hpp"
#include "support/toy_measurer.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using testing::ElementsAre;
using testing::IsEmpty;

Table tuned() {
  ToyMeasurer measurer;
  return table_of(run_tuner(measurer, budget(0.3)).selector);
}

TEST(Check, AChangeIsNamedButOnlyLostSpeedCallsForRetuning) {
  Table table = tuned();
  ToyMeasurer same;
  const Checkup fine = check_table(table, same, budget(1));
  EXPECT_THAT(fine.changes, IsEmpty());
  EXPECT_EQ(fine.verdict, "");
  EXPECT_GE(fine.score.shapes, 10);
  EXPECT_NEAR(fine.drift, 1, 0.05);

  table.provenance.compiler = "old";
  table.device = named_device("h200");
  ToyMeasurer edited("edited", "newer");
  const Checkup changed = check_table(table, edited, budget(1));
  EXPECT_THAT(changed.changes,
              ElementsAre(HasSubstr("GPU was \"h200"), HasSubstr("fingerprint was"),
                          HasSubstr("compiler was")));
  EXPECT_EQ(changed.verdict, "");
}

TEST(Check, WrongPicksAndBrokenConfigsCallForRetuning) {
  Table table = tuned();
  ToyMeasurer measurer;
  measurer.broken = {0, 1, 2, 3, 4, 5};
  EXPECT_EQ(check_table(table, measurer, budget(1)).broken.size(), table.configs.size());

  std::ranges::reverse(table.configs);
  ToyMeasurer sound;
  EXPECT_THAT(check_table(table, sound, budget(1)).verdict, HasSubstr("its picks lose"));
}

TEST(Check, TheCommandSaysKeepOrRetune) {
  // With one config, the pick is the best however little time the host leaves.
  const std::string pins =
      " --pin block_m=128 --pin block_n=128 --pin block_k=128 --pin num_warps=8 --pin num_stages=3";
  ASSERT_EQ(cli("tune gemm --device sim:b200 --budget 1s -o t.json" + pins).status, 0);
  const Finished kept = cli("check t.json --budget 1s" + pins);
  EXPECT_EQ(kept.status, 0) << kept.err;
  EXPECT_THAT(kept.out, AllOf(HasSubstr("slowdown, simulated: 1.000"), HasSubstr("keep:")));

  const Finished moved = cli("check t.json --device sim:mi308x");
  EXPECT_EQ(moved.status, 1);
  EXPECT_THAT(moved.out, AllOf(HasSubstr("changed: the GPU was"), HasSubstr("does not fit"),
                               HasSubstr("retune:")));
}

TEST(Chip, AnotherProductNameMatchesAndASimulatorNeverDoes) {
  Device h800 = named_device("h100");
  h800.name = "NVIDIA H800";
  EXPECT_EQ(chip_name(h800), chip_name(named_device("h100")));
  EXPECT_NE(chip_name(h800), chip_name(named_device("h200")));
  h800.sms = 114;
  EXPECT_NE(chip_name(h800), chip_name(named_device("h100")));

  ASSERT_EQ(cli("tune gemm --device sim:h100 --budget 1s").status, 0);
  EXPECT_TRUE(exists(cache_folder() / "tables/gemm-sim-h100.json"));
  EXPECT_FALSE(exists(installed_table("gemm", named_device("h100"))));
}

}  // namespace
}  // namespace wavetune::test
