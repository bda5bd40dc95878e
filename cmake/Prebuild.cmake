# Runs as a wheel is put together: has COMMAND compile the kernels of the TABLES into the package.

set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/wavetune/prebuilt")
foreach(table IN LISTS TABLES)
  message(STATUS "Compiling the kernels of ${table}")
  execute_process(COMMAND "${CMAKE_COMMAND}" -E env "WAVETUNE_CACHE_DIR=${folder}"
                          "${COMMAND}" configs "${table}" --compile
                  OUTPUT_QUIET ERROR_VARIABLE complaint RESULT_VARIABLE status)
  # 2 is a bad table. Any other failure is the compiler's, and the package works without cubins.
  if(status EQUAL 2)
    message(FATAL_ERROR "${complaint}")
  elseif(NOT status EQUAL 0)
    message(WARNING "The kernels of ${table} will compile at start-up instead: ${complaint}")
  endif()
endforeach()
file(REMOVE_RECURSE "${folder}/locks")
