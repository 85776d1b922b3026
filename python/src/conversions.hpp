// Values on their way to and from Python.
#pragma once

#include <H5public.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <mutex>

#include "halp/analysis/trace_reader.hpp"
#include "halp/emu/float_environment.hpp"

namespace nb = nanobind;

namespace halp::python {

using Guard = nb::call_guard<DefaultFloatEnvironment>;

template <class... Traits>
using Dense = nb::ndarray<nb::c_contig, nb::device::cpu, Traits...>;

template <class T, class Array>
std::span<T> span_of(const Array& array) {
  return {static_cast<T*>(array.data()), array.size()};
}

/// Names and messages may come from files, so they need not be UTF-8.
inline nb::str text(const std::string& bytes) {
  PyObject* result = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace");
  if (result == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(result);
}

inline std::string string_of(nb::handle bytes) {
  const auto typed = nb::cast<nb::bytes>(bytes);
  return {typed.c_str(), typed.size()};
}

inline std::vector<std::string> strings_of(const nb::list& list) {
  std::vector<std::string> result;
  for (const nb::handle item : list) result.push_back(string_of(item));
  return result;
}

/// A NumPy array that takes the values over.
inline nb::object to_numpy(std::vector<double> values, const Shape& shape) {
  auto* owned = new std::vector<double>(std::move(values));
  const nb::capsule owner(owned,
                          [](void* p) noexcept { delete static_cast<std::vector<double>*>(p); });
  std::array<std::size_t, 4> dimensions{};
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) dimensions.at(axis) = shape[axis];
  owned->reserve(1);  // An empty array needs an address too.
  return nb::cast(
      nb::ndarray<nb::numpy, double>(owned->data(), shape.rank(), dimensions.data(), owner));
}

inline std::recursive_mutex hdf5_mutex;  // A run's callback may read a trace.

/// Lets other Python threads run. Unless HDF5 was built for threads, they take turns with it.
template <class Function>
auto with_files(const Function& function) {
  const nb::gil_scoped_release unlocked;
#ifndef H5_HAVE_THREADSAFE
  const std::scoped_lock turn(hdf5_mutex);
#endif
  return function();
}

/// A trace's fields, tables and names, for halp._trace.
nb::tuple trace_parts(Trace trace);

}  // namespace halp::python
