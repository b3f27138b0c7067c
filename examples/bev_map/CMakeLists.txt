cmake_minimum_required(VERSION 3.18)
project(bev_map CXX)
option(WITH_CUDA "Also run on a GPU, which needs the CUDA toolkit" OFF)

# On a machine with no Python, copy these two files there, and set both variables.
if(NOT MMVOXEL_HEADER OR NOT MMVOXEL_LIBRARY)
  execute_process(COMMAND mmvoxel where header
                  OUTPUT_VARIABLE MMVOXEL_HEADER OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND mmvoxel where library
                  OUTPUT_VARIABLE MMVOXEL_LIBRARY OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT EXISTS "${MMVOXEL_HEADER}" OR NOT EXISTS "${MMVOXEL_LIBRARY}")
  message(FATAL_ERROR "Put mmvoxel on PATH, or set both MMVOXEL_HEADER and MMVOXEL_LIBRARY")
endif()
get_filename_component(MMVOXEL_INCLUDE "${MMVOXEL_HEADER}" DIRECTORY)

add_executable(bev_map bev_map.cpp)
target_compile_features(bev_map PRIVATE cxx_std_17)
target_include_directories(bev_map PRIVATE "${MMVOXEL_INCLUDE}")
target_link_libraries(bev_map PRIVATE "${MMVOXEL_LIBRARY}")
if(WITH_CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_compile_definitions(bev_map PRIVATE WITH_CUDA)
  target_link_libraries(bev_map PRIVATE CUDA::cudart)
endif()
