# Does what CMAKE_COMPILE_WARNING_AS_ERROR does, in a CMake that is too old to have it.
# The oldest ones refuse $<COMPILE_LANGUAGE:C> in a project that has not enabled C.
foreach(_harness_language C CXX)
  add_compile_options(
    "$<$<STREQUAL:$<COMPILE_LANGUAGE>,${_harness_language}>:${HARNESS_WARNINGS_FLAG}>")
endforeach()
