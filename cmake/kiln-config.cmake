# find_package(kiln): the targets kiln::kiln, which is shared, and kiln::static.
include("${CMAKE_CURRENT_LIST_DIR}/kiln-targets.cmake")
