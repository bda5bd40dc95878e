// Shares a batch out among the blocks of a persistent grid, by its real lengths. Plain C++, so that
// it can be tested without a GPU.
//
// Tiles are dealt to the blocks back and forth, so neighbours work on the same keys at the same
// time. If that leaves the blocks uneven, all their tiles are laid end to end in a line, which is
// cut into equal shares. A cut may fall between two steps of a tile, whose parts a later kernel
// merges. Nothing depends on timing, so the same lengths give the same bits.
#pragma once

#include "paged_attention/layout.hpp"

namespace paged_kernel {

/// Times, in any one unit.
struct Costs {
  /// A step takes `step`, and `slab` more for each 64 rows that are in use.
  int step;
  int slab;
  /// To read a step's keys and values from memory while all blocks do so.
  int fetch;
  /// To start and end a tile, and to load and store each 64 rows that are in use.
  int tile;
  int tile_slab;
  /// What cutting adds to the whole call.
  int cutting;
};

/// The arguments of the scheduler's kernel. A strip is `tile_tokens` queries of a sequence in all
/// heads.
struct Batch {
  const int* query_starts;
  const int* kv_lens;
  int sequences;
  int tokens;
  int window;
  int tile_tokens;
  int pack;
  int step_keys;
  int strip_tiles;

  int blocks;
  /// While no more keys than this are read repeatedly, L2 holds them in any order of tiles.
  int cached_keys;
  Costs costs;
  Job* jobs;
  /// For each tile of the line, the cost up to its end.
  long long* ends;

  /// No sound `query_starts` gives more.
  constexpr int most_strips() const { return (tokens - 1) / tile_tokens + sequences; }
};

/// A place in the line: before this step of a tile, in the order of walking.
struct Cut {
  int tile;
  int step;
};

constexpr int kMostSortedStrips = kScheduleThreads;

// NOLINTBEGIN(modernize-avoid-c-arrays): NVRTC has no std::array.
/// Shared memory.
struct ScheduleScratch {
  int first_strip[kMostSequences + 1];
  int strip_costs[kMostSortedStrips];
  int sorted_strips[kMostSortedStrips];
  Cut cuts[kMostBlocks + 1];
};
// NOLINTEND(modernize-avoid-c-arrays)

/// All threads of a `Team` run this together. The team has three loops, each of which ends with a
/// barrier: `each(count, action)`; `sum(count, value, keep)`, which calls keep(i, the sum of the
/// values up to i) and returns the total; and `most(count, value)`.
template <typename Team>
class Scheduler {
 public:
  constexpr Scheduler(const Batch& batch, ScheduleScratch& scratch, const Team& team)
      : batch_(batch), scratch_(scratch), team_(team) {}

  constexpr void run() {
    count_strips();
    const long long shared_keys = keys_read(true);
    fetch_ = shared_keys == 0 ? batch_.costs.fetch : fetch_beside_prompts();
    if (shared_keys <= batch_.cached_keys && strips_ <= kMostSortedStrips) sort_strips();
    place_cuts(lay_out_line());
    team_.each(batch_.blocks, [&](int block) { link_jobs(block); });
  }

 private:
  struct Sequence {
    int first_token;
    int tokens;
    int first_key;
    int keys;
  };

  template <typename T>
  static constexpr T clamp(T value, T least, T most) {
    const T raised = value < least ? least : value;
    return raised > most ? most : raised;
  }

  static constexpr int larger(int a, int b) { return a > b ? a : b; }

  /// The first index below `count` for which `holds`, which then holds for all after it; or
  /// `count`.
  template <typename Predicate>
  static constexpr int first_where(int count, const Predicate& holds) {
    int first = 0;
    while (first < count) {
      const int middle = (first + count) / 2;
      if (holds(middle)) {
        count = middle;
      } else {
        first = middle + 1;
      }
    }
    return first;
  }

  /// The first key in the window of the query whose last key is `last_seen`.
  constexpr int window_start(int last_seen) const {
    return last_seen < batch_.window ? 0 : last_seen - batch_.window + 1;
  }

  /// Whatever the arrays hold, it lies within the tensors.
  constexpr Sequence sequence_at(int index) const {
    const int first = clamp(batch_.query_starts[index], 0, batch_.tokens);
    const int tokens = clamp(batch_.query_starts[index + 1], first, batch_.tokens) - first;
    const int keys = clamp(batch_.kv_lens[index], 0, kMostKeys);
    return {first, tokens, window_start(keys - tokens), keys};
  }

  constexpr int strips_of(const Sequence& sequence) const {
    return (sequence.tokens + batch_.tile_tokens - 1) / batch_.tile_tokens;
  }

  constexpr void count_strips() {
    const long long most = batch_.most_strips();
    const auto strips = [&](int index) { return strips_of(sequence_at(index)); };
    const long long total = team_.sum(batch_.sequences, strips, [&](int index, long long sum) {
      if (index == 0) scratch_.first_strip[0] = 0;
      scratch_.first_strip[index + 1] = static_cast<int>(clamp(sum, 0LL, most));
    });
    strips_ = static_cast<int>(clamp(total, 0LL, most));
    tiles_ = strips_ * batch_.strip_tiles;
    rounds_ = tiles_ / batch_.blocks;
    longer_ = tiles_ - rounds_ * batch_.blocks;
  }

  /// Of the sequences with several strips, or of those with one.
  constexpr long long keys_read(bool repeatedly) const {
    const auto keys = [&](int index) {
      const Sequence sequence = sequence_at(index);
      const bool counts =
          sequence.tokens > 0 && (sequence.tokens > batch_.tile_tokens) == repeatedly;
      return counts ? sequence.keys - sequence.first_key : 0;
    };
    return team_.sum(batch_.sequences, keys, [](int, long long) {});
  }

  /// Memory serves decodes while other blocks work on prompts, so the prompts' time comes off that
  /// of the decodes' reads.
  constexpr int fetch_beside_prompts() const {
    const long long decode_steps = keys_read(false) / batch_.step_keys;
    if (decode_steps == 0) return 0;
    const auto steps = [&](int index) {
      const Sequence sequence = sequence_at(index);
      const int strips = strips_of(sequence);
      const int keys = clamp(sequence.keys - sequence.tokens / 2, 0, batch_.window);
      return strips > 1 ? strips * (keys / batch_.step_keys + 1LL) : 0;
    };
    const long long prompts = team_.sum(batch_.sequences, steps, [](int, long long) {}) *
                              product_cost(batch_.tile_tokens);
    return static_cast<int>(
        clamp<long long>(batch_.costs.fetch - prompts / decode_steps, 0, batch_.costs.fetch));
  }

  constexpr int sequence_of_strip(int strip) const {
    return first_where(batch_.sequences,
                       [&](int i) { return scratch_.first_strip[i + 1] > strip; });
  }

  /// A sequence's strips are numbered from its end, so that the longest come first, and the one
  /// that is not full has the fewest keys.
  constexpr Job tile_in(int index, int strip, int place) const {
    const Sequence sequence = sequence_at(index);
    const int end = sequence.tokens - strip * batch_.tile_tokens;
    const int tokens = clamp(end, 0, batch_.tile_tokens);
    const int last_seen = sequence.keys - sequence.tokens + end - tokens;
    // A tile whose queries see no key still gets a step, in which the mask hides all.
    const int top_step = clamp(last_seen + tokens - 1, 0, kMostKeys) / batch_.step_keys;
    return {.steps = top_step - window_start(last_seen) / batch_.step_keys + 1,
            .top_step = top_step,
            .sequence = index,
            .head = place * batch_.pack,
            .first_token = sequence.first_token + end - tokens,
            .tokens = tokens,
            .last_seen = last_seen,
            .first_key = sequence.first_key,
            .keys = sequence.keys,
            .shares_keys = strips_of(sequence) > 1 ? 1 : 0,
            .slot = kWhole,
            .next = -1,
            .first_block = 0,
            .parts = 1};
  }

  constexpr Job tile_of_strip(int strip, int place) const {
    const int index = sequence_of_strip(strip);
    return tile_in(index, strip - scratch_.first_strip[index], place);
  }

  constexpr int slabs(int tokens) const {
    return (tokens * batch_.pack + sm90::kSlabRows - 1) / sm90::kSlabRows;
  }

  constexpr int product_cost(int tokens) const {
    return batch_.costs.step + slabs(tokens) * batch_.costs.slab;
  }

  constexpr int tile_cost(const Job& job) const {
    return batch_.costs.tile + slabs(job.tokens) * batch_.costs.tile_slab;
  }

  /// While memory is the limit, keys that L2 holds queue up with the rest.
  constexpr int step_cost(int tokens) const { return larger(product_cost(tokens), fetch_); }

  constexpr int cost_of(const Job& job) const {
    return tile_cost(job) + job.steps * step_cost(job.tokens);
  }

  /// The longest first, which deals most evenly.
  constexpr void sort_strips() {
    team_.each(strips_, [&](int i) { scratch_.strip_costs[i] = cost_of(tile_of_strip(i, 0)); });
    team_.each(strips_, [&](int i) {
      const int cost = scratch_.strip_costs[i];
      int rank = 0;
      for (int other = 0; other < strips_; ++other) {
        rank += scratch_.strip_costs[other] + (other < i ? 1 : 0) > cost ? 1 : 0;
      }
      scratch_.sorted_strips[rank] = i;
    });
    sorted_ = true;
  }

  /// The tile that is dealt at this turn. Unless they are sorted, that goes sequence by sequence
  /// and head by head, so that few keys are in use at a time.
  constexpr Job dealt(int turn) const {
    const int strip = turn / batch_.strip_tiles;
    if (sorted_)
      return tile_of_strip(scratch_.sorted_strips[strip], turn - strip * batch_.strip_tiles);
    const int index = sequence_of_strip(strip);
    const int strips = scratch_.first_strip[index + 1] - scratch_.first_strip[index];
    const int within = turn - scratch_.first_strip[index] * batch_.strip_tiles;
    return tile_in(index, within % strips, within / strips);
  }

  /// A block's hand is the tiles that it was dealt. The line is all hands, end to end.
  constexpr int hand_start(int block) const { return block * rounds_ + clamp(block, 0, longer_); }

  constexpr int hand_of(int tile) const {
    return tile < hand_start(longer_) ? tile / (rounds_ + 1) : (tile - longer_) / rounds_;
  }

  constexpr Job& tile_at(int tile) const { return batch_.jobs[job_of_tile(batch_.blocks, tile)]; }
  constexpr long long cost_before(int tile) const { return tile == 0 ? 0 : batch_.ends[tile - 1]; }

  /// Returns its cost.
  constexpr long long lay_out_line() const {
    const auto cost = [&](int tile) {
      const int block = hand_of(tile);
      const int round = tile - hand_start(block);
      const int seat = (rounds_ - round) % 2 == 0 ? block : batch_.blocks - 1 - block;
      const Job job = dealt(round * batch_.blocks + seat);
      tile_at(tile) = job;
      return cost_of(job);
    };
    return team_.sum(tiles_, cost, [&](int tile, long long sum) { batch_.ends[tile] = sum; });
  }

  /// The nearest to this cost from the start of the line.
  constexpr Cut cut_at(long long cost) const {
    const int tile = first_where(tiles_, [&](int i) { return batch_.ends[i] > cost; });
    if (tile == tiles_) return {tile, 0};
    const Job& job = tile_at(tile);
    const int each = step_cost(job.tokens);
    const int within = static_cast<int>(cost - cost_before(tile)) - tile_cost(job) / 2;
    const int step = clamp((within + each / 2) / each, 0, job.steps);
    return step == job.steps ? Cut{tile + 1, 0} : Cut{tile, step};
  }

  constexpr void place_cuts(long long total) const {
    const long long longest_hand = team_.most(batch_.blocks, [&](int block) {
      return cost_before(hand_start(block + 1)) - cost_before(hand_start(block));
    });
    // A share is at least a step, so the parts of a tile lie in consecutive blocks.
    const int longest_step = step_cost(batch_.tile_tokens);
    const long long shares = clamp<long long>(total / longest_step, 1, batch_.blocks);
    const bool cutting = total / shares + batch_.costs.cutting < longest_hand;
    team_.each(batch_.blocks + 1, [&](int block) {
      scratch_.cuts[block] = cutting ? cut_at(total * block / shares) : Cut{hand_start(block), 0};
    });
  }

  /// Writes the job of a slot: these steps of a tile, or nothing if there are none.
  constexpr void write_part(int slot, int tile, int begin, int end) const {
    Job job{};
    if (begin < end) {
      const Cut* const cuts = scratch_.cuts;
      job = tile_at(tile);
      job.top_step -= begin;
      job.steps = end - begin;
      job.slot = slot;
      job.first_block = first_where(batch_.blocks, [&](int block) {
        return cuts[block + 1].tile > tile ||
               (cuts[block + 1].tile == tile && cuts[block + 1].step > 0);
      });
      job.parts = first_where(batch_.blocks, [&](int block) { return cuts[block].tile > tile; }) -
                  job.first_block;
    }
    batch_.jobs[job_of_slot(batch_.blocks, slot)] = job;
  }

  /// Whole tiles come first, in the order of their rounds; then the part that starts a tile; then
  /// the one that goes on with a tile. That keeps the blocks in step on the keys that they share.
  constexpr void link_jobs(int block) const {
    const Cut from = scratch_.cuts[block];
    const Cut to = scratch_.cuts[block + 1];
    const int goes_on = from.step > 0 ? 1 : 0;
    const int starts = to.step > 0 && to.tile >= from.tile + goes_on ? 1 : 0;
    const int end = goes_on == 0 ? 0 : to.tile == from.tile ? to.step : tile_at(from.tile).steps;
    write_part(2 * block, from.tile, from.step, end);
    write_part(2 * block + 1, to.tile, 0, starts * to.step);

    const int first = from.tile + goes_on;
    const int wholes = clamp(to.tile - first, 0, tiles_);
    const int skipped =
        wholes == 0 ? 0 : clamp(hand_start(hand_of(to.tile - 1)) - first, 0, wholes);
    const int count = wholes + starts + goes_on;
    int next = -1;
    for (int turn = count - 1; turn >= 0; --turn) {
      const int whole = turn + skipped - (turn + skipped < wholes ? 0 : wholes);
      const int job =
          turn < wholes ? job_of_tile(batch_.blocks, first + whole)
                        : job_of_slot(batch_.blocks, 2 * block + (turn < wholes + starts ? 1 : 0));
      batch_.jobs[job].next = next;
      next = job;
    }
    batch_.jobs[block] = next < 0 ? Job{} : batch_.jobs[next];
  }

  const Batch& batch_;
  ScheduleScratch& scratch_;
  const Team& team_;
  int strips_ = 0;
  int tiles_ = 0;
  /// Each block is dealt `rounds_` tiles, and the first `longer_` blocks one more.
  int rounds_ = 0;
  int longer_ = 0;
  /// What `costs.fetch` comes to in this batch.
  int fetch_ = 0;
  bool sorted_ = false;
};

}  // namespace paged_kernel
