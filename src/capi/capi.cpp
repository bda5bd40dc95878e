#include <string>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "wavetune/selector.hpp"
#include "wavetune/wavetune.h"

struct wavetune_selector {  // NOLINT(readability-identifier-naming)
  wavetune::Selector selector;
};

namespace {

using wavetune::detail::reject;

thread_local std::string last_error;

template <typename Action>
wavetune_status guarded(const Action& action) noexcept {
  try {
    action();
    return WAVETUNE_OK;
  } catch (const wavetune::InputError& error) {
    last_error = error.what();
    return WAVETUNE_BAD_INPUT;
  } catch (const std::exception& error) {
    last_error = error.what();
    return WAVETUNE_FAILED;
  }
}

template <typename Pointee>
Pointee* not_null(Pointee* pointer, const char* name) {
  if (pointer == nullptr) reject("the argument {} is null", name);
  return pointer;
}

template <typename MakeShape>
wavetune_status select(const wavetune_selector* selector, wavetune_pick* pick,
                       const MakeShape& shape) {
  return guarded([&] {
    const wavetune::Pick picked = not_null(selector, "selector")->selector.select(shape());
    *not_null(pick, "pick") = {picked.config, picked.predicted_us, picked.in_range ? 1 : 0};
  });
}

const wavetune::Config& config_at(const wavetune_selector* selector, int32_t config) {
  const auto configs = not_null(selector, "selector")->selector.configs();
  if (config < 0 || config >= std::ssize(configs)) {
    reject("there is no config {}; the table has {}", config, configs.size());
  }
  return configs[config];
}

}  // namespace

const char* wavetune_last_error() { return last_error.c_str(); }

wavetune_status wavetune_load(const char* path, wavetune_selector** selector) {
  return guarded([&] {
    *not_null(selector, "selector") = nullptr;
    *selector = new wavetune_selector{wavetune::Selector::load(not_null(path, "path"))};
  });
}

wavetune_status wavetune_from_json(const char* text, size_t bytes, wavetune_selector** selector) {
  return guarded([&] {
    *not_null(selector, "selector") = nullptr;
    *selector =
        new wavetune_selector{wavetune::Selector::from_json({not_null(text, "text"), bytes})};
  });
}

void wavetune_free(wavetune_selector* selector) { delete selector; }

wavetune_status wavetune_select_gemm(const wavetune_selector* selector, int64_t m, int64_t n,
                                     int64_t k, wavetune_pick* pick) {
  return select(selector, pick, [&] { return wavetune::GemmShape{m, n, k}; });
}

wavetune_status wavetune_select_grouped_gemm(const wavetune_selector* selector, const int32_t* rows,
                                             size_t experts, int64_t n, int64_t k,
                                             wavetune_pick* pick) {
  return select(selector, pick, [&] {
    return wavetune::GroupedGemmShape{{not_null(rows, "rows"), experts}, n, k};
  });
}

wavetune_status wavetune_select_grouped_gemm_total(const wavetune_selector* selector, int64_t rows,
                                                   int64_t experts, int64_t n, int64_t k,
                                                   wavetune_pick* pick) {
  return select(selector, pick, [&] { return wavetune::GroupedGemmTotal{rows, experts, n, k}; });
}

wavetune_status wavetune_select_attention(const wavetune_selector* selector, int64_t batch,
                                          int64_t heads, int64_t kv_heads, int64_t q_len,
                                          int64_t kv_len, int64_t head_dim, int causal,
                                          wavetune_pick* pick) {
  return select(selector, pick, [&] {
    return wavetune::AttentionShape{batch, heads, kv_heads, q_len, kv_len, head_dim, causal != 0};
  });
}

wavetune_status wavetune_select(const wavetune_selector* selector, const int64_t* shape,
                                size_t count, wavetune_pick* pick) {
  return select(selector, pick, [&] { return std::span(not_null(shape, "shape"), count); });
}

size_t wavetune_config_count(const wavetune_selector* selector) {
  return selector == nullptr ? 0 : selector->selector.configs().size();
}

size_t wavetune_parameter_count(const wavetune_selector* selector) {
  return selector == nullptr ? 0 : selector->selector.configs().front().entries().size();
}

const char* wavetune_parameter_name(const wavetune_selector* selector, size_t parameter) {
  if (parameter >= wavetune_parameter_count(selector)) return nullptr;
  return selector->selector.configs().front().entries()[parameter].first.c_str();
}

wavetune_status wavetune_config_integer(const wavetune_selector* selector, int32_t config,
                                        const char* name, int64_t* value) {
  return guarded(
      [&] { *not_null(value, "value") = config_at(selector, config).at(not_null(name, "name")); });
}

wavetune_status wavetune_config_text(const wavetune_selector* selector, int32_t config,
                                     const char* name, const char** value) {
  return guarded([&] {
    const auto* text =
        std::get_if<std::string>(config_at(selector, config).find(not_null(name, "name")));
    if (text == nullptr)
      reject("config {} has no text parameter {}", config, wavetune::detail::quote(name));
    *not_null(value, "value") = text->c_str();
  });
}
