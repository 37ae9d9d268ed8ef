# Runs in a vendored project that reads the same switch for its tests as the top one does.
# CMake runs it in every project of that name, and one of those may be the top project's own.
file(RELATIVE_PATH _harness_here "${CMAKE_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
foreach(_harness_folder IN LISTS HARNESS_VENDORED_FOLDERS)
  string(FIND "${_harness_here}/" "${_harness_folder}/" _harness_at)
  if(_harness_at EQUAL 0)
    foreach(_harness_switch IN LISTS HARNESS_TEST_SWITCHES)
      set(${_harness_switch} "${${_harness_switch}}" CACHE BOOL "")  # Or option() may drop the next.
      set(${_harness_switch} OFF)
    endforeach()
  endif()
endforeach()
