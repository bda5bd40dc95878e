#include "cuda/test_data.hpp"

#include "base/numbers.hpp"
#include "cuda/sources.hpp"

namespace wavetune::detail {
namespace {

constexpr std::int64_t kAlignment = 1024;
/// L2's replacement is not strictly by age, so the ring is far longer than the cache.
constexpr std::int64_t kRingInL2s = 16;

std::int64_t padded_bytes(const Buffer& buffer) { return round_up(bytes_of(buffer), kAlignment); }

}  // namespace

std::int64_t bytes_of(const Buffer& buffer) { return buffer.elements * element_bytes(buffer.type); }

void upload_given_values(void* to, const Buffer& buffer) {
  std::vector<double> values(buffer.elements);
  for (std::int64_t i = 0; i < buffer.elements; ++i) values[i] = buffer.value(i);
  upload(to, buffer.type, values);
}

RandomFill::RandomFill() : kernel_(support_kernel("wavetune_fill")) {}

void RandomFill::operator()(void* data, DataType type, std::int64_t elements) {
  seed_ += 0x2545f4914f6cdd1dULL;
  kernel_.launch({static_cast<unsigned>(kernel_.wave_blocks())}, nullptr, data,
                 static_cast<int>(type), elements, seed_);
}

TestData::TestData(bool cold_weights, std::int64_t l2_bytes, std::int64_t limit_bytes)
    : cold_weights_(cold_weights), l2_bytes_(l2_bytes), limit_bytes_(limit_bytes) {}

TestData::PoolKey TestData::pool_of(const Buffer& buffer) {
  return buffer.role == Buffer::Role::output || buffer.value ? kPlain
                                                             : static_cast<PoolKey>(buffer.type);
}

bool TestData::rotates(const Buffer& buffer) const {
  const bool weights =
      buffer.role == Buffer::Role::weights || buffer.role == Buffer::Role::sparse_weights;
  return cold_weights_ && weights && !buffer.value;
}

std::map<TestData::PoolKey, TestData::Demand> TestData::demands(
    std::span<const Buffer> buffers) const {
  std::map<PoolKey, Demand> demands;
  for (const Buffer& buffer : buffers) {
    Demand& demand = demands[pool_of(buffer)];
    (rotates(buffer) ? demand.ring_bytes : demand.fixed_bytes) += padded_bytes(buffer);
  }
  for (auto& [key, demand] : demands) {
    if (demand.ring_bytes > 0) demand.ring_bytes += kRingInL2s * l2_bytes_;
  }
  return demands;
}

bool TestData::fits(std::span<const Buffer> buffers) const {
  for (const Buffer& buffer : buffers) {
    if (buffer.elements < 0 || buffer.elements > limit_bytes_) return false;
  }
  std::int64_t total = 0;
  for (const auto& [key, demand] : demands(buffers))
    total += demand.fixed_bytes + demand.ring_bytes;
  return total <= limit_bytes_;
}

void TestData::reserve(const std::map<PoolKey, Demand>& demands) {
  const auto held = [&] {
    std::int64_t total = 0;
    for (const auto& [key, pool] : pools_) total += pool.memory.bytes();
    return total;
  };
  std::int64_t growth = 0;
  for (const auto& [key, demand] : demands) {
    growth += std::max<std::int64_t>(
        demand.fixed_bytes + demand.ring_bytes - pools_[key].memory.bytes(), 0);
  }
  if (held() + growth > limit_bytes_) pools_.clear();

  for (const auto& [key, demand] : demands) {
    Pool& pool = pools_[key];
    const std::int64_t bytes = demand.fixed_bytes + demand.ring_bytes;
    if (pool.memory.bytes() >= bytes) continue;
    pool.memory = {};
    pool.memory = DeviceMemory(bytes);
    if (key == kPlain) continue;
    const auto type = static_cast<DataType>(key);
    fill_(pool.memory.data(), type, bytes / element_bytes(type));
  }
  peak_bytes_ = std::max(peak_bytes_, held());
}

void TestData::bind(std::vector<Buffer> buffers) {
  reserve(demands(buffers));
  buffers_ = std::move(buffers);
  addresses_.assign(buffers_.size(), nullptr);
  for (auto& [key, pool] : pools_) pool.ring_start = 0;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (rotates(buffers_[i])) continue;
    Pool& pool = pools_[pool_of(buffers_[i])];
    addresses_[i] = pool.memory.data() + pool.ring_start;
    pool.ring_start += padded_bytes(buffers_[i]);
    if (buffers_[i].value) upload_given_values(addresses_[i], buffers_[i]);
  }
}

std::span<void* const> TestData::next() {
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (!rotates(buffers_[i])) continue;
    Pool& pool = pools_[pool_of(buffers_[i])];
    const std::int64_t bytes = padded_bytes(buffers_[i]);
    if (buffers_[i].role == Buffer::Role::sparse_weights) {
      // Going round whole buffers would bring the same few parts back while L2 still has them.
      const std::int64_t places = (pool.memory.bytes() - pool.ring_start - bytes) / kAlignment + 1;
      pool.cursor = pool.ring_start + static_cast<std::int64_t>(random_.below(places)) * kAlignment;
    }
    if (pool.cursor < pool.ring_start || pool.cursor + bytes > pool.memory.bytes()) {
      pool.cursor = pool.ring_start;
    }
    addresses_[i] = pool.memory.data() + pool.cursor;
    pool.cursor += bytes;
  }
  return addresses_;
}

}  // namespace wavetune::detail
