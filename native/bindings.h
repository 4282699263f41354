// What the files that bind the engine to Python share. No other file knows about Python.
#pragma once

#include <pybind11/pybind11.h>

#include "text.h"

namespace py = pybind11;

namespace tokenbundle {

constexpr size_t kMaxTextChars = 1'000'000'000;

// A view of a str, which holds while the str lives.
inline Text text_of(PyObject* object) {
    if (!PyUnicode_Check(object)) throw py::type_error(std::string("text must be a str, not ") + Py_TYPE(object)->tp_name);
#if PY_VERSION_HEX < 0x030c0000
    if (PyUnicode_READY(object) < 0) throw py::error_already_set();
#endif
    const auto length = static_cast<size_t>(PyUnicode_GET_LENGTH(object));
    if (length > kMaxTextChars) throw py::value_error("a text is over the limit of 1,000,000,000 characters; cut it up");
    return {PyUnicode_DATA(object), length, static_cast<uint8_t>(PyUnicode_KIND(object)), PyUnicode_IS_ASCII(object) != 0};
}

void bind_trainer(py::module_& module);

}  // namespace tokenbundle
