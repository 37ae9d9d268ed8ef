# Enables C++ in a project that has no language, whose headers could otherwise not be compiled.
get_property(_harness_languages GLOBAL PROPERTY ENABLED_LANGUAGES)
if(NOT "${_harness_languages}" MATCHES "(^|;)(C|CXX)(;|$)")
  enable_language(CXX)
endif()
