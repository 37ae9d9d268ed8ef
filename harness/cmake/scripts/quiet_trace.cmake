# Keeps tracing from changing the result of a configure. With a trace, CMake prints policy warnings
# that are otherwise off, and a project may treat warnings as errors.
# The numbers have a leading 1, which is cut off to leave four digits such as 0025.
foreach(_harness_number RANGE 10025 10399)
  string(SUBSTRING ${_harness_number} 1 4 _harness_number)
  if(POLICY CMP${_harness_number} AND NOT DEFINED CMAKE_POLICY_WARNING_CMP${_harness_number})
    set(CMAKE_POLICY_WARNING_CMP${_harness_number} OFF CACHE INTERNAL "")
  endif()
endforeach()
