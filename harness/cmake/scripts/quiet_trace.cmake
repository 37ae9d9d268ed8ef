# Keeps tracing from changing the result of a configure. With a trace, CMake prints policy warnings
# that are otherwise off, and a project may treat warnings as errors.
# Each command here is traced too, so the loops are kept short. Policies' numbers have no gaps.
foreach(_harness_number RANGE 25 99)
  if(NOT DEFINED CMAKE_POLICY_WARNING_CMP00${_harness_number})
    set(CMAKE_POLICY_WARNING_CMP00${_harness_number} OFF CACHE INTERNAL "")
  endif()
endforeach()
foreach(_harness_number RANGE 100 999)
  if(POLICY CMP0${_harness_number} AND NOT DEFINED CMAKE_POLICY_WARNING_CMP0${_harness_number})
    set(CMAKE_POLICY_WARNING_CMP0${_harness_number} OFF CACHE INTERNAL "")
  elseif(NOT POLICY CMP0${_harness_number})
    break()
  endif()
endforeach()
