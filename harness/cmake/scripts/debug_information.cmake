# Compiles every target with debug information, whatever the project does to CMAKE_CXX_FLAGS.

if(NOT HARNESS_FLAG_SYNTAX MATCHES "^microsoft$")
  add_compile_options(-g)
else()
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:/Z7>" "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=/Z7>")
  add_link_options("$<HOST_LINK:/DEBUG>")
endif()
