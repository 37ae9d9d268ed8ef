find_package(GTest REQUIRED)

# At -O3 in C++20, gcc 12 wrongly sees overlapping copies in GoogleTest's string concatenations.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
  add_compile_options(-Wno-restrict)
endif()

# The binaries are deliberately unknown to CTest.
function(fuser_test name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE fuser ${ARGN} GTest::gtest_main GTest::gtest)
endfunction()

# An object library, because a linker would drop an archive's unreferenced test cases.
add_library(executor_suite OBJECT executor_suite.cpp)
target_link_libraries(executor_suite PRIVATE fuser GTest::gtest)

fuser_test(test_ir)
fuser_test(test_passes)
fuser_test(test_codegen)
fuser_test(test_cpu executor_suite)

if(USE_CUDA)
  fuser_test(test_nvrtc fuser_cuda)
  fuser_test(test_cuda fuser_cuda executor_suite)
  target_include_directories(test_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
endif()

if(USE_HIP)
  fuser_test(test_hip fuser_hip executor_suite)
endif()

if(USE_SYCL)
  fuser_test(test_sycl fuser_sycl executor_suite)
endif()
