target_sources(halp_experiments PRIVATE
  kernels.cpp low_float.cpp mirror.cpp speed.cpp training.cpp)
# Their time goes to the back ends that they check.
set_source_files_properties(kernels.cpp low_float.cpp speed.cpp training.cpp
  TARGET_DIRECTORY halp_experiments PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
