# find_package(miopen) for kiln's stand-in: the target MIOpen, which brings hip::host with it.
include("${CMAKE_CURRENT_LIST_DIR}/hip-config.cmake")
set(miopen_INCLUDE_DIRS "${hip_INCLUDE_DIRS}")
set(miopen_LIBRARIES MIOpen)

if(NOT TARGET MIOpen)
    add_library(MIOpen SHARED IMPORTED)
    set_target_properties(MIOpen PROPERTIES IMPORTED_LOCATION "${hip_LIB_INSTALL_DIR}/libMIOpen.so.1"
                          INTERFACE_INCLUDE_DIRECTORIES "${miopen_INCLUDE_DIRS}" INTERFACE_LINK_LIBRARIES hip::host)
endif()
