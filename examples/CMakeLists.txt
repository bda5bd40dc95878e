# Builds on its own against an installed WaveTune, or as part of WaveTune's build.
cmake_minimum_required(VERSION 3.25)
project(wavetune_examples LANGUAGES C CXX)

if(NOT TARGET wavetune::wavetune)
  find_package(wavetune 0.1 REQUIRED)
endif()

add_executable(rms_norm rms_norm.cpp)
target_link_libraries(rms_norm PRIVATE wavetune::wavetune)

add_executable(select select.c)
target_link_libraries(select PRIVATE wavetune::wavetune)
