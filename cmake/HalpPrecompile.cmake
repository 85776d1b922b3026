# Precompiled headers. Half the time of a typical source goes to the same few headers.

set(CMAKE_PCH_PROLOGUE "") # CMake's would make system headers of ours, which hides their warnings.

# halp_precompile(target headers...) precompiles those headers, and the standard ones that most
# sources include. Every source of the target then sees their names.
function(halp_precompile target)
  set(headers algorithm cmath functional map memory optional span string vector fmt/format.h ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()

# halp_precompile_libraries() does so for each library. A release is built without, which shows that
# each source includes what it needs.
function(halp_precompile_libraries)
  set(emu halp/emu/round.hpp)
  set(numerics halp/numerics/engine.hpp)
  set(cuda_objects halp/numerics/backend.hpp)
  set(nn halp/nn/layer.hpp)
  set(solvers halp/solvers/objective.hpp)
  set(analysis filesystem halp/solvers/events.hpp)
  set(experiments filesystem fmt/ranges.h halp/experiments/dataset.hpp halp/nn/graph.hpp)
  set(sweep filesystem fmt/ranges.h halp/experiments/run_spec.hpp)
  set(cli ${sweep})
  foreach(name emu numerics cuda_objects nn solvers analysis experiments sweep cli)
    if(TARGET halp_${name})
      halp_precompile(halp_${name} ${${name}})
    endif()
  endforeach()
endfunction()
