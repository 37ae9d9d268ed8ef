cmake_minimum_required(VERSION 3.22)
project(fuser LANGUAGES CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11.4)
  message(FATAL_ERROR "fuser requires gcc 11.4 or newer, but found ${CMAKE_CXX_COMPILER_VERSION}")
endif()

option(USE_CUDA "Build the CUDA executor" OFF)
option(USE_HIP "Build the HIP executor" OFF)
option(USE_SYCL "Build the SYCL executor" OFF)
set(FUSER_CXX_STANDARD 20 CACHE STRING "C++ standard of host code")
set(FUSER_CUDA_STANDARD 17 CACHE STRING "C++ standard of CUDA code")

# As in many large libraries, the project's own options win over CMake's.
set(CMAKE_CXX_STANDARD ${FUSER_CXX_STANDARD})
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# There are no modules, and scanning for them needs a tool that not every clang comes with.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(MSVC)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:/W4;/WX>")
else()
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror>")
endif()

# Intel's compiler assumes by default that there are no NaNs, which the operations must pass on.
if(CMAKE_CXX_COMPILER_ID STREQUAL "IntelLLVM")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:$<IF:$<BOOL:${MSVC}>,/fp:,-fp-model=>precise>")
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated}/fuser)

function(fuser_generate header script input)
  add_custom_command(
    OUTPUT ${generated}/fuser/${header}
    COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/${script}
            ${PROJECT_SOURCE_DIR}/${input} ${generated}/fuser/${header} ${ARGN}
    DEPENDS ${PROJECT_SOURCE_DIR}/${script} ${PROJECT_SOURCE_DIR}/${input}
    VERBATIM)
endfunction()

fuser_generate(ops.h tools/generate_ops.py ops.json)
fuser_generate(runtime_source.h tools/embed_source.py runtime/helpers.cu --symbol kRuntimeSource)

add_library(fuser STATIC
  src/codegen.cpp
  src/cuda_target.cpp
  src/executor.cpp
  src/fusion.cpp
  src/ir.cpp
  src/passes.cpp
  ${generated}/fuser/ops.h
  ${generated}/fuser/runtime_source.h)
target_include_directories(fuser PUBLIC include ${generated})

if(USE_CUDA)
  set(CMAKE_CUDA_STANDARD ${FUSER_CUDA_STANDARD})
  set(CMAKE_CUDA_STANDARD_REQUIRED ON)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  enable_language(CUDA)
  find_package(CUDAToolkit 12.0 REQUIRED)
  if(NOT TARGET CUDA::nvrtc)
    message(FATAL_ERROR "USE_CUDA needs NVRTC, which the toolkit of ${CMAKE_CUDA_COMPILER} lacks")
  endif()
  # Some CMake versions make NVRTC depend on libcuda, which it does not need. Binaries would then
  # not start on a machine without a driver.
  get_target_property(nvrtc_dependencies CUDA::nvrtc INTERFACE_LINK_LIBRARIES)
  if(nvrtc_dependencies)
    list(REMOVE_ITEM nvrtc_dependencies CUDA::cuda_driver)
    set_property(TARGET CUDA::nvrtc PROPERTY INTERFACE_LINK_LIBRARIES ${nvrtc_dependencies})
  endif()

  configure_file(src/cuda/cuda_config.h.in ${generated}/fuser/cuda_config.h @ONLY)
  add_library(fuser_cuda STATIC
    src/cuda/compile.cpp
    src/cuda/device.cpp
    src/cuda/executor.cpp
    src/cuda/finish_sum.cu)
  target_link_libraries(fuser_cuda PUBLIC fuser CUDA::cudart_static PRIVATE CUDA::nvrtc)

  if(NOT CMAKE_CUDA_COMPILER_ID STREQUAL "NVIDIA")
    set(cuda_warnings -Wall -Wextra -Werror)
  elseif(MSVC)
    set(cuda_warnings -Werror=all-warnings -Xcompiler=/W4,/WX)
  else()
    set(cuda_warnings -Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror)
  endif()
  target_compile_options(fuser_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_warnings}>")
endif()

if(USE_HIP OR USE_SYCL)
  add_library(fuser_tape STATIC src/tape/executor.cpp)
  target_include_directories(fuser_tape PUBLIC src)
  target_link_libraries(fuser_tape PUBLIC fuser)
endif()

if(USE_HIP)
  set(CMAKE_HIP_STANDARD ${FUSER_CXX_STANDARD})
  set(CMAKE_HIP_STANDARD_REQUIRED ON)
  set(CMAKE_HIP_EXTENSIONS OFF)
  enable_language(HIP)
  add_library(fuser_hip STATIC src/hip/device.hip)
  target_link_libraries(fuser_hip PUBLIC fuser PRIVATE fuser_tape)
  target_compile_options(fuser_hip PRIVATE -Wall -Wextra -Werror)
endif()

if(USE_SYCL)
  add_library(fuser_sycl STATIC src/sycl/device.cpp)
  target_link_libraries(fuser_sycl PUBLIC fuser PRIVATE fuser_tape)
  target_compile_options(fuser_sycl PRIVATE -fsycl)
  target_link_options(fuser_sycl INTERFACE -fsycl)
endif()

# Deliberately not an option(): like some large libraries, this reads a switch it never declares.
if(BUILD_TEST)
  add_subdirectory(tests)
endif()
