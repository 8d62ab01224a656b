# A project that knows nothing of kiln. outside.cmake builds it against an installed copy.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

find_package(hip 6 REQUIRED)
find_package(miopen 3 REQUIRED)
add_executable(relu relu.cpp)
target_link_libraries(relu PRIVATE MIOpen hip::host)
