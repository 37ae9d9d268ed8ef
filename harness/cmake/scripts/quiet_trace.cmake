# A trace turns on the policy warnings that are otherwise off, and a project may make errors of them.
foreach(_harness_number RANGE 10025 10399)
  string(SUBSTRING ${_harness_number} 1 4 _harness_number)
  if(POLICY CMP${_harness_number} AND NOT DEFINED CMAKE_POLICY_WARNING_CMP${_harness_number})
    set(CMAKE_POLICY_WARNING_CMP${_harness_number} OFF CACHE INTERNAL "")
  endif()
endforeach()
