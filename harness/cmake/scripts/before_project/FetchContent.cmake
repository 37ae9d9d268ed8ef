# Stands in for FetchContent once, in a project that uses it before project(). CMake has no other
# way to run a script that early. The script takes this directory off the module path again.
include("${CMAKE_CURRENT_LIST_DIR}/../share_fetches.cmake")
include(FetchContent)
