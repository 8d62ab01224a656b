# find_package(hip) for kiln's stand-in: the targets hip::host and hip::amdhip64. There is no hip::device.
get_filename_component(hip_LIB_INSTALL_DIR "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
set(hip_INCLUDE_DIRS "${hip_LIB_INSTALL_DIR}/include")
set(hip_LIBRARIES hip::host)

if(NOT TARGET hip::host)
    add_library(hip::amdhip64 SHARED IMPORTED)
    set_target_properties(hip::amdhip64 PROPERTIES IMPORTED_LOCATION "${hip_LIB_INSTALL_DIR}/libamdhip64.so.6"
                          INTERFACE_INCLUDE_DIRECTORIES "${hip_INCLUDE_DIRS}")
    add_library(hip::host INTERFACE IMPORTED)
    set_target_properties(hip::host PROPERTIES INTERFACE_LINK_LIBRARIES hip::amdhip64
                          INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__=1)
endif()
