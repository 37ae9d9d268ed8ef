# Runs in a vendored project that reads the same switch for its tests as the top one does.
foreach(_harness_switch IN LISTS HARNESS_TEST_SWITCHES)
  set(${_harness_switch} "${${_harness_switch}}" CACHE BOOL "")  # Or option() may drop the next.
  set(${_harness_switch} OFF)
endforeach()
