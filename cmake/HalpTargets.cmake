# Compiler settings shared by every target, and the helper that declares a layer.

# halp_host_options(options...) adds options for all that nvcc does not compile.
function(halp_host_options)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${ARGN}>")
endfunction()

halp_host_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers -Wno-psabi)
if(HALP_WARNINGS_AS_ERRORS)
  halp_host_options(-Werror)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()

if(HALP_SANITIZE)
  halp_host_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

# halp_layer(name sources...) declares the library halp::<name>, with headers in include/.
function(halp_layer name)
  add_library(halp_${name} STATIC ${ARGN})
  add_library(halp::${name} ALIAS halp_${name})
  set_target_properties(halp_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(halp_${name}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE src)
  target_compile_features(halp_${name} PUBLIC cxx_std_20)
  # A fused multiply-add that the source did not ask for would change bits from one CPU to another.
  target_compile_options(halp_${name} PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
  # The same on a GPU. Device code also calls constexpr functions of the standard library.
  target_compile_options(halp_${name} PUBLIC
    "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:--fmad=false;--expt-relaxed-constexpr>")
  # Neither flag changes a value. Together they let loops with comparisons and roots vectorise.
  target_compile_options(halp_${name} PRIVATE -fno-math-errno -fno-trapping-math)
endfunction()

# halp_keep_layers_up_to(top) drops the layers after `top` from the list `halp_layers`.
function(halp_keep_layers_up_to top)
  list(FIND halp_layers "${top}" place)
  list(JOIN halp_layers ", " names)
  if(place EQUAL -1)
    message(FATAL_ERROR "HALP_TOP_LAYER is '${top}', but must be one of ${names}")
  endif()
  if(NOT top STREQUAL "experiments" AND HALP_BUILD_BENCHMARKS)
    message(FATAL_ERROR "The benchmarks need every layer, but HALP_TOP_LAYER is ${top}")
  endif()
  math(EXPR count "${place} + 1")
  list(SUBLIST halp_layers 0 ${count} kept)
  set(halp_layers ${kept} PARENT_SCOPE)
endfunction()

# halp_use_highway(target kernels...) compiles those sources for each instruction set worth having.
# SSSE3 adds little to the portable fallback, and SVE and RVV vectors cannot be class members.
function(halp_use_highway target)
  find_package(hwy REQUIRED)
  target_sources(${target} PRIVATE ${ARGN})
  # Some kernels have flags of their own, which must hold for what they inline too.
  set_source_files_properties(${ARGN} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  target_link_libraries(${target} PRIVATE hwy::hwy)
  target_compile_definitions(${target} PRIVATE
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
endfunction()
