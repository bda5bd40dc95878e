wavetune_require(GTest 1.12 GTest::gmock "libgtest-dev and libgmock-dev"
                 https://github.com/google/googletest.git v1.14.0 INSTALL_GTEST=OFF)
include(GoogleTest)

add_library(wavetune_test_support STATIC support/support.cpp)
target_include_directories(wavetune_test_support PUBLIC .)
target_link_libraries(wavetune_test_support PUBLIC wavetune_ops wavetune_report wavetune_export wavetune_hf_config wavetune_capi GTest::gmock)
target_compile_definitions(wavetune_test_support PUBLIC
  WAVETUNE_SOURCE="${PROJECT_SOURCE_DIR}"
  WAVETUNE_BUILD="${PROJECT_BINARY_DIR}"
  WAVETUNE_CXX="${CMAKE_CXX_COMPILER}"
  WAVETUNE_CMAKE="${CMAKE_COMMAND}")
# Optimising the tests themselves would only slow the build.
target_compile_options(wavetune_test_support PUBLIC -O0)

file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
add_executable(host_tests ${host_sources})
target_link_libraries(host_tests PRIVATE wavetune_test_support emulator)
add_executable(released_program released/program.cpp)
target_link_libraries(released_program PRIVATE wavetune::wavetune)
add_dependencies(host_tests released_program wavetune_cli fake_driver)
gtest_discover_tests(host_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 600)

wavetune_test_layers(layers "${PROJECT_SOURCE_DIR}/src")
wavetune_test_layers(layers.violation "${CMAKE_CURRENT_SOURCE_DIR}/fixtures/layers")
set_tests_properties(layers.violation PROPERTIES
  PASS_REGULAR_EXPRESSION "select/decision.txt includes store/files.hpp")

add_executable(faulty_kernel faults/faulty_kernel.cpp)
target_link_libraries(faulty_kernel PRIVATE wavetune_cuda)
file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cpp)
list(FILTER emulator_sources EXCLUDE REGEX "/nvrtc.cpp$")
add_library(emulator OBJECT ${emulator_sources})
target_include_directories(emulator PRIVATE .)
target_link_libraries(emulator PRIVATE wavetune_settings)
add_library(fake_driver SHARED faults/fake_driver.cpp)
target_link_libraries(fake_driver PRIVATE wavetune_settings emulator)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY fake_driver)
foreach(target faulty_kernel fake_driver)
  target_include_directories(${target} PRIVATE .)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
# Under CUPTI's name it lacks every symbol, so the real CUPTI never meets the fake driver.
add_custom_command(TARGET fake_driver POST_BUILD
  COMMAND "${CMAKE_COMMAND}" -E create_symlink libcuda.so.1 fake_driver/libcupti.so.13)

# A driver for CUDA 12 makes NVRTC 12.8 the compiler, which is what PyTorch 2.10 brings.
set(old_nvrtc "${PROJECT_BINARY_DIR}/nvrtc-12.8/nvidia/cuda_nvrtc/lib")
if(EXISTS "${old_nvrtc}")
  add_test(NAME old_nvrtc COMMAND host_tests --gtest_filter=Compiles/*:Nvrtc.IsOneThatTheDriverRuns)
  set_tests_properties(old_nvrtc PROPERTIES TIMEOUT 600 FAIL_REGULAR_EXPRESSION SKIPPED ENVIRONMENT
    "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/fake_driver:${old_nvrtc};FAKE_DRIVER_VERSION=12080;WAVETUNE_TEST_STRIDE=19")
endif()

file(GLOB gpu_sources CONFIGURE_DEPENDS gpu/*.cpp)
add_executable(gpu_tests ${gpu_sources})
target_link_libraries(gpu_tests PRIVATE wavetune_test_support)
add_dependencies(gpu_tests rms_norm wavetune_cli faulty_kernel fake_driver)
gtest_discover_tests(gpu_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300 LABELS gpu RESOURCE_LOCK gpu)

# With this folder as the library path, kernels are compiled to PTX, which the fake driver runs.
find_library(WAVETUNE_NVRTC libnvrtc.so.13 PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES lib64)
if(WAVETUNE_NVRTC)
  add_library(emulated_gpu SHARED emulator/nvrtc.cpp)
  target_compile_definitions(emulated_gpu PRIVATE WAVETUNE_NVRTC="${WAVETUNE_NVRTC}")
  target_link_libraries(emulated_gpu PRIVATE wavetune_settings ${CMAKE_DL_LIBS})
  set_target_properties(emulated_gpu PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13 LIBRARY_OUTPUT_DIRECTORY emulated_gpu)
  add_custom_command(TARGET emulated_gpu POST_BUILD
    COMMAND "${CMAKE_COMMAND}" -E create_symlink ../fake_driver/libcuda.so.1 emulated_gpu/libcuda.so.1
    COMMAND "${CMAKE_COMMAND}" -E create_symlink libcuda.so.1 emulated_gpu/libcupti.so.13)
  add_dependencies(gpu_tests emulated_gpu)
  add_test(NAME emulated_on_cpu COMMAND gpu_tests --gtest_filter=Fp8*.EachPathOnSmallShapes)
  set_tests_properties(emulated_on_cpu PROPERTIES TIMEOUT 600 FAIL_REGULAR_EXPRESSION SKIPPED
    ENVIRONMENT "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/emulated_gpu")
endif()

if(NOT WAVETUNE_PYTHON)
  return()
endif()

# The command and the module again, with a family and an op more.
add_library(extension OBJECT extension/scale.cpp extension/windowed_attention.cpp)
target_link_libraries(extension PRIVATE wavetune_ops)
add_executable(extended_cli $<TARGET_OBJECTS:extension>)
target_link_libraries(extended_cli PRIVATE wavetune_commands)
set_target_properties(extended_cli PROPERTIES OUTPUT_NAME wavetune RUNTIME_OUTPUT_DIRECTORY extended)
wavetune_python_module(extended_python "${CMAKE_CURRENT_BINARY_DIR}/extended/python"
                       $<TARGET_OBJECTS:wavetune_python> $<TARGET_OBJECTS:extension>)
add_dependencies(extended_python fake_driver)

# Each folder gets a process of its own. pytest gives 5 when it skips a whole file.
function(wavetune_python_test name folder path)
  add_test(NAME python.${name} COMMAND Python::Interpreter -m pytest -q tests/python/${folder}
           WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(python.${name} PROPERTIES
    LABELS python TIMEOUT 900 SKIP_RETURN_CODE 5 COST 100 ${ARGN}
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python${path};TRITON_CACHE_DIR=${PROJECT_BINARY_DIR}/triton;WAVETUNE_WERROR=${WAVETUNE_WERROR};CXX=${CMAKE_CXX_COMPILER};WAVETUNE_COMMAND=$<TARGET_FILE:wavetune_cli>")
  # The packages are installed without bytecode, and compiling PyTorch's anew costs each process 10 s.
  # Its threads would spin while another test has the cores.
  set_property(TEST python.${name} APPEND PROPERTY ENVIRONMENT
    OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= "PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache")
endfunction()

foreach(folder packaging compiled interpreted cluster core models enable moe)
  wavetune_python_test(${folder} ${folder} "")
endforeach()
set_property(TEST python.moe APPEND PROPERTY ENVIRONMENT "WAVETUNE_RELEASES=${PROJECT_BINARY_DIR}/engines")
wavetune_python_test(extension extension "")
set_property(TEST python.extension APPEND PROPERTY ENVIRONMENT
  "PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}/extended/python" "WAVETUNE_COMMAND=$<TARGET_FILE:extended_cli>")
foreach(release vllm-0.26.0 vllm-0.35.0 sglang-1.0.1)
  string(REGEX REPLACE "-.*" _plugin folder ${release})
  wavetune_python_test(${release} ${folder} ":${PROJECT_BINARY_DIR}/engines/${release}:${PROJECT_BINARY_DIR}/engines/packages")
endforeach()
# Its short budgets need the cores.
wavetune_python_test(gpu gpu "" RUN_SERIAL TRUE)
if(EXISTS "${PROJECT_BINARY_DIR}/newest-transformers")
  wavetune_python_test(enable.newest_transformers enable ":${PROJECT_BINARY_DIR}/newest-transformers")
endif()
if(EXISTS "${PROJECT_BINARY_DIR}/newest-triton")
  foreach(folder compiled interpreted)
    wavetune_python_test(${folder}.newest_triton ${folder} ":${PROJECT_BINARY_DIR}/newest-triton")
  endforeach()
  # One GPU of each vendor, as a compile takes a quarter of a minute.
  set_property(TEST python.compiled.newest_triton APPEND PROPERTY ENVIRONMENT
    "PYTEST_ADDOPTS=-k 'not sm_80 and not sm_100 and not gfx950 and (portable or not gfx942)'")
endif()
