# Leaves a complete package in <build>/python, which works from any place on PYTHONPATH.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(kiln_python NB_SUPPRESS_WARNINGS NOMINSIZE src/array.cpp src/call.cpp src/families.cpp
                    src/module.cpp src/record.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(kiln_python PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kiln_python PRIVATE $<LINK_ONLY:kiln_static>)
target_link_options(kiln_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(kiln_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kiln)
install(TARGETS kiln_python LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)

add_custom_target(kiln_python_sources
                  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/kiln kiln)
add_dependencies(kiln_python kiln_python_sources)
