cmake_minimum_required(VERSION 3.25)
project(chat LANGUAGES CXX)

find_package(Terrace 0.1 REQUIRED)
add_executable(chat chat.cpp)
target_link_libraries(chat PRIVATE Terrace::terrace)
