// Fixtures that skip when the machine cannot run the test.
#pragma once

#include "cuda/driver.hpp"
#include "support/support.hpp"

namespace wavetune::test {

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    try {
      device_ = detail::current_device();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  detail::Device device_;
};

class OnHopper : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (!IsSkipped() && device_.architecture != "sm_90") GTEST_SKIP() << "the GPU is not a Hopper";
  }
};

}  // namespace wavetune::test
