// The curriculum trainer as `tokenbundle._engine.Trainer`. Only the tooling calls it, from one thread at a time.
#include <pybind11/stl.h>

#include "bindings.h"
#include "trainer.h"

namespace tokenbundle {

void bind_trainer(py::module_& module) {
    py::class_<Trainer>(module, "Trainer")
        .def(py::init<std::vector<IdPair>, Id>())
        .def("add", [](Trainer& self, py::handle text) { self.add(text_of(text.ptr())); })
        .def("learn", &Trainer::learn, py::call_guard<py::gil_scoped_release>());
}

}  // namespace tokenbundle
