# Writes `output`, a program that runs each C++ block of `pages` as the body of a function, with
# the block's #include lines moved to the top.

cmake_minimum_required(VERSION 3.22)

set(includes "#include <cstdio>\n")
foreach(page IN LISTS pages)
  file(READ ${page} rest)
  file(RELATIVE_PATH name ${root} ${page})
  set(passed "")
  while(TRUE)
    string(FIND "${rest}" "```cpp\n" start)
    if(start LESS 0)
      break()
    endif()
    string(SUBSTRING "${rest}" 0 ${start} before)
    string(APPEND passed "${before}")
    math(EXPR start "${start} + 6")
    string(SUBSTRING "${rest}" ${start} -1 rest)
    if(before MATCHES "<!-- not run:[^\n]*\n+$")
      continue()
    endif()

    string(REGEX REPLACE "[^\n]" "" newlines "${passed}")
    string(LENGTH "${newlines}." line)
    string(FIND "${rest}" "```" end)
    string(SUBSTRING "${rest}" 0 ${end} code)
    string(REGEX MATCHALL "#include [^\n]*\n" own "${code}")
    string(APPEND includes ${own})
    string(REGEX REPLACE "#include [^\n]*" "" code "${code}")
    string(APPEND calls "[] {\n#line ${line} \"${name}\"\n${code}}();\n"
                        "std::puts(\"ran ${name}:${line}\");\n")
  endwhile()
endforeach()

file(WRITE ${output}.new "${includes}\nint main() {\n${calls}}\n")
file(COPY_FILE ${output}.new ${output} ONLY_IF_DIFFERENT)
