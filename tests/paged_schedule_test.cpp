#include <numeric>

#include "base/numbers.hpp"
#include "family/sampler.hpp"
#include "ops/paged_attention/family.hpp"
#include "ops/paged_attention/op.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using paged_kernel::Job;

/// The scheduler's loops on one thread. `each` goes backwards, as no order may be counted on.
struct OneThread {
  template <typename Action>
  void each(int count, const Action& action) const {
    while (count-- > 0) action(count);
  }

  template <typename Value, typename Keep>
  [[nodiscard]] long long sum(int count, const Value& value, const Keep& keep) const {
    long long total = 0;
    for (int i = 0; i < count; ++i) keep(i, total += value(i));
    return total;
  }

  template <typename Value>
  [[nodiscard]] long long most(int count, const Value& value) const {
    long long largest = 0;
    for (int i = 0; i < count; ++i) largest = std::max<long long>(largest, value(i));
    return largest;
  }
};

struct Schedule {
  Schedule(const PagedVariant& variant, const PagedBatch& sizes, const std::vector<int>& starts,
           const std::vector<int>& kv_lens) {
    const PagedLaunch launch(named_device("h100"), variant, sizes);
    memory.resize(ceil_div(launch.schedule_bytes(), sizeof(Job)) + 1, {.steps = -7});
    batch = launch.scheduling(starts.data(), kv_lens.data(), memory.data());
    const auto scratch = std::make_unique<paged_kernel::ScheduleScratch>();
    paged_kernel::Scheduler<OneThread>(batch, *scratch, OneThread()).run();
    EXPECT_EQ(memory.back().steps, -7);
    blocks.resize(batch.blocks);
    for (int block = 0; block < batch.blocks; ++block) {
      for (int i = block; i >= 0 && memory.at(i).steps > 0; i = memory[i].next) {
        blocks[block].push_back(memory[i]);
      }
    }
  }

  [[nodiscard]] int most_steps() const {
    int most = 0;
    for (const std::vector<Job>& jobs : blocks) {
      int steps = 0;
      for (const Job& job : jobs) steps += job.steps;
      most = std::max(most, steps);
    }
    return most;
  }

  std::vector<Job> memory;
  paged_kernel::Batch batch{};
  std::vector<std::vector<Job>> blocks;
};

/// The parts of a tile are where the merge looks for them, and follow each other step by step.
/// Returns the tile's lowest step.
int expect_linked_parts(const Schedule& schedule, const Job& first) {
  int next_step = first.top_step - first.steps;
  for (int part = 1; part < first.parts; ++part) {
    const int slot = paged_kernel::slot_of(first.first_block, part);
    const Job& job = schedule.memory.at(paged_kernel::job_of_slot(schedule.batch.blocks, slot));
    EXPECT_EQ(std::tie(job.top_step, job.first_token, job.head, job.first_block, job.parts),
              std::tie(next_step, first.first_token, first.head, first.first_block, first.parts));
    EXPECT_EQ(std::ranges::count(schedule.blocks.at(slot / 2), slot, &Job::slot), 1);
    next_step -= job.steps;
  }
  return next_step + 1;
}

TEST(PagedSchedule, EachQueryMeetsEachOfItsKeysOnce) {
  Random random(1);
  const auto up_to = [&](double most) { return static_cast<int>(random.log_uniform(1, most)); };
  int cut_tiles = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int> starts{0};
    std::vector<int> kv_lens(up_to(300));
    for (int& keys : kv_lens) {
      const int queries = random.below(8) < trial % 3U ? up_to(2000) - 1 : 1;
      starts.push_back(starts.back() + queries);
      keys = random.below(20) == 0 ? up_to(10) - 1 : queries + up_to(50000) - 1;
    }
    const int kv_heads = up_to(6);
    const PagedBatch sizes{std::ssize(kv_lens),
                           starts.back() + up_to(9),
                           kv_heads * 1LL * up_to(20),
                           kv_heads,
                           128,
                           up_to(999),
                           0,
                           trial % 4 == 0 ? up_to(5000) : 0};
    const PagedVariant variant{64 * up_to(3.9), 64 * up_to(2.9)};
    const Schedule schedule(variant, sizes, starts, kv_lens);

    const paged_kernel::Batch& batch = schedule.batch;
    std::vector<int> tiles_of(starts.back() * 1ULL * batch.strip_tiles);
    int unclaimed_parts = 0;
    for (const std::vector<Job>& jobs : schedule.blocks) {
      for (const Job& job : jobs) {
        unclaimed_parts += job.slot % 2 == 0 ? 1 : 1 - job.parts;
        if (job.slot % 2 == 0) continue;
        cut_tiles += job.parts > 1 ? 1 : 0;
        const int own = kv_lens[job.sequence] - (starts[job.sequence + 1] - job.first_token);
        ASSERT_EQ(job.last_seen, own);
        ASSERT_EQ(job.top_step, std::max(own + job.tokens - 1, 0) / variant.block_n);
        ASSERT_EQ(expect_linked_parts(schedule, job),
                  std::max(own - batch.window + 1, 0) / variant.block_n);
        for (int token = job.first_token; token < job.first_token + job.tokens; ++token) {
          ++tiles_of.at(token * batch.strip_tiles + job.head / batch.pack);
        }
      }
    }
    ASSERT_EQ(unclaimed_parts, 0);
    ASSERT_EQ(std::ranges::count(tiles_of, 1), std::ssize(tiles_of)) << "trial " << trial;
  }
  EXPECT_GT(cut_tiles, 1000);
}

TEST(PagedSchedule, ALongDecodeIsSharedByAllSms) {
  const PagedVariant variant{64, 128};
  EXPECT_EQ(Schedule(variant, {1, 1, 8, 1, 128, 1, 1}, {0, 1}, {131072}).most_steps(), 8);

  std::vector<int> starts(65);
  std::iota(starts.begin(), starts.end(), 0);
  std::vector<int> kv_lens(64, 1280);
  kv_lens[40] = 128000;
  const int even_share = (63 * 10 + 1000) * 8 / 132;
  EXPECT_LT(Schedule(variant, {64, 64, 32, 8, 128, 1, 1}, starts, kv_lens).most_steps(),
            even_share * 1.05);
}

TEST(PagedSchedule, NonsenseLengthsStayInsideTheTensors) {
  Random random(2);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<int> starts(41);
    std::vector<int> kv_lens(40);
    for (int& start : starts) start = static_cast<int>(random.bits()) >> random.below(32);
    for (int& keys : kv_lens) keys = static_cast<int>(random.bits()) >> random.below(32);
    const Schedule schedule({}, {40, 500, 8, 2, 128, 100, 100, trial % 2 * 64LL}, starts, kv_lens);
    for (const std::vector<Job>& jobs : schedule.blocks) {
      for (const Job& job : jobs) {
        ASSERT_TRUE(job.first_token >= 0 && job.first_token + job.tokens <= 500);
        ASSERT_TRUE(job.sequence < 40 && job.head < 8 && job.top_step + 1 >= job.steps);
      }
    }
  }
}

TEST(PagedSchedule, ADecodesConfigDoesNotDependOnItsKeys) {
  EXPECT_EQ(paged_problem({8, 8, 32, 8, 128, 1, 1}).point,
            paged_problem({8, 8, 32, 8, 128, 1, 131072}).point);
}

TEST(PagedSchedule, TheTunersBatchesHaveTheirShapesSizes) {
  const TypicalLengths lengths(Shape{4, 112, 8, 2, 128, 100, 1100, 0});
  EXPECT_THAT(lengths.query_starts, testing::ElementsAre(0, 100, 110, 111, 112));
  EXPECT_THAT(lengths.kv_lens, testing::ElementsAre(1100, 540, 821, 351));
  // A graph's padding.
  EXPECT_EQ(TypicalLengths(Shape{4, 8, 8, 2, 128, 1, 1100, 0}).query_starts.back(), 4);
}

TEST(PagedSchedule, TheTunerMostlyDrawsSmallGroupsOfHeads) {
  ShapeSampler sampler(paged_family({{"head_dim", 128}}), 1);
  int small_groups = 0;
  for (int i = 0; i < 1000; ++i) {
    const PagedBatch batch = paged_batch(sampler.anywhere());
    ASSERT_EQ(batch.heads % batch.kv_heads, 0);
    small_groups += batch.heads <= 8 * batch.kv_heads ? 1 : 0;
  }
  // As in most models.
  EXPECT_GT(small_groups, 550);
}

}  // namespace
}  // namespace wavetune::test
