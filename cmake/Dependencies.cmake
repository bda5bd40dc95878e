# Each dependency: the installed package, else a pinned download, else a message that names it.

include(FetchContent)
option(WAVETUNE_DOWNLOAD "Download dependencies that are not installed" ON)

# Makes `target` available. Further arguments are NAME=VALUE settings for a downloaded copy.
function(wavetune_require package version target debian_package repository tag)
  if(NOT TARGET ${target})
    find_package(${package} ${version} QUIET GLOBAL)
  endif()
  if(TARGET ${target})
    return()
  endif()

  find_package(Git QUIET)
  set(unreachable TRUE)
  if(WAVETUNE_DOWNLOAD AND Git_FOUND)
    execute_process(COMMAND "${GIT_EXECUTABLE}" ls-remote "${repository}" "${tag}" TIMEOUT 20
                    RESULT_VARIABLE unreachable OUTPUT_QUIET ERROR_QUIET)
  endif()
  if(unreachable)
    message(FATAL_ERROR "${package} ${version} or newer is not installed and was not downloaded. "
                        "On Debian or Ubuntu, install ${debian_package}, or run `make setup`.")
  endif()

  foreach(setting IN LISTS ARGN)
    string(REPLACE "=" ";" setting "${setting}")
    set(${setting})
  endforeach()
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(BUILD_SHARED_LIBS OFF)
  FetchContent_Declare(${package} GIT_REPOSITORY "${repository}" GIT_TAG "${tag}" GIT_SHALLOW TRUE SYSTEM)
  FetchContent_MakeAvailable(${package})
  # Keeps the copy's own programs and install rules out of ours.
  string(TOLOWER "${package}" name)
  set_property(DIRECTORY "${${name}_SOURCE_DIR}" PROPERTY EXCLUDE_FROM_ALL TRUE)
endfunction()

find_package(Threads REQUIRED)
find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  message(FATAL_ERROR "zlib is not installed. On Debian or Ubuntu, install zlib1g-dev, or run `make setup`.")
endif()

wavetune_require(fmt 9 fmt::fmt libfmt-dev https://github.com/fmtlib/fmt.git 9.1.0)
wavetune_require(nlohmann_json 3.11 nlohmann_json::nlohmann_json nlohmann-json3-dev
                 https://github.com/nlohmann/json.git v3.11.3)
wavetune_require(CLI11 2.1 CLI11::CLI11 libcli11-dev https://github.com/CLIUtils/CLI11.git v2.4.1)
wavetune_require(Eigen3 3.4 Eigen3::Eigen libeigen3-dev https://gitlab.com/libeigen/eigen.git 3.4.0
                 BUILD_TESTING=OFF EIGEN_BUILD_DOC=OFF)
