# Does what CMAKE_COMPILE_WARNING_AS_ERROR does, in a CMake that is too old to have it.
add_compile_options(
  "$<$<OR:$<COMPILE_LANGUAGE:C>,$<COMPILE_LANGUAGE:CXX>>:${HARNESS_WARNINGS_FLAG}>")
