# A project outside kiln. check.sh builds it against an installed copy.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES C)

find_package(kiln 0.1 REQUIRED)
foreach(form kiln static)
    add_executable(cmake_${form} ../../examples/conv.c)
    target_link_libraries(cmake_${form} PRIVATE kiln::${form})
endforeach()
