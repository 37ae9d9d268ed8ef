# Turns the tests off in a vendored project that reads the same test switch as the top project.
# CMake runs this script in every project with the vendored one's name. The top project may have a
# subproject of that name too, so the directory is checked.
file(RELATIVE_PATH _harness_here "${CMAKE_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
foreach(_harness_directory IN LISTS HARNESS_VENDORED_FOLDERS)
  string(FIND "${_harness_here}/" "${_harness_directory}/" _harness_at)
  if(_harness_at EQUAL 0)
    foreach(_harness_switch IN LISTS HARNESS_TEST_SWITCHES)
      # Without a typed cache entry, option() may discard the variable that is set next.
      set(${_harness_switch} "${${_harness_switch}}" CACHE BOOL "")
      set(${_harness_switch} OFF)
    endforeach()
  endif()
endforeach()
