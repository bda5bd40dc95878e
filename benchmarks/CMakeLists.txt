wavetune_require(benchmark 1.7 benchmark::benchmark libbenchmark-dev
                 https://github.com/google/benchmark.git v1.8.3 BENCHMARK_ENABLE_TESTING=OFF)

add_library(wavetune_cublas STATIC cublas.cpp)
target_link_libraries(wavetune_cublas PUBLIC wavetune_cuda)

add_library(wavetune_contest_code OBJECT contest.cpp)
target_link_libraries(wavetune_contest_code PUBLIC wavetune_ops wavetune_terminal)

# For torch_bench.py.
add_library(wavetune_contest MODULE)
target_link_libraries(wavetune_contest PRIVATE wavetune_contest_code)
target_link_options(wavetune_contest PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)

add_executable(gemm_bench gemm_bench.cpp)
target_link_libraries(gemm_bench PRIVATE wavetune_cublas wavetune_contest_code)

add_executable(decision_bench decision_bench.cpp)
target_link_libraries(decision_bench PRIVATE wavetune_cublas benchmark::benchmark)

add_executable(simulated_bench simulated_bench.cpp)
target_link_libraries(simulated_bench PRIVATE wavetune_ops)

add_executable(timer_bench timer_bench.cpp)
target_link_libraries(timer_bench PRIVATE wavetune_ops)
