/* The Selector for C. No function here throws; all may be called from any thread. */
#ifndef WAVETUNE_WAVETUNE_H
#define WAVETUNE_WAVETUNE_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming) */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { WAVETUNE_OK = 0, WAVETUNE_FAILED = 1, WAVETUNE_BAD_INPUT = 2 } wavetune_status;

typedef struct wavetune_selector wavetune_selector;

typedef struct {
  /* From 0 to wavetune_config_count() - 1. */
  int32_t config;
  float predicted_us;
  /* 0 if the shape lies outside the profiled range. */
  int32_t in_range;
} wavetune_pick;

/* Why this thread's last call that failed did so. Valid until its next failure. */
const char* wavetune_last_error(void);

wavetune_status wavetune_load(const char* path, wavetune_selector** selector);
wavetune_status wavetune_from_json(const char* text, size_t bytes, wavetune_selector** selector);
/* Accepts null. */
void wavetune_free(wavetune_selector* selector);

/* These neither allocate nor lock unless they fail. */
wavetune_status wavetune_select_gemm(const wavetune_selector* selector, int64_t m, int64_t n,
                                     int64_t k, wavetune_pick* pick);
wavetune_status wavetune_select_grouped_gemm(const wavetune_selector* selector, const int32_t* rows,
                                             size_t experts, int64_t n, int64_t k,
                                             wavetune_pick* pick);
/* For when the rows of each expert are known only on the GPU. */
wavetune_status wavetune_select_grouped_gemm_total(const wavetune_selector* selector, int64_t rows,
                                                   int64_t experts, int64_t n, int64_t k,
                                                   wavetune_pick* pick);
wavetune_status wavetune_select_attention(const wavetune_selector* selector, int64_t batch,
                                          int64_t heads, int64_t kv_heads, int64_t q_len,
                                          int64_t kv_len, int64_t head_dim, int causal,
                                          wavetune_pick* pick);
/* For any family: the shape's numbers in the order of its columns. */
wavetune_status wavetune_select(const wavetune_selector* selector, const int64_t* shape,
                                size_t count, wavetune_pick* pick);

/* These give 0 or null for a null selector or an index that is out of range. Strings live as long
 * as the selector. */
size_t wavetune_config_count(const wavetune_selector* selector);
size_t wavetune_parameter_count(const wavetune_selector* selector);
const char* wavetune_parameter_name(const wavetune_selector* selector, size_t parameter);

/* A config's value for an integer parameter, or for one that holds text. */
wavetune_status wavetune_config_integer(const wavetune_selector* selector, int32_t config,
                                        const char* name, int64_t* value);
wavetune_status wavetune_config_text(const wavetune_selector* selector, int32_t config,
                                     const char* name, const char** value);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
