/* Picks a GEMM config from C.
 *
 *   select TABLE M N K
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <wavetune/wavetune.h>

int main(int count, char** words) {
  if (count != 5) {
    fprintf(stderr, "usage: select TABLE M N K\n");
    return 2;
  }
  wavetune_selector* selector = NULL;
  wavetune_pick pick;
  int64_t block_m = 0;
  wavetune_status status = wavetune_load(words[1], &selector);
  if (status == WAVETUNE_OK) {
    status = wavetune_select_gemm(selector, strtoll(words[2], NULL, 10),
                                  strtoll(words[3], NULL, 10), strtoll(words[4], NULL, 10), &pick);
  }
  if (status == WAVETUNE_OK)
    status = wavetune_config_integer(selector, pick.config, "block_m", &block_m);
  if (status == WAVETUNE_OK) {
    printf("config %d, with block_m=%" PRId64 ", %.1f us\n", pick.config, block_m,
           pick.predicted_us);
  } else {
    fprintf(stderr, "select: %s\n", wavetune_last_error());
  }
  wavetune_free(selector);
  return (int)status;
}
