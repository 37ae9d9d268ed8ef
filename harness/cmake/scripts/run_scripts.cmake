# Runs the harness's scripts at the first project(), in a CMake that is too old to have
# CMAKE_PROJECT_TOP_LEVEL_INCLUDES. The hook that leads here is run again and again.
get_property(_harness_has_run GLOBAL PROPERTY HARNESS_HAS_RUN_SCRIPTS)
if(NOT _harness_has_run)
  set_property(GLOBAL PROPERTY HARNESS_HAS_RUN_SCRIPTS ON)
  foreach(_harness_script IN LISTS HARNESS_SCRIPTS)
    include("${_harness_script}")
  endforeach()
endif()
if(HARNESS_USERS_HOOK)
  include("${HARNESS_USERS_HOOK}")
endif()
